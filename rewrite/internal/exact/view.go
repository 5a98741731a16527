package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/settings"
)

// expansion is the choice for a leaf that is a view.
type expansion struct{ *choice }

// planView makes a view exact by putting its rewritten query in its place, or
// else by the `final` setting.
func (e *expansion) planView() *Refusal {
	r, l, first := e.r, e.l, len(e.result.Reads)
	defer func() { r.beneath = [2]int{first, len(e.result.Reads)} }()
	if l.table.Query == "" && !l.rule.Freshness.Eventual() {
		return unseenTable()
	}
	found := cmp.Or(e.survey, &survey{})
	tombstones := found.tombstones
	surveyed := e.viewDocument(l.table.Query, found, false)
	if refusal := e.findOwnTombstone(found.tombstones > tombstones); refusal != nil {
		return refusal
	}
	switch {
	case !surveyed.Changed():
	case l.table != r.table:
		return &Refusal{Reason: ReasonView, Cause: "it reads a view whose tables need deduplication", Remedy: "Read the view itself"}
	case e.survey != nil:
		r.view, found.indirect = raw(""), true
	default:
		if refusal := e.openView(surveyed, found, first); refusal != nil {
			return refusal
		}
	}
	if e.isLog() {
		log, _ := logOf(l)
		if refusal := e.useLog(log, "the view is "+log.description(l)); refusal != nil {
			return refusal
		}
	} else {
		e.useFilter()
	}
	if r.view != nil && l.strategy != "" {
		r.from = compose("(%s)", r.view)
	}
	return nil
}

func (e *expansion) isLog() bool {
	return len(e.ruleOf(e.l.table.Name).Key) > 0 && !e.l.rule.Freshness.Eventual() && e.l.table == e.r.table
}

// findOwnTombstone is for the rows that the view returns. A rule with a wildcard is content if a table beneath has a tombstone.
func (e *expansion) findOwnTombstone(beneath bool) *Refusal {
	choices := tombstonesOf(e.l.rule)
	if e.l.rule.Freshness.Eventual() || !e.isLog() && (len(choices) == 0 || beneath && choices[0].Optional) {
		return nil
	}
	return e.findTombstone()
}

// viewDocument rewrites a query for the view. Under a survey its parameters stay as they are.
func (e *expansion) viewDocument(query string, found *survey, unaltered bool) *document {
	body := e.nested(query, syntax.Parse, e.r.source.Select)
	body.front = e.front.behind(e.l.table, e.l.rule)
	// These are the view's own.
	body.front.log, body.front.tombstones, body.front.partitions, body.front.rollup = nil, nil, "", ""
	body.privileged, body.survey = e.privileged || e.l.table.Declared().Definer, found
	body.via, body.unaltered, body.arguments = e.r.source, unaltered, e.viewArguments(e.r.source)
	if found == nil { // first, so that the values are in the text that the rewrite moves
		body.substitute(argument.as)
	} else {
		found.scalar = found.scalar || body.hasScalarSubquery()
	}
	body.rewrite()
	for _, safe := range slices.Concat(found.needed(), settings.Hazards(), []Override{finalEverywhere, {Name: "compatibility"}}) {
		if body.Changed() && body.WritesOther(safe) {
			found.obstruct("it has its own value for the setting " + safe.Name)
		}
	}
	return body
}

var finalEverywhere = Override{Name: "final", Value: "1"}

func (e *expansion) openView(surveyed *document, found *survey, first int) *Refusal {
	if e.MayUseOldAnalyzer() && slices.ContainsFunc(surveyed.bound.Selects, func(s *syntax.Select) bool { return len(s.Sources) > 1 }) {
		found.obstruct("the old analyzer ignores it in a join")
	}
	settable := found.obstacle == "" && e.MaySet(finalEverywhere)
	// The setting would also reach a table that is meant to be read with its history.
	keepsHistory := func(read Read) bool { return read.Rule.Freshness.Eventual() && engine.Of(read.Engine).Collapses() }
	if settable && found.scalar && !slices.ContainsFunc(e.result.Reads[first:], keepsHistory) {
		e.useFinalSetting(found, first)
		return nil
	}
	projection, why := e.mayInline(surveyed)
	switch {
	case why == "":
		e.inline(projection, first)
	case settable:
		e.useFinalSetting(found, first)
	case found.obstacle == "":
		refusal := fixedSetting(finalEverywhere, "the view cannot be expanded, because "+why)
		refusal.Remedy = e.remedy(surveyed, found)
		return refusal
	default:
		return &Refusal{
			Reason: ReasonView,
			Cause:  "the view cannot be expanded, because " + why + ", and the final setting is not enough, because " + found.obstacle,
			Remedy: e.remedy(surveyed, found),
		}
	}
	return nil
}

