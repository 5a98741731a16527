package forms

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// expression is one of the statement's, written over the stored row of one table.
type expression struct {
	sql fragment
	// blank is its value where a LEFT JOIN found no row.
	blank fragment
	// of is the table, and nil for a constant.
	of      *input
	columns []string
	// level is set for a condition, to the SELECT that has it.
	level *level
	// pads counts the LEFT JOINs that may give the columns their defaults.
	pads int
	// plain says that it is one column, and calendar that it is a column or a time that any calendar function takes.
	plain, calendar bool
	// mutable says that it may differ between the rows of one key.
	mutable bool
	// misleads says that its values may lie outside what an index makes of a column's least and greatest one.
	misleads bool
	// fallible names a function of it that some value may make fail.
	fallible string
}

func (e expression) kind() datatype.Type { return e.of.table.Type(e.columns[0]) }

func isMutable(e expression) bool { return e.mutable }
func isOnKey(e expression) bool   { return !e.mutable }

// allOf writes each expression in brackets.
func allOf(exprs []expression) (all []fragment) {
	for _, e := range exprs {
		all = append(all, compose("(%s)", e.sql))
	}
	return all
}

func where(conditions []expression) fragment { return clause("WHERE", allOf(conditions), " AND ") }

// tracer follows names through aliases, subqueries, CTEs and views. Where it gives up, it says what the expression does.
type tracer struct {
	*site
	// aggregate, if set, judges each call of an aggregate.
	aggregate func(*level, *syntax.Expr) bool
}

func (s *site) trace(lv *level, e *syntax.Expr) (expression, string) {
	return tracer{site: s}.trace(lv, e)
}

// traceTotal also gives up on what can fail.
func (s *site) traceTotal(lv *level, node *syntax.Expr) (expression, string) {
	e, trouble := s.trace(lv, node)
	if trouble == "" && e.fallible != "" {
		trouble = "calls " + e.fallible + ", which could fail on a superseded row"
	}
	return e, trouble
}

func (t tracer) trace(lv *level, node *syntax.Expr) (e expression, trouble string) {
	switch {
	case !t.step(1):
		return e, "is too large"
	case node.Kind == syntax.Identifier:
		return t.name(lv, node)
	case node.Kind == syntax.Call:
		return t.call(lv, node)
	case node.Kind == syntax.QueryExpr:
		return e, "has a subquery"
	case node.Kind == syntax.Parameter && lv.Outer != nil:
		return e, "uses a view's parameter"
	case node.Kind == syntax.Constant && node.Name == "null": // the index of a LowCardinality key fails on WHERE k < NULL
		return e, "has a NULL"
	case node.Kind == syntax.Lambda, node.Kind == syntax.Asterisk, node.Kind == syntax.Opaque:
		return e, "has a lambda, a * or syntax that the proxy does not know"
	}
	text := lv.Editor.Original(node.Span)
	return expression{sql: text, blank: text}, ""
}

func (t tracer) call(lv *level, call *syntax.Expr) (e expression, trouble string) {
	switch f := lv.Function(call); {
	case f.Aggregate && t.aggregate != nil && t.aggregate(lv, call):
		return e, ""
	case f.Aggregate:
		return e, "calls " + call.Name + ", which a superseded row could change"
	case !f.Scalar || call.Modifiers != nil || f.Volatility != function.Deterministic && !f.Clock:
		return e, "calls " + call.Name + ", which may give another value in each pass"
	}
	var args []expression
	var values, blanks []splice.Substitution
	for _, node := range call.Args {
		arg, trouble := t.trace(lv, node)
		switch {
		case trouble != "":
			return e, trouble
		case node.Alias != "" || node.Source != nil:
			return e, "defines an alias, or has a name after IN"
		case arg.of != nil && e.of != nil && arg.of != e.of:
			return e, "compares two tables"
		}
		e.of, e.columns, e.pads = cmp.Or(e.of, arg.of), append(e.columns, arg.columns...), max(e.pads, arg.pads)
		e.mutable, e.misleads, e.fallible = e.mutable || arg.mutable, e.misleads || arg.misleads, cmp.Or(e.fallible, arg.fallible)
		args = append(args, arg)
		values = append(values, splice.Substitution{Span: node.Span, With: arg.sql})
		blanks = append(blanks, splice.Substitution{Span: node.Span, With: arg.blank})
	}
	e.sql, e.blank = lv.Editor.Copy(call.Span, values...), lv.Editor.Copy(call.Span, blanks...)
	if e.of != nil {
		e.judge(lv, call, args)
	}
	return e, ""
}

