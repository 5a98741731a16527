package bind

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// OnRow binds a list of expressions over one row of a table. If the table is nil, every name is a column.
// Text that is nested too deeply to parse becomes one opaque expression.
func OnRow(sql string, table *Table) *Binder {
	text := sqltext.Scan(sql)
	if text.Depth > syntax.MaxDepth {
		text = sqltext.Scan("(")
	}
	return New(syntax.ParseExpression(text), Env{Row: table})
}

// Row is an expression over one table's row, such as a tombstone's condition or an ALIAS,
// that can be written into other SQL. It is immutable.
type Row struct {
	// Columns are those that it reads, once each. Missing are the names that the table lacks.
	Columns, Missing []string
	Volatility       function.Volatility
	uses             []Binding
	// parts are the text around the uses.
	parts []string
}

// ParseRow takes expressions without subqueries. In syntax that is opaque, it finds the columns but cannot replace them.
func ParseRow(sql string, table *Table) *Row {
	b, row := OnRow(sql, table), &Row{}
	var spans []syntax.Span
	for _, e := range InTextOrder(b.Exprs...) {
		switch binding := b.Resolve(e); {
		case binding.Kind == SourceColumn:
			binding.Column.Binder = nil
			row.uses, spans = append(row.uses, binding), append(spans, e.Span)
			row.add(binding.Column.Name)
		case e.Kind == syntax.Opaque:
			for _, name := range b.Names(e.Span) {
				if found, _ := b.Has(nil, name.Text); found {
					row.add(name.Text)
				}
			}
		case binding.Kind == Unknown && !b.passesFunction(e):
			row.Missing = append(row.Missing, strings.Join(b.PathOf(e), "."))
		}
	}
	row.parts = b.Around(b.Whole(), spans)
	row.Volatility, _ = b.Volatility(b.Exprs...)
	return row
}

// InTextOrder returns the names and the opaque nodes within expressions, from left to right.
func InTextOrder(roots ...*syntax.Expr) []*syntax.Expr {
	var found []*syntax.Expr
	for e := range syntax.Walk(roots...) {
		if e.Kind == syntax.Identifier || e.Kind == syntax.Opaque {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(x, y *syntax.Expr) int { return x.Span.First - y.Span.First })
	return slices.CompactFunc(found, func(x, y *syntax.Expr) bool { return x.Span == y.Span })
}

// Around returns the text of a span before, between and after the holes, which must lie within it, in order.
func (b *Binder) Around(span syntax.Span, holes []syntax.Span) []string {
	if span.Empty() {
		return []string{""}
	}
	parts, copied := make([]string, 0, len(holes)+1), b.At(span.First).Start
	for _, hole := range holes {
		parts, copied = append(parts, b.SQL[copied:b.At(hole.First).Start]), b.At(hole.End-1).End
	}
	return append(parts, b.SQL[copied:b.At(span.End-1).End])
}

func (r *Row) add(column string) {
	if !slices.Contains(r.Columns, column) {
		r.Columns = append(r.Columns, column)
	}
}

// TakesSubcolumn reports whether it reads a part of a column by its name.
func (r *Row) TakesSubcolumn() bool {
	return strings.Contains(r.With(func(string) string { return "" }), "getSubcolumn(")
}

// With writes the expression with other SQL for each column. A subcolumn is taken from its whole column.
func (r *Row) With(column func(name string) string) string {
	var sql strings.Builder
	for i, use := range r.uses {
		value := column(use.Column.Name)
		if use.Subcolumn != "" {
			value = "getSubcolumn(" + value + ", " + sqltext.QuoteString(use.Subcolumn) + ")"
		}
		sql.WriteString(r.parts[i] + value)
	}
	return sql.String() + r.parts[len(r.uses)]
}
