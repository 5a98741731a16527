package insert

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/formats"
	"chproxy-dedup/internal/insert/removals"
	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// maxTrialBytes is the most data on which the server is asked to try a removal's condition.
	maxTrialBytes = 4 << 20
	// maxTrialSteps bounds the tables and views that a trial follows, since views may form a ring.
	maxTrialSteps = 64
)

// lostRowsSince reports whether a removal may have taken some of an earlier attempt's rows,
// which makes this insert a reload. It has the server try each removal's condition on the held data.
func (s *sealed) lostRowsSince(ctx context.Context, at systables.Source, earlier *sending, now removals.State) bool {
	if earlier.removals.Marks == now.Marks {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, s.planner.catalog.Lookups().Patience(2*removals.Patience))
	defer cancel()
	removed, known := s.planner.removals.Between(ctx, at, earlier.removals, now)
	if !known || len(removed) == 0 {
		return !known
	}
	held := s.heldRows(earlier.fields)
	t := trial{graph: earlier.graph, removed: removed}
	if held == "" || !t.follow(t.graph.tables[0], "SELECT * FROM held", earlier.fields, false) {
		return true
	}
	if len(t.counts) == 0 {
		return false // the tables were not reached at the time
	}
	// The writer asks, since the data and the settings are its own. The data is to stay out of the query log.
	query := catalog.Query{
		SQL:      statement.Uncounted("SELECT * FROM (WITH held AS ("+held+") "+strings.Join(t.counts, " UNION ALL ")+")", "toUInt64(0)"),
		Upstream: at.Upstream, Settings: s.settings.server.Acceptable([]statement.Setting{{Name: "log_queries", Value: "0"}}),
	}
	for name, value := range s.identity.Settings {
		query.Settings = append(query.Settings, statement.Setting{Name: name, Value: value})
	}
	rows, err := s.ownView.Ask(ctx, query)
	if err != nil {
		s.planner.log.Debug("a retry counts as a reload, since its rows could not be checked", "table", s.Table, "cause", errorCode(err))
	}
	return len(rows) != len(t.counts) || slices.ContainsFunc(rows, func(row []string) bool { return row[0] != "0" })
}

// heldRows returns a SELECT of the insert's data, or "" if that may give other values than the insert did.
func (s *sealed) heldRows(fields formats.Fields) string {
	format := s.text.Insert.Format
	if s.data.blocks {
		format = "Native"
	}
	if s.data.digest.Size() > maxTrialBytes || fields.Guessed || !s.data.isConstant() || s.identity.Timezone != s.settings.server.Timezone ||
		len(fields.Volatile) > 0 && fields.OmittedIn(format, s.data.reread(), s.identity.Settings) {
		return ""
	}
	data, err := io.ReadAll(s.data.reread())
	if err != nil || len(data) == 0 {
		return ""
	}
	var structure []string
	for _, column := range fields.Columns {
		declaration := sqltext.QuoteName(column.Name) + " " + column.Type
		if column.DefaultExpression != "" {
			declaration += " DEFAULT " + column.DefaultExpression
		}
		structure = append(structure, declaration)
	}
	return fmt.Sprintf("SELECT * FROM format(%s, %s, base64Decode('%s'))",
		sqltext.QuoteString(format), sqltext.QuoteString(strings.Join(structure, ", ")), base64.StdEncoding.EncodeToString(data))
}

// trial writes a query for each way on which rows reach a table that had removals. Each counts the rows that
// those would take. A column whose stored value may differ is left out, so that a condition on it is an error.
type trial struct {
	graph   *Graph
	removed map[catalog.Name]string
	counts  []string
	steps   int
}

// follow takes a SELECT of the fields that arrive at a table. It reports false where it cannot tell what is stored.
// grouped tells that a view has aggregated the rows, perhaps together with those of other inserts.
func (t *trial) follow(table *catalog.Table, arriving string, fields formats.Fields, grouped bool) bool {
	if t.steps++; table == nil || t.steps > maxTrialSteps {
		return false
	}
	rows := withDefaults(table, arriving, fields)
	if condition, found := t.removed[table.Name]; found {
		stored := rows
		if grouped || !engine.Of(table.Engine).Combines.Picks() {
			stored = "SELECT " + keyColumns(table) + " FROM (" + rows + ")"
		}
		if arriving == "" || formulaOf(condition).own != function.Deterministic {
			return false
		}
		t.counts = append(t.counts, "SELECT count() FROM ("+stored+") WHERE "+condition)
	}
	if arriving == "" {
		rows = ""
	}
	if table.Target != (catalog.Name{}) && engine.Of(table.Engine).Tokens == engine.ForwardsTokens &&
		!t.follow(t.graph.table(table.Target), rows, formats.Fields{Columns: table.Columns}, grouped) {
		return false
	}
	for _, name := range table.Dependents {
		view := t.graph.table(name)
		if view == nil {
			return false
		}
		output, groups := selectFrom(view, rows)
		if !t.follow(view, output, formats.Fields{Columns: view.Columns}, grouped || groups) {
			return false
		}
	}
	return true
}

// withDefaults returns a SELECT of the table's columns, but for those that cannot be computed again.
func withDefaults(table *catalog.Table, arriving string, fields formats.Fields) string {
	computed := volatileColumns{}
	computed.addDefaults(table, fields.Supplies)
	var columns []string
	for _, column := range table.Columns {
		name, typeName := sqltext.QuoteName(column.Name), sqltext.QuoteString(column.Type)
		value := cmp.Or(column.DefaultExpression, "defaultValueOfTypeName("+typeName+")")
		if isInsertable(column) && fields.Supplies(column.Name) {
			value = name
		}
		if !computed.has(column.Name) {
			columns = append(columns, "CAST("+value+", "+typeName+") AS "+name)
		}
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM (" + arriving + ")"
}

// keyColumns lists the columns that no merge changes.
func keyColumns(table *catalog.Table) string {
	columns := []string{"NULL"}
	for _, name := range slices.Concat(table.Key(), table.Partition()).Columns() {
		if table.Key().HasColumns([]string{name}) || table.Partition().HasColumns([]string{name}) {
			columns = append(columns, sqltext.QuoteName(name))
		}
	}
	return strings.Join(columns, ", ")
}

// selectFrom returns a view's query on other rows than its table's, or "" if it reads anything else.
func selectFrom(view *catalog.Table, rows string) (query string, groups bool) {
	parsed := syntax.Parse(sqltext.Scan(view.Query))
	if rows == "" || len(parsed.Selects) != 1 || len(parsed.Sources) != 1 {
		return "", false
	}
	only, source := parsed.Selects[0], parsed.Sources[0]
	var all formula
	if all.add(only.Roots()...); all.own != function.Deterministic || only.Limit != nil || only.LimitBy != nil {
		return "", false
	}
	from := " (" + rows + ") "
	if source.Alias.Absent() {
		from += "AS " + sqltext.QuoteName(source.Name.Text) + " "
	}
	before, after := syntax.Span{End: source.Primary.First}, syntax.Span{First: source.Primary.End, End: parsed.Whole().End}
	groups = only.Reshapes || !bind.New(parsed, bind.Env{}).IsRowWise(only.Items...)
	return parsed.Spelling(before) + from + parsed.Spelling(after), groups
}
