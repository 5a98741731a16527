package insert

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// deniedPause is how long a system table that was not granted is left alone.
const deniedPause = 30 * time.Second

// rows runs a SELECT on system tables, whose one column is an array called fields.
func (p place) rows(ctx context.Context, sql string) ([][]string, error) {
	return p.view.Rows(ctx, p.upstream, sql)
}

// isUnreadable reports that a system table is not granted, or not there.
func isUnreadable(err error) bool {
	return catalog.Forbidden(err) || ch.IsErr(err, proto.ErrUnknownTable)
}

// flushLog reports whether the server wrote out what it holds of a log. The grant for that is optional.
func flushLog(ctx context.Context, at place, log string) bool {
	sql := "SYSTEM FLUSH LOGS"
	if server, err := at.view.Server(ctx); err == nil && server.AtLeast(25, 4) {
		sql += " " + log
	}
	_, err := at.view.Ask(ctx, catalog.Query{SQL: sql, Upstream: at.upstream})
	return err == nil
}

// logFilter selects a system log's latest entries by its primary key.
func logFilter(age time.Duration) string {
	// The date is the server's, and a profile may set another time zone.
	return fmt.Sprintf("event_date >= toDate(now() - %[1]d) - 1 AND event_time >= now() - %[1]d", int(age.Seconds())+2)
}

func quoteAll(values []string) string {
	var quoted []string
	for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
		quoted = append(quoted, sqltext.QuoteString(value))
	}
	return strings.Join(quoted, ", ")
}

func grantRemedy(grant string) string {
	return "GRANT " + grant + " to the policy's `catalog` account or, without one, to the writer"
}
