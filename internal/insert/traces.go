package insert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// source is a system table with traces of removals. Each of its rows begins with its name.
type source string

const (
	mutationsSource source = "system.mutations"
	partsSource     source = "system.parts"
	queryLogSource  source = "system.query_log"
)

// A mutation's number is that in mutation_7.txt or 0000000007, plus one. Replicas agree on it.
const mutationsQuery = `SELECT ['system.mutations', database, table, toString(maxIf(n, deletes)), toString(min(n)),
  toString(uniqExact(n))] AS fields
 FROM (SELECT database, table, toInt64OrZero(extract(mutation_id, '\\d+')) + 1 AS n,
   match(command, '^\\(?(DELETE |UPDATE _row_exists = 0 )') AS deletes
  FROM system.mutations WHERE %s) GROUP BY database, table`

// An unreplicated table covers a partition that leaves it with empty parts, for a while.
const partsQuery = `SELECT ['system.parts', database, table, toString(sum(cityHash64(name)))] AS fields
 FROM system.parts WHERE %s AND rows = 0 AND modification_time > now() - 30 GROUP BY database, table`

// Only the query log tells a partition that was moved or replaced from one that was dropped.
const queryLogQuery = `SELECT ['system.query_log', current_database, head, toString(toUnixTimestamp64Micro(max(began)))] AS fields
 FROM (SELECT current_database, query_start_time_microseconds AS began,
   extract(query, '(?is)\\b(ALTER\\s+TABLE\\s.*?)\\s(?:REPLACE\\s+PARTITION\\b|MOVE\\s+PARTITION\\b.*\\bTO\\s+TABLE\\b)') AS head
  FROM system.query_log PREWHERE query_kind = 'Alter' WHERE %s AND type IN ('QueryStart', 'QueryFinish'))
 WHERE head != '' GROUP BY current_database, head`

const reloadAtRisk = "a reload of data that was removed from a table may be dropped as a repeat"

// logLag is more than an entry takes to reach a system log.
const logLag = time.Minute

// traces are the answer to one lookup.
type traces struct {
	deletions map[catalog.Name]int64
	emptied   map[catalog.Name]string
	moves     map[catalog.Name]string // of any table, since the lookup before
}

// tracer reads traces at one place. It is for one goroutine at a time.
type tracer struct {
	place
	log *slog.Logger
	// logRead is when the query log was last read. The first lookup reads all of it.
	logRead time.Time
	// closed holds the sources that could not be read, and when to try each again.
	closed map[source]time.Time
	warned time.Time
}

func (t *tracer) read(ctx context.Context, tables map[catalog.Name]Store) (traces, error) {
	var all, unreplicated []catalog.Name
	for name, store := range tables {
		all = append(all, name)
		if !store.Table.Traits().Replicated {
			unreplicated = append(unreplicated, name)
		}
	}
	queries := map[source]string{mutationsSource: fmt.Sprintf(mutationsQuery, tableFilter(all))}
	if len(unreplicated) > 0 {
		queries[partsSource] = fmt.Sprintf(partsQuery, tableFilter(unreplicated))
		queries[queryLogSource] = fmt.Sprintf(queryLogQuery, "1")
		if !t.logRead.IsZero() {
			queries[queryLogSource] = fmt.Sprintf(queryLogQuery, logFilter(time.Since(t.logRead)+logLag))
		}
	}
	began := time.Now()
	rows, err := t.ask(ctx, queries)
	if err != nil {
		return traces{}, err
	}
	if _, wanted := queries[queryLogSource]; wanted && t.closed[queryLogSource].IsZero() {
		t.logRead = began
	}
	return parseTraces(rows, tables), nil
}

