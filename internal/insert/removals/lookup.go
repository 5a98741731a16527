package removals

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// logPeriod is as far back as the query log is ever read.
	logPeriod = 24 * time.Hour
	// quietPeriod is how long an unchanged activity stands in for reading a table.
	quietPeriod = 10 * time.Minute
	// A lookup covers the tables that had an insert within usePeriod, so that steady streams share it.
	usePeriod = 2 * catalog.MaxAge
)

// activityQuery sums two counters, one of which rises with every removal. It costs the same on any
// server, while system.mutations visits every table and system.parts every part of one.
const activityQuery = `SELECT [toString(sum(value))] AS fields FROM system.events
 WHERE event IN ('OtherQueryTimeMicroseconds', 'MutationTotalParts') HAVING sum(value) > 0`

// A mutation's number is that in mutation_7.txt or 0000000007, plus one. Replicas agree on it.
const mutations = `(SELECT database, table, command, toInt64OrZero(extract(mutation_id, '\\d+')) + 1 AS n,
  match(command, '^\\(?(DELETE |UPDATE _row_exists = 0 )') AS deletes FROM system.mutations WHERE %s)`

const mutationsQuery = `SELECT [database, table, toString(maxIf(n, deletes)), toString(min(n)), toString(max(n)),
  toString(uniqExact(n))] AS fields FROM ` + mutations + ` GROUP BY database, table`

// An unreplicated table covers a partition that leaves it with empty parts, for a while.
const partsQuery = `SELECT [database, table, toString(sum(cityHash64(name)))] AS fields
 FROM system.parts WHERE %s AND rows = 0 AND modification_time > now() - 30 GROUP BY database, table`

// Only the query log tells a partition that was moved or replaced from one that was dropped.
const moves = `(SELECT current_database, query, toUnixTimestamp64Micro(query_start_time_microseconds) AS began,
   extract(query, '(?is)\\b(ALTER\\s+TABLE\\s.*?)\\s(?:REPLACE\\s+PARTITION\\b|MOVE\\s+PARTITION\\b.*\\bTO\\s+TABLE\\b)') AS head
  FROM system.query_log WHERE %s AND query_kind = 'Alter' AND type IN ('QueryStart', 'QueryFinish')) WHERE head != ''`

const movesQuery = `SELECT [current_database, head, toString(max(began))] AS fields FROM ` + moves + ` GROUP BY current_database, head`

// isCurrent is called under mu. The counters miss a removal that another replica has taken.
func (s *source) isCurrent(h *history, notBefore time.Time) bool {
	quiet := h.activity != "" && h.activity == s.activity && s.activityRead.Sub(h.read) < quietPeriod && !h.Traits().Replicated
	return h.read.After(h.changed) && (!h.read.Before(notBefore) || quiet && !s.activityRead.Before(notBefore))
}

// logIsCurrent is called under mu.
func (s *source) logIsCurrent(now time.Time) bool {
	quiet := s.logRead.Sub(s.activityChange) > systables.LogLag
	return !s.logRead.IsZero() && !s.logRead.Before(s.emptiedSeen) && (quiet || now.Sub(s.logRead) < catalog.MaxAge)
}

// readTables brings the histories in use up to date.
func (s *source) readTables(ctx context.Context) error {
	began := s.catalog.Now()
	activity := s.readActivity(ctx, began)
	var due []*history
	var all, unreplicated []catalog.Name
	s.mu.Lock()
	maps.DeleteFunc(s.inUse, func(h *history, _ bool) bool { return began.Sub(h.used) > usePeriod })
	for h := range s.inUse {
		if s.isCurrent(h, began) {
			continue
		}
		due, all = append(due, h), append(all, h.Name)
		if !h.Traits().Replicated {
			unreplicated = append(unreplicated, h.Name)
		}
	}
	s.mu.Unlock()

	listed, err := s.byTable(ctx, "system.mutations", mutationsQuery, all)
	if err != nil {
		return err
	}
	// Without this, a move only takes as long to show as the server takes to flush its log.
	emptied, _ := s.byTable(ctx, "system.parts", partsQuery, unreplicated)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range due {
		h.read, h.activity = began, activity
		if row := listed[h.Name]; row != nil {
			h.noteMutations(systables.Number(row[0]), systables.Number(row[1]), systables.Number(row[2]), systables.Number(row[3]))
		}
		if row := emptied[h.Name]; row != nil && row[0] != h.emptied {
			h.emptied, s.emptiedSeen = row[0], s.catalog.Now()
		}
	}
	return nil
}

