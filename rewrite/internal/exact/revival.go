package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// A table with no key may be a log, whose reader picks each key's last row itself. If the marked
// rows were hidden from this read, a deleted key would come back with the row before its delete:
//
//	SELECT id FROM log GROUP BY id HAVING argMax(_peerdb_is_deleted, ver) = 0

// markReading finds how a statement uses the tombstone of a table that keeps every row.
type markReading struct {
	*choice
	test *tombstone.Test
	// followed remembers follow.
	followed map[bind.Column]markOrigin
}

// markOrigin says which of the test's columns a column is, unchanged, and from which source.
type markOrigin struct {
	name   string
	source *syntax.Source
	// picked says that a SELECT on the way chose among the rows.
	picked bool
}

// checkRevival refuses a read whose answer depends on the marked rows of a table with no key.
func (c *choice) checkRevival(whole *tombstone.Test) *Refusal {
	if !c.l.keepsEveryRow() || c.hidesAlready(c.r.source, whole) {
		return nil
	}
	for _, test := range whole.Parts() {
		m := markReading{choice: c, test: test, followed: map[bind.Column]markOrigin{}}
		if use := m.unsafeUse(); use != "" {
			return &Refusal{
				Reason: ReasonTombstone,
				Cause: "the statement " + use + " " + sqltext.QuoteName(test.Columns[0]) +
					", and the table has no key, so hiding its deleted rows could bring back older ones",
				Remedy: "Give its rule a `key` and a `version` if it is a log, or `deleted_when: false` to read the marked rows too",
			}
		}
	}
	return nil
}

// unsafeUse looks through the document that reads the table, and those that read that one.
func (m markReading) unsafeUse() string {
	named := false
	for d := m.document; d != nil; d = d.parent {
		b := d.bound
		named = named || slices.ContainsFunc(b.Names(b.Whole()), func(name syntax.Ident) bool {
			return slices.Contains(m.test.Columns, b.NameOf(name))
		})
		if !named || !d.spend(b.Whole().End) {
			continue
		}
		for _, s := range b.Selects {
			for e := range syntax.Walk(s.Roots()...) {
				if e.Kind != syntax.Identifier || !m.readsMark(b, e) {
					continue
				}
				if use := m.judge(b, e); use != "" {
					return use
				}
			}
		}
	}
	return ""
}

func (m markReading) readsMark(b *bind.Binder, e *syntax.Expr) bool {
	uses := b.TableUses(e)
	return slices.ContainsFunc(slices.Concat(uses.Columns, b.Uses(e).Columns), m.isMark) ||
		slices.Contains(e.Select.Sources, m.r.source) && slices.ContainsFunc(m.test.Columns, func(name string) bool { return uses.Unbound[name] })
}

// isMark goes by the table and not by the source, since a view's query is bound anew for those that read the view.
func (m markReading) isMark(c bind.Column) bool {
	if !slices.Contains(m.test.Columns, c.Name) {
		return false
	}
	table := c.Binder.TableOf(c.Source)
	return c.Source == m.r.source || table != nil && (Name{Database: table.Database, Table: table.Name}) == m.r.table.Name
}

// judge says what the statement does with the mark at a name that reads it, or "" if hiding deleted rows first is harmless.
// A column that also holds ordinary values may be counted and filtered, as long as no row is picked first.
func (m markReading) judge(b *bind.Binder, e *syntax.Expr) string {
	s, root := e.Select, e
	for ; root.Parent != nil; root = root.Parent {
		if call := root.Parent; call.Kind == syntax.Call && b.Function(call).Aggregate &&
			(m.test.Dedicated || strings.HasPrefix(b.Function(call).Base, "arg")) {
			return "aggregates"
		}
	}
	column, _ := b.Unchanged(e)
	origin := m.follow(column)
	filters := root == s.Where || root == s.Prewhere || root == s.Having ||
		slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return source.On == root })
	switch {
	case root == s.Qualify, filters && origin.picked, s.LimitBy != nil && m.test.Dedicated && slices.Contains(s.Items, e):
		return "picks rows before it looks at"
	case !filters || !m.test.Dedicated || root != s.Having && b.Resolve(e).Using:
		return ""
	case !m.test.FollowsFrom(b, func(c bind.Column) string { return m.follow(c).name }, root.Conjuncts()...):
		return "seeks the rows that are marked in"
	case b == m.bound && m.isUnfilteredTwin(s, origin.source):
		return "compares all rows with those that are not marked in"
	}
	return ""
}

// isUnfilteredTwin reports whether a SELECT filters another source of the same table, and nothing filters the leaf's:
//
//	SELECT * FROM log WHERE gone = 0 AND (id, ver) IN (SELECT id, max(ver) FROM log GROUP BY id)
func (m markReading) isUnfilteredTwin(s *syntax.Select, filtered *syntax.Source) bool {
	own := m.r.source.Select
	if filtered == nil || filtered == m.r.source || own == nil || outermost(s) != outermost(own) {
		return false
	}
	nameOf := func(c bind.Column) string {
		if origin := m.follow(c); origin.source == m.r.source {
			return origin.name
		}
		return ""
	}
	return !slices.ContainsFunc(m.bound.Selects, func(other *syntax.Select) bool {
		conditions := slices.Concat(other.Where.Conjuncts(), other.Prewhere.Conjuncts())
		for _, source := range other.Sources {
			conditions = append(conditions, source.On.Conjuncts()...)
		}
		return m.test.FollowsFrom(m.bound, nameOf, conditions...)
	})
}

func outermost(s *syntax.Select) *syntax.Select {
	for s.Parent != nil {
		s = s.Parent
	}
	return s
}

// follow traces a column through subqueries and views, and through the leaf's arm of a UNION or else the first that has the mark.
func (m markReading) follow(c bind.Column) markOrigin {
	origin, known := m.followed[c]
	if known || c.Binder == nil {
		return origin
	}
	if m.followed[c] = origin; m.isMark(c) {
		origin = markOrigin{name: c.Name, source: c.Source}
	}
	for _, output := range c.Definitions() {
		if inner, unchanged := output.Unchanged(); unchanged && (origin.name == "" || m.follow(inner).source == m.r.source) {
			origin = m.follow(inner)
			origin.picked = origin.name != "" && (origin.picked || picksRows(output.Select))
		}
	}
	m.followed[c] = origin
	return origin
}

// picksRows reports whether a row's place in a SELECT's result, or its values there, can depend on the other rows.
func picksRows(s *syntax.Select) bool {
	for e := range syntax.Walk(s.Items...) {
		if e.Modifiers != nil && e.Modifiers.Over {
			return true
		}
	}
	return s.Limit != nil || s.LimitBy != nil || s.Other
}

// leavesMarkToView reports whether the leaf is read for a view that a rule makes a log. That view hides
// deleted rows once it has found each key's last one, so it must get them.
func (c *choice) leavesMarkToView(test *tombstone.Test) bool {
	for d := c.document; d.parent != nil && c.l.keepsEveryRow(); d = d.parent {
		if d.via == nil {
			continue
		}
		if view := d.parent.catalogTable(d.via); view != nil && len(d.ruleOf(view.Name).Key) > 0 {
			return !slices.ContainsFunc(test.Columns, func(name string) bool { return !view.Declares(name) })
		}
	}
	return false
}
