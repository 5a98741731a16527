package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/forms"
)

// cheapen may give the leaves of a planned SELECT a form that reads less, and says of the others why not.
func (s *scope) cheapen() {
	for _, r := range s.references {
		if s.Cheaper == nil || !r.active() || r.view != nil || s.survey != nil {
			continue
		}
		l := r.leaves[0]
		if obstacle := cmp.Or(s.checkMethod(r), s.checkFollowed(r)); obstacle != nil {
			l.obstacles = []forms.Obstacle{*obstacle}
			continue
		}
		var chosen *forms.Choice
		if chosen, l.obstacles = forms.Choose(s.formsRead(r)); chosen == nil {
			continue
		}
		if chosen.Candidates == nil && chosen.Instead == nil && chosen.Pins == nil {
			l.method = method{reason: "duplicates cannot change the answer"}
		} else {
			s.wrap(r)
		}
		l.form, l.candidates, l.instead, l.pins = chosen.Form, chosen.Candidates, chosen.Instead, withPins(l.pins, chosen.Pins)
		for _, setting := range chosen.Sends {
			s.force(Override(setting))
		}
	}
}

// checkMethod is nil if a form may vary the plain method of a reference.
func (s *scope) checkMethod(r *reference) *forms.Obstacle {
	switch l := r.leaves[0]; {
	case r.source.Final:
		return &forms.Obstacle{Cause: "the read has its own FINAL", Remedy: "Leave FINAL to the proxy"}
	case cmp.Or(l.rule.Strategy, policy.StrategyAuto) != policy.StrategyAuto:
		return &forms.Obstacle{Cause: "the rule names a strategy", Remedy: "Set `strategy: auto`"}
	case len(r.leaves) == 1 && l.strategy != policy.StrategyFinal && l.log == nil:
		return &forms.Obstacle{Cause: "the table needs no deduplication"}
	case l.barrier:
		return &forms.Obstacle{Cause: "no filter may run before FINAL, because of a virtual column, a vector index or a setting that this user cannot change"}
	case l.carried:
		return &forms.Obstacle{Cause: "the statement copies deleted rows"}
	}
	return nil
}

// checkFollowed is nil if the rows of a reference can be followed through the statement.
func (s *scope) checkFollowed(r *reference) *forms.Obstacle {
	switch kind := s.statement.Kind; {
	case r.table.Partial():
		return &forms.Obstacle{Cause: "this user may read only some of the table's columns", Remedy: "Grant SELECT on the whole table"}
	case r.looped || !r.isStored():
		return &forms.Obstacle{Cause: "the table is read through another table or a table function", Remedy: "Read the MergeTree table itself"}
	case kind == sqltext.Mutation || kind == sqltext.Definition:
		return &forms.Obstacle{Cause: "the statement is a mutation or a definition, which the server runs later"}
	case s.MayUseOldAnalyzer():
		return &forms.Obstacle{Cause: "the old analyzer may run the statement", Remedy: "Set enable_analyzer = 1"}
	}
	return nil
}

// isStored reports whether the source names a MergeTree table itself.
func (r *reference) isStored() bool {
	return r.source.Kind == syntax.Table && len(r.leaves) == 1 && r.leaves[0].table == r.table && r.table.Traits().MergeTree
}

// outerKeyConditions returns the conditions on a table's key that stand outside its SELECT. A form's candidates have them already.
func (s *scope) outerKeyConditions(r *reference) []fragment {
	if r.view != nil || r.leaves[0].candidates != nil || s.checkFollowed(r) != nil {
		return nil
	}
	return forms.KeyConditions(s.formsRead(r))
}

func (s *scope) formsRead(r *reference) forms.Read {
	l := r.leaves[0]
	read := forms.Read{
		Host: formsHost{s, &choice{document: s.document, r: r, l: l}}, Document: s.formsDocument(), Source: r.source, Table: r.formsTable(),
		Alias: s.rows, KeysStay: l.rule.KeysStayInPartition || l.rule.Partitions == policy.PartitionsApart, Summed: summedColumns(r.table),
		HidesKeys: l.tombstone != nil || l.log != nil && l.hidesKeys(), SettlesTies: l.log == nil || l.log.positions,
	}
	for _, pin := range l.pins {
		read.Pins = append(read.Pins, forms.Setting(pin))
	}
	return read
}

func (d *document) formsDocument() *forms.Document {
	if d == nil {
		return nil
	}
	return &forms.Document{
		Binder: d.bound, Editor: d.Editor, Outer: d.parent.formsDocument(), Via: d.via, Unaltered: d.unaltered, CallsFunctions: len(d.called) > 0,
	}
}

