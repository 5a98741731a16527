// Package tombstone gives the SQL that tells a table's live rows from its deleted ones,
// by a rule's `deleted` or `deleted_when` and by the marks of known tools.
package tombstone

import (
	"fmt"
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// Test tells the live rows of one table. It is immutable.
type Test struct {
	// Columns are those that it reads.
	Columns []string
	// Tool is the known tool whose mark is among them, or "".
	Tool string
	// Dedicated says that its columns do nothing but mark deleted rows, unlike the column in `status = 'deleted'`.
	Dedicated bool

	alive   *bind.Row
	deleted condition
	// isText tells the columns whose values differ if their literals do.
	isText func(column string) bool
	// parts are set if it joins a rule's test and a tool's.
	parts []*Test
}

// Error says why a rule's tombstone does not fit a table.
type Error struct{ Cause, Remedy string }

func (e *Error) Error() string { return e.Cause + ". " + e.Remedy }

// Of returns a table's effective tombstone: its rule's, a known tool's mark, both, or nil. A rule that reads the
// tool's column replaces the mark, and `deleted_when: false` cancels it. An error is an *Error.
func Of(rule policy.Read, table *schema.Table) (*Test, error) {
	ruled, decided := Ruled(rule, table)
	if decided && ruled == (policy.Tombstone{}) {
		return nil, nil
	}
	mark, marked := tool.MarkOf(table)
	// A view follows the tables beneath it, unless a key makes it a log.
	marked = marked && (!table.IsView() || len(rule.Key) > 0)
	if !decided && !marked {
		return nil, nil
	}
	if !decided {
		ruled = mark.Tombstone
	}
	test, err := For(ruled, table)
	switch {
	case err != nil || !marked:
		return test, err
	case slices.Contains(test.Columns, mark.Column):
		test.Tool, test.Dedicated = mark.Tool, len(test.Columns) == 1
		return test, nil
	}
	known, err := Of(policy.Read{Key: rule.Key}, table)
	if err != nil {
		return nil, err
	}
	return &Test{
		Columns: slices.Concat(test.Columns, known.Columns), Tool: mark.Tool, Dedicated: test.Dedicated,
		alive:   table.Row(test.Alive(sqltext.QuoteName) + " AND " + known.Alive(sqltext.QuoteName)),
		deleted: condition{anyOf: []condition{test.deleted, known.deleted}}, isText: test.isText, parts: []*Test{test, known},
	}, nil
}

// Ruled returns the tombstone that the policy gives a table. decided is also true where a rule says that it has none.
func Ruled(rule policy.Read, table *schema.Table) (ruled policy.Tombstone, decided bool) {
	ruled = rule.Tombstone(func(t policy.Tombstone) bool { return Fits(t, table) })
	optsOut := slices.ContainsFunc(rule.Tombstones, func(choice policy.TombstoneChoice) bool { return !choice.Optional })
	return ruled, ruled != policy.Tombstone{} || optsOut
}

// Fits reports whether a table has a tombstone's columns.
func Fits(t policy.Tombstone, table *schema.Table) bool { return len(Missing(t, table)) == 0 }

// Missing returns the names that a tombstone reads and a table lacks.
func Missing(t policy.Tombstone, table *schema.Table) []string {
	switch {
	case t.Column == "":
		return table.Row(t.Condition).Missing
	case table.Declares(t.Column):
		return nil
	}
	return []string{t.Column}
}

// For returns the test of one tombstone, which must not be the zero value. An error is an *Error.
func For(t policy.Tombstone, table *schema.Table) (*Test, error) {
	if missing := Missing(t, table); len(missing) > 0 {
		return nil, &Error{"it has no column " + sqltext.QuoteName(missing[0]) + ", which the rule's tombstone reads", "Correct the rule"}
	}
	if t.Column != "" {
		return flag(t.Column, table.Type(t.Column))
	}
	return when(t.Condition, table)
}

// flag is the test of a column that is zero or NULL in a live row.
func flag(name string, kind datatype.Type) (*Test, error) {
	const withZero = datatype.Number | datatype.Bool | datatype.Calendar | datatype.TimeOfDay
	if !kind.Is(withZero) && (!kind.Is(datatype.Enum) || !slices.Contains(kind.Numbers, 0)) {
		return nil, &Error{
			Cause:  "the type of the rule's `deleted` column has no zero",
			Remedy: fmt.Sprintf(`Say which value marks a deleted row, as in deleted_when: "%s = 'true'"`, name),
		}
	}
	alive := sqltext.QuoteName(name) + " = 0"
	if kind.Is(datatype.Day) {
		alive = "toInt32(" + sqltext.QuoteName(name) + ") = 0"
	}
	if kind.Nullable {
		alive = "ifNull(" + alive + ", 1)"
	}
	if kind.Is(datatype.Bool) {
		return ofColumn(name, alive, membership{values: []string{"1"}}), nil
	}
	return ofColumn(name, alive, membership{values: []string{"0", null}, negated: true}), nil
}

// Flag is the test of a ReplacingMergeTree's own is_deleted column.
func Flag(name string) *Test {
	return ofColumn(name, sqltext.QuoteName(name)+" = 0", membership{values: []string{"1"}})
}

// Sign is the test that leaves out a collapsing table's cancel rows.
func Sign(name string) *Test {
	return ofColumn(name, sqltext.QuoteName(name)+" = 1", membership{values: []string{"-1"}})
}

func ofColumn(name, alive string, deleted membership) *Test {
	table := &bind.Table{Columns: []bind.TableColumn{{Name: name}}}
	b := bind.OnRow(alive, table)
	deleted.subject = sqltext.QuoteName(name)
	return &Test{
		Columns: []string{name}, Dedicated: true, alive: bind.ParseRow(alive, table), isText: func(string) bool { return false },
		deleted: condition{opposite: b.Canonical(b.Exprs[0], bind.ByName), membership: deleted},
	}
}

// when is the test of a condition. A row for which it is NULL is alive.
func when(sql string, table *schema.Table) (*Test, error) {
	b := table.Bind(sql)
	for e := range syntax.Walk(b.Exprs...) {
		if e.Kind == syntax.Opaque || e.Kind == syntax.QueryExpr ||
			e.Kind == syntax.Call && (!b.Function(e).Scalar || b.Function(e).Volatility != function.Deterministic) {
			return nil, &Error{
				Cause:  "the rule's deleted_when uses " + b.Spelling(e.Span) + ", which is not known to give one value for one row",
				Remedy: "Use only the row's columns, constants and built-in deterministic functions",
			}
		}
	}
	if len(b.Exprs) != 1 {
		return nil, &Error{"the rule's deleted_when is not one expression", "Correct the rule"}
	}
	t := &Test{alive: table.Row("NOT ifNull(" + sql + ", 0)")}
	t.Columns, t.isText = t.alive.Columns, func(name string) bool { return table.Type(name).Is(datatype.Text | datatype.Enum) }
	t.deleted = reader{b, func(c bind.Column) string { return c.Name }, t.isText}.read(b.Exprs[0])
	return t, nil
}

// Alive writes a condition that is true of a live row, with the given SQL for each column.
func (t *Test) Alive(column func(name string) string) string { return t.alive.With(column) }

// Parts returns a rule's test and a tool's mark on their own, where a table has both, and otherwise the test itself.
func (t *Test) Parts() []*Test {
	if t.parts == nil {
		return []*Test{t}
	}
	return t.parts
}
