package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// reference is one source of a SELECT, and what has to be done to it. It is
// planned in full before the text is edited, so that it can still be declined.
type reference struct {
	source *finder.Source
	// table is what the source names, or nil if that is nothing in the
	// catalog. For merge() and cluster() it is made up, and has no name.
	table *Table
	// from names the table within a subquery.
	from   fragment
	looped bool // by loop()
	leaves []*leaf
	// view is a query that gives the view's exact rows.
	view fragment
	// beneath is where the reads of the view's tables begin and end in the result.
	beneath [2]int

	// alias is that of a subquery in the source's place, or empty.
	alias string
	// extras are the columns that the statement may use and * leaves out.
	extras []string
	// filters are conditions that must wait until the rows are deduplicated.
	filters []fragment
	// isolated forces a subquery where FINAL would do.
	isolated bool
	refusal  *Refusal
}

// active reports whether the rows that the source gives need any care.
func (r *reference) active() bool {
	return r.refusal == nil && (r.view != nil || slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.strategy != "" }))
}

// uniform reports whether FINAL on the name does right by every leaf.
func (r *reference) uniform() bool {
	return !slices.ContainsFunc(r.leaves, func(l *leaf) bool {
		// A Merge table keeps FINAL from a child that lacks it, but not from a shard's table.
		spared := l.strategy == "" && !r.source.Final && (l.table.Collapses() || l.route.distributed)
		return l.log != nil || l.keep != nil || spared
	})
}

// separable reports whether each leaf can be read on its own. The _table
// column tells a Merge table's children apart, but not what lies behind them.
func (r *reference) separable() bool {
	return len(r.leaves) == 1 || !slices.ContainsFunc(r.leaves, func(l *leaf) bool { return !l.route.child && (l.table.Collapses() || l.log != nil) })
}

// wrapped reports whether a subquery takes the source's place.
func (r *reference) wrapped() bool {
	return r.active() && (r.view != nil || r.isolated || r.looped || r.source.In || !r.uniform() ||
		slices.ContainsFunc(r.leaves, func(l *leaf) bool { return !l.simple() }))
}

func (r *reference) refuse(refusal *Refusal) { r.refusal = cmp.Or(r.refusal, refusal) }

// needs refuses unless the columns can be read through the source.
func (r *reference) needs(l *leaf, columns ...string) *Refusal {
	for _, name := range columns {
		if r.table.has(name) {
			continue
		}
		column := "column " + sqltext.QuoteName(name)
		if l.table.Hidden || name == "" {
			column = "a column of the table beneath it"
		}
		return &Refusal{
			Reason: "column",
			Cause:  "finding its current rows takes " + column + ", which does not exist there or which this user may not read",
			Remedy: "Grant SELECT on it, or correct the rule",
		}
	}
	return nil
}

func (d *document) rewriteSelect(s *finder.Select) {
	if len(s.Sources) == 0 {
		d.checkImplicitTable(s)
		return
	}
	const stepsPerPair = 16
	if !d.spend(stepsPerPair * len(s.Sources) * (len(s.Sources) - 1)) {
		return
	}
	scope := &scope{Select: s}
	for _, source := range s.Sources {
		scope.references = append(scope.references, d.identify(source))
	}
	for _, r := range scope.references {
		d.plan(scope, r)
	}
	placement := d.placePrewhere(scope)
	for _, r := range scope.references {
		d.checkSubquery(scope, r)
	}
	d.offerCheaper(scope)
	for _, r := range scope.references {
		d.settle(r)
		if r.wrapped() {
			d.requalify(scope, r)
		}
	}
	d.hideExtras(scope)
	d.movePrewhere(scope, placement)
	for _, r := range scope.references {
		d.splice(r)
	}
}

// identify finds the table that a source names.
func (d *document) identify(source *finder.Source) *reference {
	r := &reference{source: source}
	switch source.Kind {
	case finder.Function:
		d.identifyFunction(r)
	case finder.Table:
		name := d.sourceName(source)
		if source.Database != finder.None {
			if d.identifyTable(r, name); source.Binding(name.String()) != finder.Unbound {
				r.refuse(ambiguousName())
			}
			break
		}
		bound, certain := d.isCTE(source, name.Table)
		if bound && certain {
			break
		}
		if slices.Contains(d.Temporary, name.Table) {
			d.result.Volatile = true
			break
		}
		if d.identifyTable(r, name); !certain {
			r.refuse(ambiguousName())
		}
	}
	return r
}

func ambiguousName() *Refusal {
	return &Refusal{Reason: "ambiguous_name", Cause: "the name may mean the table, or a subquery or alias of the same name", Remedy: "Rename the subquery or alias, or write the table with its database"}
}

func (d *document) sourceName(source *finder.Source) Name {
	if source.Database == finder.None {
		return Name{d.Database, d.name(source.Name)}
	}
	return Name{d.name(source.Database), d.name(source.Name)}
}

