// Package systables queries a server's system tables and logs on behalf of inserts.
package systables

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	// DeniedPause is how long a system table that was not granted is left alone.
	DeniedPause = 30 * time.Second
	// LogLag is more than an entry takes to reach a system log.
	LogLag = time.Minute
)

// Source is one server as one login sees it.
type Source struct {
	View     *catalog.View
	Upstream *pool.Upstream
}

// Rows runs a SELECT on system tables, whose one column is an array called fields.
func (s Source) Rows(ctx context.Context, sql string) ([][]string, error) {
	return s.View.Rows(ctx, s.Upstream, sql)
}

// Flush has the server write out what it holds of a log, if the login may.
func (s Source) Flush(ctx context.Context, log string) error {
	if !s.View.MayTryFlush(ctx) {
		return nil
	}
	sql := "SYSTEM FLUSH LOGS"
	if server, err := s.View.Server(ctx); err == nil && server.AtLeast(25, 4) {
		sql += " " + log
	}
	_, err := s.View.Ask(ctx, catalog.Query{SQL: sql, Upstream: s.Upstream})
	return err
}

// Within selects a system log's latest entries by its primary key.
func Within(age time.Duration) string {
	// The date is the server's, and a profile may set another time zone.
	return fmt.Sprintf("event_date >= toDate(now() - %[1]d) - 1 AND event_time >= now() - %[1]d", int(age.Seconds())+2)
}

// List returns the distinct values as string literals, for the right side of IN.
func List(values []string) string {
	var quoted []string
	for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
		quoted = append(quoted, sqltext.QuoteString(value))
	}
	return strings.Join(quoted, ", ")
}

// Number gives 0 for a field that is not one.
func Number(field string) int64 {
	n, _ := strconv.ParseInt(field, 10, 64)
	return n
}

// GrantRemedy tells the operator who needs a grant.
func GrantRemedy(grant string) string {
	return "GRANT " + grant + " to the policy's `catalog` account or, without one, to the writer"
}