// judge completes what is known of a call on a table's columns.
func (e *expression) judge(lv *level, call *syntax.Expr, args []expression) {
	toDate := strings.EqualFold(call.Name, "CAST") && len(args) == 2 && call.Args[1].Kind == syntax.Bareword &&
		strings.EqualFold(lv.Literal(call.Args[1]), "date") && e.pads == 0 && // which fails only on a NULL
		!slices.ContainsFunc(e.columns, func(name string) bool { return e.of.table.Type(name).Nullable })
	e.calendar = (toDate || calendarFunctions.has(call)) &&
		!slices.ContainsFunc(args, func(arg expression) bool { return arg.of != nil && !arg.calendar })
	if !e.calendar && !neverFails(call, *e, args) {
		e.fallible = cmp.Or(e.fallible, call.Name)
	}
	e.misleads = e.misleads || !tests.has(call) && !searches.has(call) && (!args[0].plain || !keepsOrder(call, toDate, args[0].kind()))
	if len(args) == 1 && args[0].plain && !call.Operator && e.mutable { // toYYYYMM(at) under ORDER BY toDate(at)
		e.mutable = !e.of.table.Determines(e.of.key, call.Name+"("+sqltext.QuoteName(e.columns[0])+")")
	}
}

func (t tracer) name(lv *level, node *syntax.Expr) (e expression, trouble string) {
	switch binding := lv.Resolve(node); {
	case binding.Kind == bind.Alias:
		return t.value(lv, binding.Definition)
	case binding.Kind == bind.SourceColumn && binding.Subcolumn == "" && (!binding.Using || lv.joinsOneType(binding.Column.Name)):
		return t.column(lv.inputFor(binding.Column.Source), binding.Column.Name)
	}
	return e, "uses " + strings.Join(lv.PathOf(node), ".") + ", which is not certainly a whole column of one table"
}

// joinsOneType is false of a column in USING that may have another type on another side, and so take a third.
func (lv *level) joinsOneType(name string) bool {
	var types []string
	for _, in := range lv.inputs {
		if found, certain := lv.Has(in.source, name); found || !certain {
			if in.table == nil {
				return false
			}
			types = append(types, in.table.TypeOf(name))
		}
	}
	return len(slices.Compact(types)) == 1
}

// value traces what an alias or a subquery's column stands for, and puts it in brackets.
func (t tracer) value(lv *level, node *syntax.Expr) (expression, string) {
	if node.Kind == syntax.Call && lv.Function(node).Clock {
		return expression{}, "gives " + node.Name + "() an alias, for which the server reads the clock anew"
	}
	e, trouble := t.trace(lv, node)
	if !e.plain {
		e.sql, e.blank = compose("(%s)", e.sql), compose("(%s)", e.blank)
	}
	return e, trouble
}

// column traces a column of an input, which may be nil.
func (t tracer) column(in *input, name string) (e expression, trouble string) {
	trouble = "uses " + name + ", which cannot be followed to a stored column"
	switch {
	case in == nil || !t.step(1):
	case in.stored:
		if column, found := in.table.Column(name); found && column.Kind != "ALIAS" && column.Kind != "EPHEMERAL" {
			e, trouble = t.storedColumn(in, name), ""
		}
	case in.inner.passesRows():
		switch output, found, certain := in.inner.Outputs(in.inner.Select).Lookup(name); {
		case !found || !certain || output.Altered:
		case output.Expr != nil:
			e, trouble = tracer{site: t.site}.value(in.inner, output.Expr)
		default:
			e, trouble = t.column(in.inner.inputFor(output.Column.Source), output.Column.Name)
		}
	}
	// The default is that of the input's column, and not a function of the table's.
	if trouble == "" && in.padded {
		if e.pads++; !e.plain || e.blank == nil {
			trouble = "uses " + name + ", whose value is not certain where the LEFT JOIN finds no row"
		}
	}
	return e, trouble
}

func (s *site) storedColumn(in *input, name string) expression {
	kind := in.table.Type(name)
	return expression{
		sql: s.column(name), blank: s.blankOf(kind), of: in, columns: []string{name}, plain: true, misleads: kind.Contains(datatype.Float),
		calendar: kind.Is(datatype.Calendar|datatype.Integer) && !kind.Simple(), mutable: !in.key.Has(keys.Column(name)),
	}
}

// blankOf is what a LEFT JOIN gives for a column where it has no row, or nil if that is not certain.
func (s *site) blankOf(kind datatype.Type) fragment {
	const useNulls = "join_use_nulls"
	const certain = datatype.Number | datatype.String | datatype.UUID | datatype.Date | datatype.Instant | datatype.Bool
	value := compose("defaultValueOfTypeName(%s)", raw(sqltext.QuoteString(kind.SQL)))
	switch {
	case !kind.Is(certain) || kind.Simple():
	case !s.mayHave(useNulls):
		return value
	case !s.MayLack(Setting{useNulls, "1"}):
		return compose("nullIf(%s, %s)", value, value)
	}
	return nil
}
