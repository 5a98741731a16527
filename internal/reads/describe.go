package reads

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
	"chproxy-dedup/rewrite"
)

// describeTimeout leaves time for a view's scalar subqueries, where the user may not cut them short.
const describeTimeout = time.Minute

// tooSlowParsing is newer than ch-go's list of codes.
const tooSlowParsing proto.Error = 718

// rejected reports that the server has judged a query, and would judge it the same again.
// Any other error, such as a limit that is reached now, says nothing about the query.
func rejected(err error) bool {
	return ch.IsErr(err, proto.ErrAccessDenied, proto.ErrReadonly, proto.ErrSettingConstraintViolation, proto.ErrSupportIsDisabled,
		proto.ErrSyntaxError, proto.ErrTooDeepAst, proto.ErrTooBigAst, proto.ErrTooDeepRecursion, proto.ErrUnknownQueryParameter,
		proto.ErrUnknownIdentifier, proto.ErrUnknownTable, proto.ErrUnknownDatabase, proto.ErrUnknownFunction,
		proto.ErrNoSuchColumnInTable, proto.ErrNotFoundColumnInBlock, proto.ErrThereIsNoColumn, proto.ErrIllegalColumn,
		proto.ErrIllegalTypeOfArgument, proto.ErrBadArguments, proto.ErrTypeMismatch, proto.ErrNoCommonType,
		proto.ErrNotImplemented, proto.ErrUnsupportedMethod, tooSlowParsing)
}

func isDenied(err error) bool { return ch.IsErr(err, proto.ErrAccessDenied) }

// columnsAge is how long the columns of a query are taken to stay the same, while its definitions and the caller's grants and profile do.
const columnsAge = 5 * time.Minute

// described is the server's answer to an explanation.
type described struct {
	asked       time.Time
	profile     *catalog.Server
	granted     catalog.Rights
	description rewrite.Description
	rejection   error
	// tableless is set for a plan without a table. Up to 25.8 that of an empty one is such, and shows no row policy.
	tableless bool
}

func (d *described) conditions() (conditions []string) {
	for _, filter := range d.description.RowFilters {
		conditions = append(conditions, filter.Condition)
	}
	return conditions
}

func (d *described) unfiltered() bool {
	return d.rejection == nil && !d.tableless && len(d.description.RowFilters) == 0
}

// describe tells the columns of a query, and the row policies that apply to it.
func (e *environment) describe(query string) (rewrite.Description, error) {
	parsed := syntax.Parse(sqltext.Scan(query))
	probed := e.probedTable(parsed)
	stored := probed != nil && engine.Of(probed.Engine).MergeTree
	began := e.catalog.Now()
	if stored {
		if filters, known := e.view.RowFilters(e.ctx, probed.Name); known {
			e.restOnRights(began)
			return rewrite.Description{RowFilters: rowFiltersOf(probed, filters)}, nil
		}
	}
	x := explanation{
		catalog: e.catalog, view: e.view, profile: e.server, database: e.database, query: query,
		definitions: e.digest(probed), ofStoredTable: stored, uncounted: e.explainsUncounted(),
	}
	if e.isUnfiltered(parsed) {
		found, err := x.get(e.ctx, e.view.RightsSince(e.ctx, columnsAge))
		granted, _ := e.view.Rights(e.ctx, time.Time{}) // the zero value equals none
		if err == nil && found.unfiltered() && found.profile == e.server && found.granted == granted {
			return found.description, nil
		}
	}
	found, err := x.get(e.ctx, e.view.RightsSince(e.ctx, catalog.MaxAge))
	if err == nil && found.tableless && found.asked.Before(began) {
		found, err = x.get(e.ctx, began)
	}
	switch {
	case err == nil:
		e.basis.uncacheable = e.basis.uncacheable || found.tableless
		e.basis.rights.probes[query] = probe{x, found}
		e.restOnRights(found.asked)
		if found.unfiltered() {
			e.noteUnfiltered(parsed, e.database)
		}
		return found.description, found.rejection
	case probed != nil:
		err = fmt.Errorf("%w: %w", rewrite.ErrUnanswered, err)
	default:
		e.unanswered = err
	}
	return rewrite.Description{}, err
}

func (e *environment) isRationed(table catalog.Name) bool {
	if _, known := e.view.RowFilters(e.ctx, table); known || !e.view.Quota(e.ctx).Queries || e.explainsUncounted() {
		return false
	}
	e.expireBy(e.catalog.Now().Add(quotaAge))
	return true
}

// explainsUncounted reports whether the caller may put an EXPLAIN into a SELECT that no quota counts.
func (e *environment) explainsUncounted() bool {
	settings := e.server.Settings
	return settings["readonly"].Value == "0" && settings["allow_experimental_analyzer"].Value != "0" && e.view.MaySelectFromExplain(e.ctx)
}

// probedTable returns the table of a query such as SELECT _part FROM db.t, which
// asks only whether the caller may read it, and through which row policies.
func (e *environment) probedTable(query *syntax.Statement) *catalog.Table {
	if len(query.Selects) != 1 || len(query.Sources) != 1 || query.Sources[0].Kind != syntax.Table {
		return nil
	}
	for _, item := range query.Selects[0].Roots() {
		if item.Kind != syntax.Number && (item.Kind != syntax.Identifier || !strings.HasPrefix(item.Path[0].Text, "_part")) {
			return nil
		}
	}
	return e.basis.visible[nameOf(query.Sources[0], e.database)]
}