// ask sends the queries as one, or one by one while a source is in doubt.
func (t *tracer) ask(ctx context.Context, queries map[source]string) (rows [][]string, _ error) {
	var trusted, doubtful []source
	for name := range queries {
		retry, failed := t.closed[name]
		switch {
		case failed && time.Now().Before(retry):
		case failed, name == queryLogSource && t.logRead.IsZero():
			doubtful = append(doubtful, name)
		default:
			trusted = append(trusted, name)
		}
	}
	if len(trusted) > 0 {
		var parts []string
		for _, name := range trusted {
			parts = append(parts, queries[name])
		}
		slices.Sort(parts)
		var err error
		if rows, err = t.rows(ctx, strings.Join(parts, " UNION ALL ")); isUnreadable(err) {
			doubtful = append(doubtful, trusted...)
		} else if err != nil {
			return nil, err
		}
	}
	for _, name := range doubtful {
		more, err := t.askAlone(ctx, name, queries[name])
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return rows, nil
}

// askAlone does without a source that is not granted, not there, or too long to read.
func (t *tracer) askAlone(ctx context.Context, name source, query string) ([][]string, error) {
	began := time.Now()
	rows, err := t.rows(ctx, query)
	timedOut := errors.Is(err, context.DeadlineExceeded) || ch.IsErr(err, proto.ErrTimeoutExceeded)
	tooLong := timedOut && ctx.Err() == nil && name == queryLogSource && t.logRead.IsZero()
	if !isUnreadable(err) && !tooLong {
		if err == nil {
			delete(t.closed, name)
		}
		return rows, err
	}
	pause := max(100*time.Since(began), deniedPause)
	_, failedBefore := t.closed[name]
	if ch.IsErr(err, proto.ErrUnknownTable) {
		pause = 0 // the server makes a log when it first flushes it
	} else if !failedBefore {
		t.log.Warn(reloadAtRisk,
			"upstream", t.upstream.Name(), "cause", "the proxy cannot read "+name, "remedy", grantRemedy("SELECT ON "+string(name)))
	}
	if t.closed == nil {
		t.closed = map[source]time.Time{}
	}
	t.closed[name] = time.Now().Add(pause)
	return nil, nil
}

func (t *tracer) warnOfFailure(err error) {
	if time.Since(t.warned) > time.Minute {
		t.warned = time.Now()
		t.log.Warn(reloadAtRisk, "upstream", t.upstream.Name(), "cause", describe(err))
	}
}

func parseTraces(rows [][]string, tables map[catalog.Name]Store) traces {
	found := traces{map[catalog.Name]int64{}, map[catalog.Name]string{}, map[catalog.Name]string{}}
	for _, row := range rows {
		name := catalog.Name{Database: row[1], Table: row[2]}
		switch source(row[0]) {
		case mutationsSource:
			if store, asked := tables[name]; asked {
				found.deletions[name] = lastDeletion(store, number(row[3]), number(row[4]), number(row[5]))
			}
		case partsSource:
			if _, asked := tables[name]; asked {
				found.emptied[name] = row[3]
			}
		case queryLogSource:
			name = alteredTable(row[1], row[2])
			found.moves[name] = max(found.moves[name], row[3])
		}
	}
	return found
}

// lastDeletion never goes down as the server forgets its oldest mutations: one that
// it may have forgotten counts as a deletion, under the oldest number that is left.
func lastDeletion(store Store, newestDeleting, oldest, listed int64) int64 {
	forgot := store.mutationsKept > 0 && listed >= store.mutationsKept
	if store.Table.Traits().Replicated {
		forgot = oldest > 1
	}
	if newestDeleting == 0 && forgot {
		return oldest
	}
	return newestDeleting
}

// alteredTable reads ALTER TABLE [database.]table.
func alteredTable(database, head string) catalog.Name {
	text := sqltext.Scan(head)
	if text.Is(3, ".") {
		return catalog.Name{Database: text.Value(2), Table: text.Value(4)}
	}
	return catalog.Name{Database: database, Table: text.Value(2)}
}

// number gives 0 for what is none.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// tableFilter may select more than the names, in a form that lets the server skip other tables.
func tableFilter(names []catalog.Name) string {
	var databases, tables []string
	for _, name := range names {
		databases, tables = append(databases, name.Database), append(tables, name.Table)
	}
	return fmt.Sprintf("database IN (%s) AND table IN (%s)", quoteAll(databases), quoteAll(tables))
}