func (r *reference) formsTable() *forms.Table {
	table := &forms.Table{Table: r.table, Stored: r.isStored(), RowKey: r.table.Key()}
	if !table.Stored {
		return table
	}
	if l := r.leaves[0]; l.log != nil {
		table.RowKey, table.Log = l.log.key, true
	} else if l.strategy == policy.StrategyFinal {
		rule := l.rule
		if slices.Contains(l.pins, withinPartitions) {
			rule.Partitions = policy.PartitionsApart
		}
		table.RowKey = l.table.RowKey(rule)
	}
	return table
}

// withPins adds settings to those of a method, in place of any of the same name.
func withPins(pins []Override, added []forms.Setting) []Override {
	pins = slices.Clone(pins)
	for _, setting := range added {
		pins = append(slices.DeleteFunc(pins, func(pin Override) bool { return pin.Name == setting.Name }), Override(setting))
	}
	return pins
}

// formsHost is a [forms.Host] for one reference.
type formsHost struct {
	s *scope
	c *choice
}

func (h formsHost) Setting(name string) (string, bool) {
	setting := h.s.Setting(name)
	return setting.Value, !setting.Unknown
}

func (h formsHost) MayLack(setting forms.Setting) bool { return h.s.MayLack(Override(setting)) }
func (h formsHost) MaySet(setting forms.Setting) bool  { return h.s.MaySet(Override(setting)) }
func (h formsHost) MayFilterOn(columns []string) bool  { return h.c.mayFilterOn(columns) }
func (h formsHost) Clause(settings []forms.Setting) fragment {
	return settingsClause(withPins(nil, settings))
}
func (h formsHost) Render(f fragment) string    { return f.Render(h.s.statement) }
func (h formsHost) Rows(query string) uint64    { return h.s.Rows(query) }
func (h formsHost) Pays(offer forms.Offer) bool { return h.s.Cheaper(offer) }

func (h formsHost) IsOff(form forms.Form) bool {
	return h.s.FormOff != nil && h.s.FormOff(h.c.l.table.Name, form)
}

func (h formsHost) TableOf(d *forms.Document, source *syntax.Source) *forms.Table {
	if source.Kind != syntax.Table {
		return nil
	}
	r := h.s.documentOf(d.Binder).resolve().identify(source)
	if r.table == nil || r.refusal != nil || r.table.Partial() {
		return nil
	}
	return r.formsTable()
}

func (h formsHost) PolicyColumns(table *forms.Table) (columns []string, known bool) {
	if h.s.Rationed(table.Name) {
		return nil, false
	}
	described, err := h.s.describe("SELECT 1 FROM " + table.Name.SQL())
	for _, filter := range described.RowFilters {
		columns = append(columns, filter.Columns...)
	}
	return columns, err == nil
}

// MayReadVirtual needs the grant that a row's position does.
func (h formsHost) MayReadVirtual() bool {
	if h.s.Rationed(h.c.l.table.Name) {
		return false
	}
	found, err := h.c.askAccess()
	return err == nil && found.positions
}

func (h formsHost) MayWrap() bool {
	return h.c.r.wrapped() || h.s.tableFilter(h.c.r) == "" && h.s.subqueryObstacle(h.c.r) == nil
}

func (h formsHost) MayReachShards() bool {
	for d := h.s.document; d != nil; d = d.parent {
		if slices.ContainsFunc(d.bound.Sources, d.mayBeSharded) {
			return true
		}
	}
	return false
}

func (d *document) mayBeSharded(source *syntax.Source) bool {
	if source.In || source.Kind == syntax.Subquery {
		return false
	}
	return source.Kind == syntax.Function && clusterFunctions.has(source.Name.Text) ||
		slices.ContainsFunc(d.resolve().identify(source).leaves, func(l *leaf) bool { return l.route.distributed || l.unseen != nil })
}

var clusterFunctions = setOf("remote remoteSecure cluster clusterAllReplicas")

func (h formsHost) SQL(reading forms.Reading) fragment {
	m, r := h.c.l.method, *h.c.r
	if reading.Stored {
		m = method{strategy: strategyFilter, keep: m.keep, barrier: true}
	}
	m.candidates, m.pins, r.extras = reading.Candidates, withPins(m.pins, reading.Pins), slices.Clone(r.extras)
	for _, name := range reading.Columns {
		if column, _ := r.table.Column(name); column.Kind != "" && column.Kind != "DEFAULT" && !slices.Contains(r.extras, name) {
			r.extras = append(r.extras, name)
		}
	}
	return h.s.subquery(&r).readLeaf(m, nil)
}
