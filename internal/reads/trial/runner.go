package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/google/uuid"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// cpuResolution is in seconds. The server reports 0 for some queries that take less.
const cpuResolution = 0.001

// Limits bound each query of a trial.
type Limits struct {
	Time   time.Duration
	Memory int64 // on the server, in bytes
	Answer answerdiff.Limits
}

// Runner sends queries to one server, as one login and under limits.
type Runner struct {
	// Name, such as "audit", shows in the client name and the id of each query.
	Name     string
	Upstream *pool.Upstream
	Login    statement.Login
	// Server is as that login sees it.
	Server *catalog.Server
	Limits Limits
}

// Guards are the settings, as far as the login may send them, that make a query read-only,
// bounded and whole. They come after a read's own, whose limits they keep if those are lower.
func (r *Runner) Guards(own []statement.Setting) []statement.Setting {
	atMost := func(name string, limit float64) statement.Setting {
		value := r.Server.Settings[name].Value
		if given, ok := (&statement.Statement{Settings: own}).Setting(name); ok {
			value = given
		}
		if current, _ := strconv.ParseFloat(value, 64); current > 0 { // 0 is no limit
			limit = min(limit, current)
		}
		return statement.Setting{Name: name, Value: strconv.FormatFloat(limit, 'f', -1, 64)}
	}
	guards := []statement.Setting{
		atMost("max_execution_time", r.Limits.Time.Seconds()),
		atMost("max_memory_usage", float64(r.Limits.Memory)),
		{Name: "timeout_overflow_mode", Value: "throw"},
		{Name: "result_overflow_mode", Value: "throw"},
		{Name: "limit", Value: "0"},
		{Name: "offset", Value: "0"},
		{Name: "use_query_cache", Value: "0"},
		{Name: "extremes", Value: "0"},
	}
	if r.Server.Settings["readonly"].Value == "0" { // it cannot be set twice
		guards = append(guards, statement.Setting{Name: "readonly", Value: "2"})
	}
	return r.Server.Acceptable(guards)
}

// permitted keeps those of a read's settings that the login may send, and that leave it free to send the guards.
func (r *Runner) permitted(own []statement.Setting) []statement.Setting {
	return slices.DeleteFunc(r.Server.Acceptable(slices.Clone(own)), func(s statement.Setting) bool { return s.Name == "readonly" })
}

// Cost is that of one run.
type Cost struct {
	CPUSeconds float64 `json:"cpu_seconds"` // on the server
	Seconds    float64 `json:"seconds"`
	RowsRead   uint64  `json:"rows_read"`
}

// measure has a query add to the cost as it runs.
func (c *Cost) measure(query *ch.Query) {
	query.OnProgress = func(_ context.Context, progress proto.Progress) error {
		c.RowsRead += progress.Rows
		return nil
	}
	query.OnProfileEvents = func(_ context.Context, events []ch.ProfileEvent) error {
		for _, event := range events {
			// Thread 0 stands for the whole query.
			if event.ThreadID == 0 && (event.Name == "UserTimeMicroseconds" || event.Name == "SystemTimeMicroseconds") {
				c.CPUSeconds += float64(event.Value) / 1e6
			}
		}
		return nil
	}
}

// send runs a query with a statement's database, settings and parameters, and the added settings.
// It uses a connection of its own, whose closing stops the query on the server.
func (r *Runner) send(ctx context.Context, stmt *statement.Statement, added []statement.Setting, query ch.Query) error {
	query.QueryID, query.QuotaKey = "chproxy-dedup-"+r.Name+"-"+uuid.NewString(), r.Login.QuotaKey
	for _, setting := range slices.Concat(r.permitted(slices.Concat(stmt.Settings, added)), r.Guards(stmt.Settings)) {
		query.Settings = append(query.Settings, ch.Setting{Key: setting.Name, Value: setting.Value, Important: true})
	}
	for name, value := range stmt.Params {
		query.Parameters = append(query.Parameters, proto.Parameter{Key: name, Value: sqltext.QuoteString(value)})
	}
	conn, err := r.Upstream.Dial(ctx, r.Login.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	client, err := ch.Connect(ctx, conn, ch.Options{
		User: r.Login.User, Password: r.Login.Password, Database: stmt.Database, ClientName: "chproxy-dedup " + r.Name,
	})
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, r.Limits.Time)
	defer cancel()
	switch err = client.Do(limited, query); {
	case err != nil && errors.Is(limited.Err(), context.DeadlineExceeded), ch.IsErr(err, proto.ErrTimeoutExceeded):
		return answerdiff.OverLimit.Because("it ran into the time limit of " + r.Limits.Time.String())
	case ch.IsErr(err, proto.ErrMemoryLimitExceeded):
		return answerdiff.OverLimit.Because("it ran into the memory limit")
	case errors.Is(err, answerdiff.ErrTooLarge):
		return answerdiff.OverLimit.Because(fmt.Sprintf("its answer has over %d rows or %d MiB", r.Limits.Answer.Rows, r.Limits.Answer.Bytes>>20))
	}
	return err
}