// inline puts the view's query in its place, and its tables' reads in that of the survey's.
func (e *expansion) inline(projection fragment, first int) {
	e.result.Reads, e.result.Expanded = e.result.Reads[:first], true
	body := e.viewDocument(e.l.table.Query, nil, projection == nil && !e.isLog() && e.l.tombstone == nil)
	e.r.view = body.Whole()
	if body.bound.Unnamed {
		e.r.view = compose("SELECT * FROM view(%s)", e.r.view)
	}
	if projection != nil {
		e.r.view = compose("SELECT %s FROM (%s) AS %s", projection, e.r.view, raw(e.rows))
	}
}

func (e *expansion) useFinalSetting(found *survey, first int) {
	e.r.view = compose("SELECT * FROM %s%s", e.r.from, settingsClause(append(found.pins, finalEverywhere)))
	for i := range e.result.Reads[first:] {
		if read := &e.result.Reads[first+i]; read.Strategy == policy.StrategyFinal {
			read.Reason += "; the final setting reaches it through the view"
		}
	}
}

// retyping are the settings that change the columns of a query, and not those that a view declares.
var retyping = []string{
	"asterisk_include_materialized_columns", "asterisk_include_alias_columns", virtualStar, "aggregate_functions_null_for_empty",
	"group_by_use_nulls", "cast_keep_nullable", "enable_extended_results_for_datetime_functions",
}

// mayInline says why a view's query cannot stand in for the view. If it can,
// and the view declares other columns, it returns what converts them.
func (e *expansion) mayInline(body *document) (projection fragment, why string) {
	if why := e.captures(body); why != "" {
		return nil, why
	}
	// Grants and row policies do not depend on the arguments, so any will do.
	sample := func(_ argument, kind string) fragment {
		return raw("defaultValueOfTypeName(" + sqltext.QuoteString(kind) + ")")
	}
	plain := e.nested(e.r.table.Query, syntax.Parse, e.r.source.Select)
	plain.arguments = body.arguments
	samples := plain.substitute(sample)
	name := raw(e.r.table.Name.SQL())
	if e.r.source.Kind == syntax.Function {
		name = compose("%s(%s)", name, join(samples, ", "))
	}
	view, err := e.describe(compose("SELECT * FROM %s", name).String())
	if err != nil {
		return nil, "this user may not read all of it"
	}
	query, err := e.describe(compose("SELECT * FROM view(%s)", plain.Whole()).String())
	switch {
	case err != nil:
		return nil, "this user may not read all of its tables"
	case !slices.EqualFunc(view.RowFilters, query.RowFilters, func(a, b RowFilter) bool { return a.Condition == b.Condition }):
		return nil, "other row policies apply to it than to its tables"
	case e.r.source.Kind == syntax.Function && !slices.Equal(view.Columns, query.Columns):
		return nil, "one of its columns is named after an argument"
	}
	// The descriptions are made without the statement's settings.
	retyped := e.r.source.Kind != syntax.Function && (e.MayHave(retyping...) || len(e.Clauses("compatibility")) > 0)
	if !retyped && slices.Equal(view.Columns, query.Columns) {
		return nil, ""
	}
	var columns []fragment
	for _, column := range view.Columns {
		value := e.column(column.Name)
		if retyped || !slices.Contains(query.Columns, column) {
			value = compose("_CAST(%s, %s)", value, raw(sqltext.QuoteString(column.Type)))
		}
		columns = append(columns, compose("%s AS %s", value, quoted(column.Name)))
	}
	return join(columns, ", "), ""
}

// captures says how the query could change its meaning once it is in the statement.
func (e *expansion) captures(body *document) string {
	if len(body.arguments) < len(e.r.source.Args) {
		return "an argument is not plainly a name and its value"
	}
	for _, given := range body.arguments {
		if given.isCaptured(e.r.source.Select, body) {
			return "a name in an argument could come to mean something else"
		}
	}
	unscoped, mentions := e.MayUseOldAnalyzer() || e.MayLack(settings.ScopedWith), body.mentionsOf(body.bound.Whole())
	for doc, s := e.document, e.r.source.Select; doc != nil; doc, s = doc.parent, doc.within {
		for item := range doc.definitions(s) {
			if mentions[item.Alias] && (unscoped || item.Kind == syntax.Lambda) || item.Kind == syntax.Opaque && unscoped {
				return "a WITH alias would replace one of its columns or functions"
			}
		}
	}
	return ""
}
