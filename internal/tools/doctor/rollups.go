package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// checkFeeders finds the materialized views that fill a table from rows that are no longer current.
func (a *audit) checkFeeders(table *catalog.Table) {
	for _, view := range a.feeders[table.Name] {
		if problem, fix := a.judgeView(view, table); problem != "" {
			a.found.add(Finding{
				ID: viewCounts, Severity: errorIf(a.isExact(table)), Table: a.public(table).Name.String(),
				Problem: "the view " + view.Name.String() + " " + problem, Fix: fix,
			})
		}
	}
}

func (a *audit) judgeView(view, table *catalog.Table) (problem string, fix Fix) {
	origin, store := a.versionsInto(view, 0), a.store(table)
	isCopy := a.holdsVersions(store)
	switch {
	case origin != nil && a.addsRowsUp(view) && !a.withstandsVersions(view, origin):
		return "adds up every row that is inserted into " + origin.Name.String(), a.refreshInstead(view, table, origin)
	case origin != nil && isCopy && a.marksDeletes(origin) && !a.marksDeletes(store):
		return "copies " + origin.Name.String() + " to a table with no tombstone",
			Fix{Advice: "Have the view pass on the tombstone column, unfiltered, and give the table a rule for it. Then fill the table again."}
	}
	stale, exact := a.makeExact(innerRead{sql: view.Query, database: view.Name.Database, trigger: a.sources[view.Name]})
	// A copy's own key and tombstone do away with the stale rows.
	if stale == nil || isCopy && isRefreshed(view) && a.marksDeletes(store) == a.marksDeletes(stale) {
		return "", fix
	}
	on, _ := a.topology.replicaSet(table)
	fix = Fix{
		Advice: "Have the view read the current rows. A view without REFRESH does not correct what it wrote before.",
		SQL:    []string{fmt.Sprintf("ALTER TABLE %s%s MODIFY QUERY %s", view.Name.SQL(), on, exact)},
	}
	if isRefreshed(view) {
		fix.SQL = append(fix.SQL, "SYSTEM REFRESH VIEW "+view.Name.SQL(), "SYSTEM WAIT VIEW "+view.Name.SQL())
	}
	return "reads the stored rows of " + stale.Name.String(), fix
}

func (e *estate) marksDeletes(table *catalog.Table) bool {
	return e.liveTest(table) != nil || roles(table).Deleted != "" || roles(table).Sign != ""
}

// versionsInto returns a table with versions whose inserts reach the view, directly or through views that pass rows on.
func (e *estate) versionsInto(view *catalog.Table, depth int) *catalog.Table {
	source := e.sources[view.Name]
	if source == nil || depth > maxNesting || isRefreshed(view) {
		return nil
	}
	if store := e.store(source); e.holdsVersions(store) {
		return store
	}
	for _, earlier := range e.feeders[source.Name] {
		if origin := e.versionsInto(earlier, depth+1); origin != nil && !e.addsRowsUp(earlier) {
			return origin
		}
	}
	return nil
}

func (e *estate) addsRowsUp(view *catalog.Table) bool {
	groups := slices.ContainsFunc(syntax.Parse(sqltext.Scan(view.Query)).Selects, func(s *syntax.Select) bool { return !s.GroupBySpan.Empty() })
	store := e.store(view)
	return holdsParts(store) || groups && !e.holdsVersions(store)
}

