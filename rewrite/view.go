package rewrite

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/policy"
)

// survey learns whether the `final` setting alone would make a view exact,
// which needs neither its query nor any right to its tables. Its methods do
// nothing when there is no survey.
type survey struct {
	obstacle string
	pins     []Override
}

func (s *survey) obstruct(why string) {
	if s != nil {
		s.obstacle = cmp.Or(s.obstacle, why)
	}
}

// note takes account of a reference that FINAL alone would not serve.
func (s *survey) note(r *reference) {
	if s == nil {
		return
	}
	for _, l := range r.leaves {
		if l.keep != nil || l.barrier || r.looped {
			s.obstruct("a table beneath it needs more than FINAL")
		}
		s.pins = append(s.pins, l.pins...)
	}
}

// planView makes a view exact by putting its rewritten query in its place, or
// else by the `final` setting.
func (d *document) planView(scope *scope, r *reference, l *leaf) *Refusal {
	first := len(d.result.Reads)
	defer func() { r.beneath = [2]int{first, len(d.result.Reads)} }()
	if l.table.Query == "" && !l.rule.Freshness.Eventual() {
		return unseenTable()
	}
	found := cmp.Or(d.survey, &survey{})
	surveyed := d.viewDocument(r, l, found)
	switch {
	case !surveyed.changed():
	case l.table != r.table:
		return &Refusal{Reason: "view", Cause: "it reads a view whose tables need deduplication", Remedy: "Read the view itself"}
	case d.survey != nil:
		r.view = raw("")
	default:
		if refusal := d.openView(scope, r, surveyed, found, first); refusal != nil {
			return refusal
		}
	}
	if len(d.ruleOf(l.table.Name).Key) == 0 || l.rule.Freshness.Eventual() || l.table != r.table {
		return nil
	}
	if r.view != nil {
		r.from = compose("(%s)", r.view)
	}
	log, _ := logOf(l)
	return d.useLog(r, l, log, "the view is a version log")
}

func (d *document) viewDocument(r *reference, l *leaf, found *survey) *document {
	body := d.nested(l.table.Query, finder.Parse, r.source.Select)
	body.front = d.front.behind(l.table, l.rule)
	body.front.log = nil // a key is the view's own
	body.privileged, body.survey = d.privileged || l.table.declaration().definer, found
	body.arguments = d.viewArguments(r.source)
	if found == nil { // first, so that the values are in the text that the rewrite moves
		body.substitute(argument.as)
	}
	body.rewrite()
	for _, name := range []string{"final", "compatibility", acrossPartitions.Name, latePruning.Name, exactSkipIndexes.Name, lateRowPolicy.Name} {
		if len(body.settings[name]) > 0 && body.changed() {
			found.obstruct("it has its own value for the setting " + name)
		}
	}
	return body
}

func (d *document) openView(scope *scope, r *reference, surveyed *document, found *survey, first int) *Refusal {
	projection, why := d.mayInline(scope, r, surveyed)
	if why == "" {
		d.result.Reads = d.result.Reads[:first]
		body := d.viewDocument(r, r.leaves[0], nil)
		r.view = body.whole()
		if body.Unnamed {
			r.view = compose("SELECT * FROM view(%s)", r.view)
		}
		if projection != nil {
			r.view = compose("SELECT %s FROM (%s) AS %s", projection, r.view, raw(d.rows))
		}
		return nil
	}
	final := Override{"final", "1"}
	if d.mayUseOldAnalyzer() && slices.ContainsFunc(surveyed.Selects, func(s *finder.Select) bool { return len(s.Sources) > 1 }) {
		found.obstruct("the old analyzer ignores it in a join")
	}
	switch {
	case found.obstacle != "":
		return &Refusal{
			Reason: "view",
			Cause:  "the view cannot be expanded, because " + why + ", and the final setting is not enough, because " + found.obstacle,
			Remedy: "Deduplicate in the view's own query, or let this user read its tables",
		}
	case !d.maySet(final):
		return fixedSetting(final, "the view cannot be expanded, because "+why)
	}
	r.view = compose("SELECT * FROM %s%s", r.from, settingsClause(append(found.pins, final)))
	for i := range d.result.Reads[first:] {
		if read := &d.result.Reads[first+i]; read.Strategy == policy.StrategyFinal {
			read.Reason += "; the final setting reaches it through the view"
		}
	}
	return nil
}