// digest changes with the definitions that a description may rest on: those that the rewrite has seen by now.
func (e *environment) digest(probed *catalog.Table) (sum uint64) {
	if probed != nil && !engine.Of(probed.Engine).Source.ReadsTables() {
		return maphash.String(e.seed, probed.Definition)
	}
	for _, tables := range []map[catalog.Name]*catalog.Table{e.basis.visible, e.basis.hidden} {
		for _, table := range tables {
			if table != nil {
				sum += maphash.String(e.seed, table.Definition)
			}
		}
	}
	if e.basis.functions != nil {
		for _, definition := range e.basis.functions.Definitions {
			sum += maphash.String(e.seed, definition)
		}
	}
	return sum
}

// rowFiltersOf takes any name in a condition for a column, if the table may have it.
func rowFiltersOf(table *catalog.Table, conditions []*sqltext.Text) (filters []rewrite.RowFilter) {
	for _, condition := range conditions {
		filter := rewrite.RowFilter{Condition: condition.SQL}
		for name := range condition.Words() {
			isColumn := func(c catalog.Column) bool {
				return c.Name == name || strings.HasPrefix(c.Name, name+".") || strings.HasPrefix(name, c.Name+".")
			}
			if strings.HasPrefix(name, "_") || slices.ContainsFunc(table.Columns, isColumn) {
				filter.Columns = append(filter.Columns, name)
			}
		}
		filters = append(filters, filter)
	}
	return filters
}

// explanation reads a query's plan. That is the only place where an ordinary user is shown its row policies.
type explanation struct {
	catalog                  *catalog.Catalog
	view                     *catalog.View
	profile                  *catalog.Server
	upstream                 *pool.Upstream // nil for any
	database, query          string
	definitions              uint64 // their digest
	ofStoredTable, uncounted bool
}

// get returns the answer from an EXPLAIN that began after since.
func (x explanation) get(ctx context.Context, since time.Time) (*described, error) {
	return catalog.Remember(ctx, x.view, fmt.Sprintf("describe %p %q %q %d", x.upstream, x.database, x.query, x.definitions), since, x.read)
}

var (
	// unfiltered lets the server plan a query that has no WHERE.
	unfiltered = []statement.Setting{
		{Name: "force_primary_key", Value: "0"}, {Name: "force_index_by_date", Value: "0"}, {Name: "use_skip_indexes", Value: "0"},
		{Name: "max_partitions_to_read", Value: "-1"}, {Name: "max_rows_to_read_leaf", Value: "0"}, {Name: "max_rows_to_read", Value: "0"},
	}
	// firstRowOnly ends the scalar subqueries, which even EXPLAIN runs.
	firstRowOnly = []statement.Setting{
		{Name: "max_rows_to_read", Value: "1"}, {Name: "read_overflow_mode", Value: "break"}, {Name: "max_block_size", Value: "1"},
	}
)

func (x explanation) read(ctx context.Context) (*described, error) {
	found := &described{asked: x.catalog.Now(), profile: x.profile}
	var err error
	if found.granted, err = x.view.Rights(ctx, time.Time{}); err != nil {
		return nil, err
	}
	whole := x.profile.Acceptable(unfiltered)
	brief := whole
	if !slices.ContainsFunc(firstRowOnly, func(s statement.Setting) bool { return !x.profile.Accepts(s.Name, s.Value) }) {
		brief = slices.Concat(whole, firstRowOnly)
	}
	plan, err := x.explain(ctx, "optimize = 0 "+x.query, brief)
	switch {
	case x.ofStoredTable && ch.IsErr(err, proto.ErrIndexNotUsed, proto.ErrTooManyRows, proto.ErrTooManyPartitions):
		// A read-only user's limits let only a filter on the key pass. The plan counts if it still reads the table.
		if narrow, again := x.explain(ctx, "optimize = 1 "+x.query+" WHERE 0", nil); again == nil && strings.Contains(narrow, "ReadFromMergeTree") {
			plan, err = narrow, nil
		}
	case len(brief) > len(whole) && ch.IsErr(err, proto.ErrIncorrectResultOfScalarSubquery, proto.ErrIllegalDivision,
		proto.ErrFunctionThrowIfValueIsNonZero, proto.ErrCannotInsertNullInOrdinaryColumn):
		plan, err = x.explain(ctx, "optimize = 0 "+x.query, whole)
	}
	switch {
	case rejected(err):
		found.rejection = err
		return found, nil
	case err != nil:
		return nil, err
	}
	found.description, err = readPlan(plan)
	found.tableless = !x.profile.AtLeast(25, 10) && strings.Contains(plan, "NullSource")
	return found, err
}

func (x explanation) explain(ctx context.Context, query string, settings []statement.Setting) (string, error) {
	sql := "EXPLAIN json = 1, actions = 1, header = 1, " + query
	if x.uncounted {
		sql = statement.Uncounted("SELECT explain FROM ("+sql+")", "''")
	}
	return askValue(ctx, x.view, catalog.Query{SQL: sql, Database: x.database, Settings: settings, Upstream: x.upstream, Timeout: describeTimeout})
}
