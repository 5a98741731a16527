package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	clientName = "chproxy-dedup compare"
	// An answer is held in memory, so a larger one is skipped.
	maxAnswerRows  = 200_000
	maxAnswerBytes = 64 << 20
	// cpuResolution is in seconds. The server reports 0 for some queries that take less.
	cpuResolution = 0.001
)

// runner sends queries to one server, under the limits.
type runner struct {
	upstream *pool.Upstream
	server   *catalog.Server
	options  Options
}

// guards make a query read-only, bounded and whole. They win over a read's own settings.
func (r *runner) guards() []statement.Setting {
	return []statement.Setting{
		{Name: "max_execution_time", Value: strconv.FormatFloat(r.options.TimeLimit.Seconds(), 'f', -1, 64)},
		{Name: "max_memory_usage", Value: strconv.FormatInt(r.options.MemoryLimit, 10)},
		{Name: "timeout_overflow_mode", Value: "throw"},
		{Name: "result_overflow_mode", Value: "throw"},
		{Name: "use_query_cache", Value: "0"},
		{Name: "extremes", Value: "0"},
		{Name: "readonly", Value: "2"},
	}
}

// permitted keeps the settings that the login may send. Read-only mode cannot be set twice.
func (r *runner) permitted(settings []statement.Setting) []statement.Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s statement.Setting) bool {
		return !r.server.Accepts(s.Name, s.Value) || s.Name == "readonly" && (s.Value != "2" || r.server.Settings["readonly"].Value != "0")
	})
}

func (r *runner) unsetLimits() []string {
	if r.server.Accepts("max_memory_usage", strconv.FormatInt(r.options.MemoryLimit, 10)) {
		return nil
	}
	return []string{"This login may not set max_memory_usage, so the limit of its profile applied."}
}

// columns describes a read's result without running it.
func (r *runner) columns(ctx context.Context, candidate Candidate) ([]column, error) {
	var columns []column
	var result proto.Results
	query := ch.Query{Body: "DESCRIBE " + asSubquery(candidate.SQL), Result: result.Auto()}
	query.OnResult = func(context.Context, proto.Block) error {
		names, types := result[0].Data.(*proto.ColStr), result[1].Data.(*proto.ColStr)
		for i := range names.Rows() {
			columns = append(columns, column{name: names.Row(i), dataType: types.Row(i)})
		}
		return nil
	}
	return columns, r.send(ctx, candidate, nil, query)
}

// answer has the server write each row as text, which serves every type alike.
func (r *runner) answer(ctx context.Context, candidate Candidate, plan *reads.Plan, columns []column) (*answer, error) {
	a := &answer{columns: columns}
	var lines proto.ColStr
	size := 0
	query := ch.Query{
		Body:   "SELECT toString(formatRowNoNewline('TabSeparated', *)) FROM " + asSubquery(plan.SQL),
		Result: proto.Results{{Data: &lines}},
		OnResult: func(context.Context, proto.Block) error {
			size += len(lines.Buf)
			if len(a.rows)+lines.Rows() > maxAnswerRows || size > maxAnswerBytes {
				return skip(fmt.Sprintf("its answer has over %d rows or %d MiB", maxAnswerRows, maxAnswerBytes>>20))
			}
			for i := range lines.Rows() {
				a.add(lines.Row(i))
			}
			return nil
		},
		OnProgress: func(_ context.Context, progress proto.Progress) error {
			a.cost.RowsRead += progress.Rows
			return nil
		},
		OnProfileEvents: func(_ context.Context, events []ch.ProfileEvent) error {
			a.cost.CPUSeconds += cpuSeconds(events)
			return nil
		},
	}
	began := time.Now()
	if err := r.send(ctx, candidate, plan.Settings, query); err != nil {
		return nil, err
	}
	a.cost.Seconds = time.Since(began).Seconds()
	a.cost.CPUSeconds = max(a.cost.CPUSeconds, cpuResolution)
	a.sort()
	return a, nil
}

// cpuSeconds adds up the increments of thread 0, which stands for the whole query.
func cpuSeconds(events []ch.ProfileEvent) (seconds float64) {
	for _, event := range events {
		if event.ThreadID == 0 && (event.Name == "UserTimeMicroseconds" || event.Name == "SystemTimeMicroseconds") {
			seconds += float64(event.Value) / 1e6
		}
	}
	return seconds
}

// send uses a connection of its own, whose closing stops the query on the server.
func (r *runner) send(ctx context.Context, candidate Candidate, added []statement.Setting, query ch.Query) error {
	for _, setting := range r.permitted(slices.Concat(candidate.Settings, added, r.guards())) {
		query.Settings = append(query.Settings, ch.Setting{Key: setting.Name, Value: setting.Value, Important: true})
	}
	for name, value := range candidate.Params {
		query.Parameters = append(query.Parameters, proto.Parameter{Key: name, Value: sqltext.QuoteString(value)})
	}
	login := r.options.Login
	conn, err := r.upstream.Dial(ctx, login.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	client, err := ch.Connect(ctx, conn, ch.Options{User: login.User, Password: login.Password, Database: candidate.Database, ClientName: clientName})
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, r.options.TimeLimit)
	defer cancel()
	err = client.Do(limited, query)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) || ch.IsErr(err, proto.ErrTimeoutExceeded) {
		return skip("it ran into the time limit of " + r.options.TimeLimit.String())
	}
	if ch.IsErr(err, proto.ErrMemoryLimitExceeded) {
		return skip("it ran into the memory limit")
	}
	return err
}
