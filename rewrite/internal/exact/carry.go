package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// A statement that writes gets the rows that its SELECT shows. Deleted rows go along only where that
// changes nothing that the target shows, but for the rows which they are meant to replace:
//
//	INSERT INTO mart.users SELECT id, name, _peerdb_is_deleted FROM mirror.users

// carries reports whether the rows that fail a test go into the target. It refuses where a keyed
// table is given the mark and cannot be given those rows, since it would never hear of a delete.
func (c *choice) carries(test *tombstone.Test) (bool, *Refusal) {
	if kind := c.statement.Kind; kind != sqltext.Insert && kind != sqltext.CreateAs {
		return false, nil
	}
	f := flow{key: c.l.key().Columns(), marks: test.Columns, dedicated: test.Dedicated}
	arrivals := f.arrivals(c.document, c.r.source, c.r.table)
	marked := slices.IndexFunc(arrivals, arrival.hasMark)
	if marked < 0 {
		return false, nil
	}
	to := c.destination(arrivals[marked])
	if to == nil {
		return false, nil
	}
	var obstacle *Refusal
	for _, result := range arrivals {
		obstacle = cmp.Or(obstacle, c.carryObstacle(&f, test, result, to))
	}
	if obstacle == nil || c.statement.Kind == sqltext.CreateAs || !to.isKeyed() || c.hidesAlready(c.r.source, test) {
		return obstacle == nil, nil
	}
	mark := sqltext.QuoteName(test.Columns[0])
	return false, &Refusal{
		Reason: ReasonTombstone,
		Cause:  "the statement selects " + mark + ", but its deletes would never reach " + to.table.Name.String() + ", because " + obstacle.Cause,
		Remedy: obstacle.Remedy + ". If only live rows are meant, leave " + mark + " out, or filter on it",
	}
}

// carryObstacle says why deleted rows cannot take one way to the destination, or returns nil.
func (c *choice) carryObstacle(f *flow, test *tombstone.Test, result arrival, to *destination) *Refusal {
	origins := to.origins(result)
	arrives := map[string]bool{}
	for _, column := range origins {
		arrives[column] = true
	}
	switch {
	case result.interacts:
		return &Refusal{
			Cause:  "deleted rows would change what it makes of the live ones",
			Remedy: "Copy the rows without a LIMIT, and without grouping them or outer-joining them to others",
		}
	case slices.ContainsFunc(test.Columns, func(name string) bool { return !arrives[name] }):
		return &Refusal{Cause: "the mark does not arrive unchanged", Remedy: "Select it as it is"}
	case len(to.leaves) == 0 || slices.ContainsFunc(to.leaves, func(l *leaf) bool { return !c.hidesAgain(l, test, origins) }):
		return &Refusal{
			Cause:  "that table would show a deleted row as a live one",
			Remedy: "Make that table exact, and name the column that takes the mark in its rule's `deleted`",
		}
	case slices.ContainsFunc(to.leaves, func(l *leaf) bool { return !c.keepsKeysApart(l, origins) }):
		return &Refusal{
			Cause:  "a deleted row could replace the live row of another key there",
			Remedy: "Copy every column of the key, unchanged, into that table's key",
		}
	case result.mixed && !c.armsShareKeys(f, to, origins) && slices.ContainsFunc(to.leaves, func(l *leaf) bool { return !keepsArmsApart(l, origins) }):
		return &Refusal{
			Cause:  "a deleted row could replace a live one from another arm of the UNION there",
			Remedy: "Give each arm a constant of its own, in a column of that table's key",
		}
	}
	return nil
}

// armsShareKeys reports whether all arms of a UNION agree on which keys are deleted. They
// do if they read the same table, and copy its key into the same columns as origins has.
func (c *choice) armsShareKeys(f *flow, to *destination, origins map[string]string) bool {
	changesKey := func(other arrival) bool {
		theirs := to.origins(other)
		for name, origin := range origins {
			if slices.Contains(f.key, origin) && theirs[name] != origin {
				return true
			}
		}
		return false
	}
	differs := func(source *syntax.Source) bool {
		return source.Kind != syntax.Subquery &&
			(c.catalogTable(source) != c.r.table || slices.ContainsFunc(f.arrivals(c.document, source, c.r.table), changesKey))
	}
	return c.parent == nil && !slices.ContainsFunc(c.bound.Sources, differs) &&
		!slices.ContainsFunc(c.bound.Selects, func(s *syntax.Select) bool { return len(s.Sources) == 0 })
}

func keepsArmsApart(l *leaf, origins map[string]string) bool {
	return l.keepsEveryRow() || slices.ContainsFunc(l.key(), func(term keys.Term) bool { return term.IsColumn() && origins[term.Columns[0]] == armLabel })
}

// hidesAgain reports whether a leaf of the destination hides every row that fails the test.
func (c *choice) hidesAgain(l *leaf, test *tombstone.Test, origins map[string]string) bool {
	var theirs []*tombstone.Test
	if own := l.table.Roles().Deleted; own != "" {
		theirs = append(theirs, tombstone.Flag(own))
	}
	if declared, _ := tombstone.Of(l.rule, l.table); declared != nil && isExact(l.rule) {
		// The same tombstone is written in another way for a Nullable column, or for a text.
		if retyped, _ := tombstone.Of(l.rule, c.retyped(l.table, origins)); retyped != nil {
			theirs = append(theirs, retyped.Parts()...)
		}
		theirs = append(theirs, declared.Parts()...)
	}
	return slices.ContainsFunc(theirs, func(their *tombstone.Test) bool {
		return !slices.ContainsFunc(their.Columns, func(name string) bool { return origins[name] == "" }) &&
			test.ImpliedBy(their.Alive(func(name string) string { return sqltext.QuoteName(origins[name]) }))
	})
}

// retyped returns a table whose copied columns have the types that they have in the leaf.
func (c *choice) retyped(table *Table, origins map[string]string) *Table {
	listed := Table{Name: table.Name, Engine: table.Engine, EngineFull: table.EngineFull, SortingKey: table.SortingKey}
	for _, column := range table.AllColumns() {
		if origin := origins[column.Name]; origin != "" && origin != armLabel {
			column.Type = c.l.table.TypeOf(origin)
		}
		listed.Columns = append(listed.Columns, column)
	}
	return schema.New(listed)
}

// keepsKeysApart reports whether two of the leaf's rows get two keys in a leaf of the destination. A table
// without a key passes, on either side: it replaces no row, or leaves it to the destination what a row replaces.
func (c *choice) keepsKeysApart(l *leaf, origins map[string]string) bool {
	if l.keepsEveryRow() {
		return true
	}
	var theirs keys.Key
	for _, term := range l.key() {
		if term.IsColumn() {
			theirs = append(theirs, keys.Column(origins[term.Columns[0]]))
		} else if !slices.ContainsFunc(term.Columns, func(name string) bool { return origins[name] != name }) {
			theirs = append(theirs, term)
		}
	}
	return !slices.ContainsFunc(c.l.key(), func(term keys.Term) bool { return !theirs.Has(term) && !theirs.HasColumns(term.Columns) })
}