// withstandsVersions is true of a rollup that multiplies by the sign. It is also true of one whose states
// ignore a repeat, and that reads, besides the key and the version, only through argMax by the version.
func (e *estate) withstandsVersions(view, origin *catalog.Table) bool {
	query, store := syntax.Parse(sqltext.Scan(view.Query)), e.store(view)
	if sign := roles(origin).Sign; sign != "" {
		return mentions(query.Text, sign)
	}
	if combination(store) != engine.Aggregating || addsUp(store) {
		return false
	}
	version := e.version(origin)
	if version == "" && isPlain(origin) {
		return true // the copies in an event log are equal
	}
	steady := append(e.rowKey(origin).Columns(), version)
	for i := 0; i < len(query.Tokens); i++ {
		switch name := query.Value(i); {
		case !query.IsName(i) || query.Is(i-1, "AS"):
		case query.Is(i+1, "("):
			if args := query.Split(query.Inside(i+1), ","); strings.HasPrefix(name, "argMax") && len(args) > 1 &&
				mentions(sqltext.Scan(query.Spelling(args[1])), version) {
				i = query.After(i+1) - 1
			}
		case hasColumn(origin, name) && !slices.Contains(steady, name):
			return false
		}
	}
	return true
}

var (
	state = regexp.MustCompile(`AggregateFunction\((?:\d+, )?(\w+)`)
	// repeatProof are the aggregates whose result an equal second row does not change.
	repeatProof = regexp.MustCompile(`^(min|max|any|arg(And)?M(in|ax)|uniq|first_value|last_value|groupUniq|groupBit(And|Or|map)|\w+Distinct)`)
)

// addsUp reports whether a second, equal row changes what the table's current rows are.
func addsUp(table *catalog.Table) bool {
	if combination(table) != engine.Aggregating {
		return combination(table) == engine.Summing || combination(table) == engine.Collapsing
	}
	return slices.ContainsFunc(table.Columns, func(c catalog.Column) bool {
		found := state.FindStringSubmatch(c.Type)
		return found != nil && !repeatProof.MatchString(found[1])
	})
}

const refreshAdvice = "Compute the rollup from the current rows, on a schedule, with a refreshable view."

// refreshInstead gives SQL only where the view's query, run over the whole source, yields all that the table should hold.
func (a *audit) refreshInstead(view, table, origin *catalog.Table) Fix {
	source := a.sources[view.Name]
	obstacle := ""
	switch {
	case source != origin && a.store(source) != origin:
		obstacle = "the rows come through " + source.Name.String()
	case len(a.feeders[table.Name]) > 1:
		obstacle = "a refresh would replace the rows of the table's other views"
	case len(table.Dependents)+len(view.Dependents) > 0:
		obstacle = "a refresh would not run the views that read the table"
	case mentions(sqltext.Scan(origin.EngineFull), "TTL"):
		obstacle = "a refresh would drop the totals of rows that have expired"
	case !engine.Of(table.Engine).MergeTree || a.fronts[table.Name] != nil, table.Traits().Replicated && !a.topology.spreadsDDL(table):
		obstacle = "ClickHouse refreshes a table on several servers only in a Replicated database"
	}
	if obstacle != "" {
		return Fix{Advice: refreshAdvice + " That cannot simply replace this view, since " + obstacle +
			". Or make its query a plain view, which the proxy keeps exact."}
	}
	_, exact := a.makeExact(innerRead{sql: view.Query, database: view.Name.Database, knownStale: source})
	nameEnd := sqltext.Scan(view.Definition).At(afterViewName - 1).End
	definition := strings.Replace(view.Definition[nameEnd:], view.Query, exact, 1)
	name, next, backup := view.Name.SQL(), a.spare(view, "_new").SQL(), a.spare(a.public(table), spareSuffix).SQL()
	return Fix{
		Advice: refreshAdvice + " Each refresh replaces all rows of the table. " +
			"Its old rows stay in a copy, with " + spareSuffix + " after its name.",
		SQL: slices.Concat(
			[]string{fmt.Sprintf("CREATE TABLE %s AS %s", backup, table.Name.SQL())},
			copyRows(table, table.Name.SQL(), backup),
			// The old view goes only once the new one has run.
			[]string{"CREATE MATERIALIZED VIEW " + next + " REFRESH EVERY 5 MINUTE" + definition, "SYSTEM WAIT VIEW " + next},
			[]string{"DROP VIEW " + name + " SYNC", "RENAME TABLE " + next + " TO " + name}),
	}
}