func (s *source) readActivity(ctx context.Context, began time.Time) (activity string) {
	if rows, _ := s.rows(ctx, "system.events", activityQuery); len(rows) == 1 {
		activity = rows[0][0]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if activity == "" || activity != s.activity {
		s.activityChange = s.catalog.Now()
	}
	s.activity, s.activityRead = activity, began
	return activity
}

// noteMutations takes the numbers of a table's listed mutations, and how many they are.
// A mutation that the server forgot unseen counts as a deletion, under the oldest number that is left.
func (t *tableState) noteMutations(newestDeleting, oldest, newest, listed int64) {
	switch {
	case newestDeleting > 0:
		t.deletion = newestDeleting
	case t.mayHaveMissed(oldest, listed):
		t.deletion = oldest
	}
	t.highest, t.mutation = max(t.highest, t.deletion), max(t.mutation, newest)
}

// mayHaveMissed reports whether the server may have trimmed a mutation from its list that is newer than all that were seen.
func (t *tableState) mayHaveMissed(oldest, listed int64) bool {
	trims := t.Traits().Replicated || t.MutationsKept > 0 && listed >= t.MutationsKept
	return trims && oldest > t.mutation+1
}

// readLog adds the moves since its last success.
func (s *source) readLog(ctx context.Context) error {
	s.mu.Lock()
	began, lastRead := s.catalog.Now(), s.logRead
	mayBeUnflushed := lastRead.Before(s.emptiedSeen)
	s.mu.Unlock()
	if mayBeUnflushed {
		if err := s.Flush(ctx, "query_log"); err != nil && !ch.IsException(err) {
			return err
		}
	}
	period := min(began.Sub(lastRead), logPeriod) + systables.LogLag
	rows, err := s.rows(ctx, "system.query_log", fmt.Sprintf(movesQuery, systables.Within(period)))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logRead = began
	maps.DeleteFunc(s.moves, func(_ catalog.Name, at int64) bool { return began.Sub(time.UnixMicro(at)) > logPeriod })
	for _, row := range rows {
		name := alteredTable(row[0], row[1])
		s.moves[name] = max(s.moves[name], systables.Number(row[2]))
	}
	return nil
}

// alteredTable reads ALTER TABLE [database.]table.
func alteredTable(database, head string) catalog.Name {
	alter := ddl.ParseAlter(head)
	return catalog.Name{Database: cmp.Or(alter.Database, database), Table: alter.Table}
}

// byTable runs a query whose rows begin with a database and a table, and returns the rest of each.
func (s *source) byTable(ctx context.Context, systemTable, query string, names []catalog.Name) (map[catalog.Name][]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	rows, err := s.rows(ctx, systemTable, fmt.Sprintf(query, tableFilter(names...)))
	found := map[catalog.Name][]string{}
	for _, row := range rows {
		found[catalog.Name{Database: row[0], Table: row[1]}] = row[2:]
	}
	return found, err
}

// tableFilter may select more than the names, in a form that lets the server skip other tables.
func tableFilter(names ...catalog.Name) string {
	var databases, tables []string
	for _, name := range names {
		databases, tables = append(databases, name.Database), append(tables, name.Table)
	}
	return fmt.Sprintf("database IN (%s) AND table IN (%s)", systables.List(databases), systables.List(tables))
}

// rows takes a system table for empty if grants or limits keep the login from it, or it is not there: the server makes a log when it first flushes it.
func (s *source) rows(ctx context.Context, systemTable, sql string) ([][]string, error) {
	s.mu.Lock()
	until, deniedBefore := s.deniedUntil[systemTable]
	s.mu.Unlock()
	if s.catalog.Now().Before(until) {
		return nil, nil
	}
	rows, err := s.Rows(ctx, sql)
	switch {
	case ch.IsErr(err, proto.ErrUnknownTable):
		return nil, nil
	case !catalog.Forbidden(err):
		return rows, err
	case !deniedBefore && systemTable != "system.events":
		s.log.Warn("a reload of data that was removed from a table may be dropped as a repeat", "upstream", s.Upstream.Name(),
			"cause", "the proxy cannot read "+systemTable, "remedy", systables.GrantRemedy("SELECT ON "+systemTable))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deniedUntil[systemTable] = s.catalog.Now().Add(systables.DeniedPause)
	return nil, nil
}