// retyping are the settings that change the columns of a query, and not those that a view declares.
var retyping = []string{
	"asterisk_include_materialized_columns", "asterisk_include_alias_columns", virtualStar, "aggregate_functions_null_for_empty",
	"group_by_use_nulls", "cast_keep_nullable", "enable_extended_results_for_datetime_functions",
}

// mayInline says why a view's query cannot stand in for the view. If it can,
// and the view declares other columns, it returns what converts them.
func (d *document) mayInline(scope *scope, r *reference, body *document) (projection fragment, why string) {
	if why := d.captures(scope, body); why != "" {
		return nil, why
	}
	// Grants and row policies do not depend on the arguments, so any will do.
	sample := func(_ argument, kind string) fragment {
		return raw("defaultValueOfTypeName(" + sqltext.QuoteString(kind) + ")")
	}
	plain := d.nested(r.table.Query, finder.Parse, scope.Select)
	plain.arguments = body.arguments
	samples := plain.substitute(sample)
	name := raw(r.table.Name.sql())
	if r.source.Kind == finder.Function {
		name = compose("%s(%s)", name, join(samples, ", "))
	}
	view, err := d.Describe(compose("SELECT * FROM %s", name).render(nil))
	if err != nil {
		return nil, "this user may not read all of it"
	}
	query, err := d.Describe(compose("SELECT * FROM view(%s)", plain.whole()).render(nil))
	switch {
	case err != nil:
		return nil, "this user may not read all of its tables"
	case !slices.EqualFunc(view.RowFilters, query.RowFilters, func(a, b RowFilter) bool { return a.Condition == b.Condition }):
		return nil, "other row policies apply to it than to its tables"
	case r.source.Kind == finder.Function && !slices.Equal(view.Columns, query.Columns):
		return nil, "one of its columns is named after an argument"
	}
	// The descriptions are made without the statement's settings.
	retyped := r.source.Kind != finder.Function && (d.mayHave(retyping...) || len(d.settings["compatibility"]) > 0)
	if !retyped && slices.Equal(view.Columns, query.Columns) {
		return nil, ""
	}
	var columns []fragment
	for _, column := range view.Columns {
		value := d.column(column.Name)
		if retyped || !slices.Contains(query.Columns, column) {
			value = compose("_CAST(%s, %s)", value, raw(sqltext.QuoteString(column.Type)))
		}
		columns = append(columns, compose("%s AS %s", value, quoted(column.Name)))
	}
	return join(columns, ", "), ""
}

// captures says how the query could change its meaning once it is in the statement.
func (d *document) captures(scope *scope, body *document) string {
	for _, given := range body.arguments {
		if given.isCaptured(scope.Select, body) {
			return "a name in an argument could come to mean something else"
		}
	}
	unscoped, mentions := d.mayUseOldAnalyzer() || d.mayLack(scopedWith), body.mentionsOf(finder.Span{End: len(body.Tokens)})
	for doc, s := d, scope.Select; doc != nil; doc, s = doc.parent, doc.scope {
		for alias := range doc.definitions(s) {
			if mentions[alias] && (unscoped || doc.definesLambda(s, alias)) {
				return "a WITH alias would replace one of its columns or functions"
			}
		}
	}
	return ""
}

// withOwnName adds the virtual columns of a view to the query that stands in for it.
func (d *document) withOwnName(r *reference) fragment {
	columns := []fragment{raw(d.rows + ".*")}
	for _, name := range r.extras {
		value := r.table.Name.Table
		if name == "_database" {
			value = r.table.Name.Database
		}
		columns = append(columns, compose("materialize(toLowCardinality(%s)) AS %s", raw(sqltext.QuoteString(value)), raw(name)))
	}
	if len(r.extras) == 0 {
		return r.view
	}
	return compose("SELECT %s FROM (%s) AS %s", join(columns, ", "), r.view, raw(d.rows))
}