func (d *document) isCTE(source *finder.Source, name string) (bound, certain bool) {
	binding := source.Binding(name)
	switch {
	case binding == finder.Unbound:
		rebound := d.Declares(name) && d.spend(len(d.Sources)) && d.Rebinds(source, name)
		return false, (d.caller == nil || d.caller.Binding(name) == finder.Unbound) && !rebound && !d.namesSibling(source, name)
	case binding == finder.Outside:
		return false, !d.mayUseOldAnalyzer()
	case binding == finder.Circular && !d.mayUseOldAnalyzer() && d.spend(len(d.Sources)) && d.OnlyWithin(source, name):
		return false, true
	case binding == finder.Circular, binding == finder.Forward && d.mayUseOldAnalyzer():
		return true, false
	}
	return true, binding == finder.Bound || !d.mayLack(globalWith)
}

func (d *document) identifyTable(r *reference, name Name) {
	if isServerDatabase(name.Database) {
		d.result.Volatile = true
		return
	}
	if s := r.source.Select; s != nil && s.Remote {
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(name, d.front.tighten(d.ruleOf(name)), onAnotherServer())}
		return
	}
	table := d.lookup(name)
	switch {
	case table == nil && d.privileged:
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(d.front.shown, d.front.tighten(d.ruleOf(name)), unseenTable())}
	case table == nil, table.Hidden && !d.privileged:
		d.result.Volatile = true // the server will say what is wrong
	default:
		r.table, r.from, r.leaves = table, raw(name.sql()), d.leaves(table, d.front, route{})
	}
}

// plan chooses a method for each of a reference's leaves.
func (d *document) plan(scope *scope, r *reference) {
	if r.table == nil {
		return
	}
	ambiguous := r.refusal
	r.refusal = nil
	r.extras = d.extras(scope, r)
	for _, l := range r.leaves {
		if l.table.Engine == "View" {
			r.refuse(d.planView(scope, r, l))
		} else {
			r.refuse(d.choose(r, l))
		}
	}
	if r.active() {
		r.refuse(ambiguous)
	}
	// The old analyzer ignores FINAL on the right of a join, and spreads it from the left.
	r.isolated = d.shadowed[r.table.Name] ||
		r.active() && len(scope.references) > 1 && (d.mayUseOldAnalyzer() || d.mayLack(ownFinal) || d.Setting(ownFinal.Name).Unknown)
}

// checkSubquery refuses what a subquery in the source's place would change.
func (d *document) checkSubquery(scope *scope, r *reference) {
	if !r.wrapped() {
		return
	}
	r.alias = d.outerAlias(scope, r)
	r.refuse(d.checkExtras(scope, r))
	r.refuse(d.checkSelfJoin(scope, r))
	r.refuse(d.deferFilters(r))
	if r.looped && d.mayHave(resultFilter) {
		r.refuse(&Refusal{Reason: "setting", Cause: resultFilter + " would reach into loop()", Remedy: "Write the filter in WHERE"})
	}
	if !r.uniform() && !r.separable() {
		r.refuse(&Refusal{
			Reason: "merge",
			Cause:  "FINAL is not enough for all of its tables, and one of them is reached through a further table",
			Remedy: "Read them one by one, with UNION ALL",
		})
	}
	r.refuse(d.checkShards(scope, r))
}

// settle reports what became of a reference, and ends the rewrite if it was refused.
func (d *document) settle(r *reference) {
	if r.refusal != nil && r.table != nil {
		for i := r.beneath[0]; i < r.beneath[1]; i++ {
			if read := d.result.Reads[i]; read.Strategy != "" {
				d.result.Reads[i] = d.waive(read, r.blame(read.Table))
			}
		}
	}
	for _, l := range r.leaves {
		read := Read{Table: l.shown, Rule: l.rule, Strategy: l.strategy, Form: l.form, Reason: l.reason}
		switch {
		case l.table.Engine == "View" && l.log == nil && (r.refusal == nil || r.beneath[1] > r.beneath[0]):
			continue // its tables speak for it
		case r.refusal != nil && !l.rule.Freshness.Eventual():
			read = d.waive(read, r.blame(l.shown))
		case r.source.Final && l.form == Plain && !r.wrapped() && r.source.Select.Prewhere.Empty():
			read.Strategy, read.Form, read.Reason = "", "", "it has FINAL already"
		}
		d.record(read)
	}
}

// blame names in the refusal what the statement itself names, if it can.
func (r *reference) blame(leaf Name) *Refusal {
	refusal := *r.refusal
	refusal.Table = leaf
	if !r.table.Hidden {
		refusal.Table = cmp.Or(r.table.Name, leaf)
	}
	return &refusal
}

// checkImplicitTable looks after a SELECT without FROM, which a setting can give a table.
func (d *document) checkImplicitTable(s *finder.Select) {
	name := d.effective(s, "implicit_table_at_top_level")
	if name == "" || s.Parent != nil || d.parent != nil {
		return
	}
	first := len(d.result.Reads)
	// The server splits the value at its dots, and knows no quotes in it.
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = sqltext.QuoteName(part)
	}
	read := d.nested("SELECT * FROM "+strings.Join(parts, "."), finder.Parse, s)
	if read.rewrite(); read.changed() {
		d.declineFrom(first, "setting", "implicit_table_at_top_level reads it without naming it", "Write the table in a FROM clause")
	}
}
