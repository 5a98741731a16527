package exact

import (
	"cmp"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// scope is a SELECT with its references.
type scope struct {
	*document
	*syntax.Select
	references []*reference
	// mentions are all the names that can be its columns. They are collected on first use.
	mentions mentions
}

func (d *document) rewriteSelect(s *syntax.Select) {
	if len(s.Sources) == 0 {
		d.checkImplicitTable(s)
		return
	}
	const stepsPerPair = 16
	if !d.spend(stepsPerPair * len(s.Sources) * (len(s.Sources) - 1)) {
		return
	}
	scope := &scope{document: d, Select: s}
	scope.rewriteSources()
}

// rewriteSources takes the sources through every step. The text is edited only once all are planned.
func (s *scope) rewriteSources() {
	for _, source := range s.Sources {
		s.references = append(s.references, s.resolve().identify(source))
	}
	for _, r := range s.references {
		s.plan(r)
	}
	placement := s.placePrewhere()
	for _, r := range s.references {
		s.keepOnShards(r)
		s.checkSubquery(r)
	}
	s.cheapen()
	for _, r := range s.references {
		s.moveKeyFilters(r)
	}
	for _, r := range s.references {
		s.settle(r)
		if r.wrapped() {
			s.requalify(r)
		}
	}
	s.hideExtras()
	s.addKeeps()
	s.movePrewhere(placement)
	for _, r := range s.references {
		s.splice(r)
	}
}

// checkImplicitTable looks after a SELECT without FROM, which a setting can give a table.
func (d *document) checkImplicitTable(s *syntax.Select) {
	name := d.Effective(s, "implicit_table_at_top_level")
	if name == "" || s.Parent != nil || d.parent != nil {
		return
	}
	first := len(d.result.Reads)
	// The server splits the value at its dots, and knows no quotes in it.
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = sqltext.QuoteName(part)
	}
	read := d.nested("SELECT * FROM "+strings.Join(parts, "."), syntax.Parse, s)
	if read.rewrite(); read.Changed() {
		d.declineFrom(first, ReasonSetting, "implicit_table_at_top_level reads it without naming it", "Write the table in a FROM clause")
	}
}

// plan chooses a method for each of a reference's leaves.
func (s *scope) plan(r *reference) {
	if r.table == nil {
		return
	}
	ambiguous := r.refusal
	r.refusal = nil
	r.extras = s.extras(r)
	for _, l := range r.leaves {
		c := &choice{document: s.document, r: r, l: l}
		if l.table.IsView() {
			r.refuse((&expansion{c}).planView())
		} else {
			r.refuse(c.choose())
		}
	}
	if r.active() && r.source.Stream {
		r.refuse(&Refusal{
			Reason: ReasonStatement,
			Cause:  "STREAM returns each row as it is inserted, so it has no current rows",
			Remedy: "Read the stream as a caller for whom this table is eventual",
		})
	}
	if r.active() {
		r.refuse(ambiguous)
		r.refuse(s.checkLocalFinal(r))
	}
	// The old analyzer ignores FINAL on the right of a join, and spreads it from the left.
	r.isolated = s.shadowed[r.table.Name] ||
		r.active() && len(s.references) > 1 && (s.MayUseOldAnalyzer() || s.MayLack(settings.OwnFinal) || s.Setting(settings.OwnFinal.Name).Unknown)
}

// checkSubquery refuses what a subquery in the source's place would change.
func (s *scope) checkSubquery(r *reference) {
	if !r.wrapped() {
		return
	}
	r.alias = s.outerAlias(r)
	r.refuse(s.subqueryObstacle(r))
	r.refuse(s.deferFilters(r))
}

// wrap has a subquery take the place of a source that could do without one.
// It reports false, and changes nothing, where that would be refused.
func (s *scope) wrap(r *reference) bool {
	if r.active() && !r.wrapped() && s.tableFilter(r) == "" && s.subqueryObstacle(r) == nil {
		r.isolated, r.alias = true, s.outerAlias(r)
	}
	return r.wrapped()
}

func (s *scope) subqueryObstacle(r *reference) *Refusal {
	switch {
	case r.looped && s.MayHave(resultFilter):
		return &Refusal{Reason: ReasonSetting, Cause: resultFilter + " would reach into loop()", Remedy: "Write the filter in WHERE"}
	case !r.uniform() && !r.separable():
		return &Refusal{
			Reason: ReasonMerge,
			Cause:  "FINAL is not enough for all of its tables, and one of them is reached through a further table",
			Remedy: "Read them one by one, with UNION ALL",
		}
	}
	return cmp.Or(s.checkExtras(r), s.checkSelfJoin(r), s.checkShards(r))
}

// settle reports what became of a reference, and ends the rewrite if it was refused.
func (s *scope) settle(r *reference) {
	if r.refusal != nil && r.table != nil {
		for i := r.beneath[0]; i < r.beneath[1]; i++ {
			if read := s.result.Reads[i]; read.Strategy != "" {
				s.result.Reads[i] = s.waive(read, r.blame(read.Table))
			}
		}
	}
	for _, l := range r.leaves {
		read := Read{Table: l.shown, Rule: l.rule, Strategy: l.strategy, Form: l.form, Reason: l.reason, Obstacles: l.obstacles}
		if !l.table.IsView() {
			read.Stored, read.Engine, read.Cluster = l.table.Name, l.table.Engine, l.route.cluster
		}
		switch {
		case l.table.IsView() && l.strategy == "" && (r.refusal == nil || r.beneath[1] > r.beneath[0]):
			continue // its tables speak for it
		case r.refusal != nil && !l.rule.Freshness.Eventual():
			read = s.waive(read, r.blame(l.shown))
		case r.source.Final && l.form == Plain && !r.wrapped() && r.keep == nil && r.source.Select.PrewhereSpan.Empty():
			read.Strategy, read.Form, read.Reason = "", "", "it has FINAL already"
		}
		s.record(read)
	}
}
