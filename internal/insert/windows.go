package insert

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// newerBlocksQuery counts the block numbers that a table has used in the last
// seconds, or more. A replicated table has a counter for each partition, from 0.
const newerBlocksQuery = `SELECT toInt64(ifNull(sum(newer), 0)) FROM (
 SELECT max(max_block_number) - max(if(modification_time < now() - %[3]d, max_block_number, -%[4]d)) AS newer
 FROM system.parts WHERE database = %[1]s AND table = %[2]s GROUP BY if(%[4]d, partition_id, ''))`

// checkWindows returns nil once the lost attempt has ended, if every table still remembers it.
func (s *sealed) checkWindows(ctx context.Context, attempt Attempt, began, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(longestPause))
	defer cancel()
	running, err := s.count(ctx, attempt.Upstream,
		"SELECT count() FROM system.processes WHERE query_id = "+sqltext.QuoteString(attempt.QueryID))
	if err != nil {
		return err
	}
	if running > 0 {
		return notYet("the server is still running the last attempt")
	}
	batch := s.largestBatch(ctx, attempt.Upstream, time.Since(began))
	for _, store := range s.graph.Stores {
		age, replicated := time.Since(began), 0
		if store.Table.Traits().Replicated {
			replicated = 1
		}
		newer, err := s.count(ctx, attempt.Upstream, fmt.Sprintf(newerBlocksQuery,
			sqltext.QuoteString(store.Table.Name.Database), sqltext.QuoteString(store.Table.Name.Table), int(age.Seconds())+2, replicated))
		if err != nil {
			return err
		}
		// Half of the window is left for what others insert during the replay.
		if 2*newer*batch > store.Window.Blocks || store.Window.Age > 0 && 2*age > store.Window.Age {
			return &statement.Refusal{Cause: "a deduplication window may have moved past it"}
		}
	}
	return nil
}

func (s *sealed) count(ctx context.Context, upstream *pool.Upstream, sql string) (int, error) {
	var rows [][]string
	err := s.view.ForeseeDenial(ctx, sql)
	if err == nil {
		rows, err = s.view.Ask(ctx, catalog.Query{SQL: sql, Upstream: upstream})
	}
	if err != nil && !catalog.Forbidden(err) {
		return 0, notYet(describe(err))
	}
	if len(rows) != 1 {
		return 0, &statement.Refusal{Cause: "the proxy may not read system.processes and system.parts, which show whether that is safe"}
	}
	return strconv.Atoi(rows[0][0])
}

// largestBatchQuery counts the inserts that the queue has lately put in one part. Each takes its own place in a window.
const largestBatchQuery = `SELECT [toString(max(inserts))] AS fields FROM (SELECT count() AS inserts
 FROM system.asynchronous_insert_log WHERE %s AND database = %s AND table = %s GROUP BY flush_query_id)`

// largestBatch is 1 where the server's log does not tell.
func (s *sealed) largestBatch(ctx context.Context, upstream *pool.Upstream, age time.Duration) int {
	at := systables.Source{View: s.view, Upstream: upstream}
	_ = at.Flush(ctx, "asynchronous_insert_log")
	rows, _ := at.Rows(ctx, fmt.Sprintf(largestBatchQuery,
		systables.Within(age+systables.LogLag), sqltext.QuoteString(s.name.Database), sqltext.QuoteString(s.name.Table)))
	if len(rows) == 0 {
		return 1
	}
	return max(int(systables.Number(rows[0][0])), 1)
}
