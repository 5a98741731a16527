package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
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
	// fallible says that some value may make it fail.
	fallible bool
}

func (e *expression) write(text fragment) {
	e.sql, e.blank = append(e.sql, text...), append(e.blank, text...)
}

// add reports false for a part that is on another table.
func (e *expression) add(part expression) bool {
	e.sql, e.blank = append(e.sql, part.sql...), append(e.blank, part.blank...)
	e.columns, e.pads = append(e.columns, part.columns...), max(e.pads, part.pads)
	e.mutable, e.fallible = e.mutable || part.mutable, e.fallible || part.fallible
	e.of = cmp.Or(e.of, part.of)
	return part.of == nil || part.of == e.of
}

var (
	prefixWords   = setOf("NOT CASE WHEN INTERVAL")
	infixWords    = setOf("AND OR IN LIKE ILIKE BETWEEN WHEN THEN ELSE IS")
	constantWords = setOf("NULL TRUE FALSE")
	intervalUnits = setOf("SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR SECONDS MINUTES HOURS DAYS WEEKS MONTHS QUARTERS YEARS")
)

func (t *text) isOneOf(i int, list words) bool {
	return t.At(i).Kind == sqltext.Word && list.has(t.word(i))
}

func (t *text) isOperator(i int) bool {
	return t.isOneOf(i, prefixWords) || t.isOneOf(i, infixWords) || t.isOneOf(i, constantWords) || t.Is(i, "END")
}

// tracer follows names through aliases, subqueries, CTEs and views. It gives
// up on whatever it does not understand, and on an expression over two tables.
type tracer struct {
	*site
	// aggregate, if set, judges each call of a function that looks at more than a row.
	aggregate func(t *tracer, lv *level, name int) bool
	// alias is the one being spelt out.
	alias string
}

func (s *site) trace(lv *level, span syntax.Span) (expression, bool) {
	return (&tracer{site: s}).span(lv, span)
}

func (t *tracer) span(lv *level, span syntax.Span) (e expression, ok bool) {
	if span.Empty() || !t.step(1) {
		return e, false
	}
	due := true // an operand
	for i := span.First; i < span.End; {
		signed := lv.Is(i-1, "-") && lv.At(i).Kind == sqltext.Number // -1::Int8 casts its text, and "- 1" is no number
		if i > span.First && !signed {
			e.write(raw(" "))
		}
		prefix := lv.isOneOf(i, prefixWords) && lv.owner(lv.word(i)) == nil || lv.IsAny(i, "-", "+")
		if due && prefix || !due && !lv.Is(i, "[") {
			if i, due, ok = lv.operator(&e, i, due); !ok {
				return e, false
			}
			continue
		}
		operand, next, ok := t.operand(lv, i)
		if ok && i == span.First && next == span.End {
			return operand, true
		}
		if !ok || !e.add(operand) {
			return e, false
		}
		i, due = next, false
	}
	e.fallible = e.fallible || e.mayOverflow(lv, span)
	return e, !due
}

// mayOverflow is true of a product with a Decimal, which is an error when it does not fit.
func (e *expression) mayOverflow(lv *level, span syntax.Span) bool {
	isDecimal := func(name string) bool { return strings.Contains(e.of.table.TypeOf(name), "Decimal") }
	for i := span.First; i < span.End; i = lv.After(i) {
		if lv.Is(i, "*") {
			return slices.ContainsFunc(e.columns, isDecimal)
		}
	}
	return false
}

// operator copies the operator at token i. It returns the next token, and whether that must be an operand.
func (lv *level) operator(e *expression, i int, prefix bool) (next int, due, ok bool) {
	next, due = i+1, true
	switch {
	case prefix:
	case lv.Is(i, "NOT"): // IN, LIKE or BETWEEN follows
		due = false
	case lv.Is(i, "END"), lv.isOneOf(i, intervalUnits):
		due = false
	case lv.Is(i, "::"):
		if next, due = i+2, false; lv.Is(next, "(") {
			next = lv.After(next)
		}
		e.fallible = e.fallible || !isLiteral(lv.At(i-1))
	case lv.Is(i, "IN"):
		if first := lv.unbracketed(syntax.Span{First: next, End: lv.After(next)}).First; lv.IsName(first) && !lv.Is(first+1, "(") {
			return next, due, false // it may name a table
		}
	case lv.IsAny(i, "LIKE", "ILIKE"): // a pattern that is no constant can be invalid
		e.fallible = e.fallible || lv.At(next).Kind != sqltext.String && !lv.IsParam(next) || lv.Is(lv.After(next), "||")
	case lv.IsAny(i, "/", "%"): // by zero
		e.fallible = e.fallible || lv.At(next).Kind != sqltext.Number
	case !lv.isOneOf(i, infixWords) && !lv.IsAny(i, "=", "==", "!=", "<>", "<", ">", "<=", ">=", "+", "-", "*", "||"):
		return next, due, false
	}
	e.write(lv.Original(syntax.Span{First: i, End: next}))
	return next, due, true
}

// operand reads the operand that begins at token i, and returns the token after it.
func (t *tracer) operand(lv *level, i int) (e expression, next int, ok bool) {
	next = lv.After(i)
	switch {
	case lv.IsParam(i):
		ok = !lv.IsNameParam(i) && lv.parent == nil
	case isLiteral(lv.At(i)), lv.isOneOf(i, constantWords):
		ok = true
	case lv.IsAny(i, "DATE", "TIMESTAMP") && lv.At(next).Kind == sqltext.String:
		next, ok = next+1, true
	case lv.IsAny(i, "(", "["):
		e, parts, ok := t.list(lv, i)
		if len(parts) == 1 && lv.Is(i, "(") {
			e.plain, e.calendar = parts[0].plain, parts[0].calendar
		}
		return e, next, ok
	case lv.IsName(i) && lv.Is(next, "("):
		e, ok = t.call(lv, i)
		return e, lv.After(next), ok
	case lv.IsName(i):
		e, ok = t.name(lv, i, lv.pathEnd(i))
		return e, lv.pathEnd(i) + 1, ok
	}
	e.write(lv.Original(syntax.Span{First: i, End: next}))
	return e, next, ok
}

// list reads the brackets that open at token i.
func (t *tracer) list(lv *level, i int) (e expression, parts []expression, ok bool) {
	if lv.IsSubquery(i) || lv.Inside(i).End >= len(lv.tokens) {
		return e, nil, false
	}
	e.write(raw(lv.word(i)))
	for n, span := range lv.Split(lv.Inside(i), ",") {
		var target fragment
		if cast := lv.Split(span, "AS"); lv.Is(i-1, "CAST") && len(cast) == 2 && !cast[0].Empty() {
			span, target = cast[0], lv.Following(cast[0], span)
		}
		if n > 0 {
			e.write(raw(", "))
		}
		part, ok := t.span(lv, span)
		if !ok || !e.add(part) {
			return e, nil, false
		}
		e.write(target)
		parts = append(parts, part)
	}
	e.write(raw(lv.word(lv.After(i) - 1)))
	return e, parts, true
}

func (t *tracer) call(lv *level, i int) (e expression, ok bool) {
	name := lv.word(i)
	if !lv.isRowFunction(name) {
		return e, t.aggregate != nil && t.aggregate(t, lv, i)
	}
	brackets, args, ok := t.list(lv, i+1)
	e.write(lv.Original(token(i)))
	if e.add(brackets); !ok || e.of == nil {
		return e, ok
	}
	onTimes := !slices.ContainsFunc(args, func(arg expression) bool { return arg.of != nil && !arg.calendar })
	e.calendar = onTimes && (calendarFunctions.has(name) || lv.castsToDate(i, e))
	e.fallible = e.fallible || !e.calendar && !totalFunctions.has(name)
	if len(args) == 1 && args[0].plain && !lv.Is(i, "CAST") && e.mutable { // toYYYYMM(at) under ORDER BY toDate(at)
		e.mutable = e.of.key.Determines(name+"("+sqltext.QuoteName(e.columns[0])+")", e.of.table.TypeOf) != keys.Always
	}
	return e, true
}

// castsToDate is true of CAST(at AS date), which fails only on a NULL.
func (lv *level) castsToDate(i int, e expression) bool {
	end := lv.Inside(i + 1).End
	return lv.Is(i, "CAST") && lv.Is(end-2, "AS") && lv.Is(end-1, "date") && e.pads == 0 &&
		!slices.ContainsFunc(e.columns, func(name string) bool { return isNullable(e.of.table.TypeOf(name)) })
}

// name reads the dotted name from token first to token last.
func (t *tracer) name(lv *level, first, last int) (e expression, ok bool) {
	head, name := lv.word(first), lv.word(last)
	_, aliased := lv.Aliases[head]
	switch {
	case aliased && first == last && t.alias != head:
		return t.spellOut(lv, head)
	case aliased && first != last, lv.definedElsewhere(head), lv.isJoinedBy(name):
		return e, false
	case first == last:
		return t.column(lv.owner(name), name)
	}
	return t.column(lv.qualifiedInput(first, last), name)
}

// spellOut traces what an alias stands for. Within that, its own name means the column.
func (t *tracer) spellOut(lv *level, alias string) (e expression, ok bool) {
	items := slices.DeleteFunc(append(lv.results(), lv.items(lv.DefinitionSpans...)...), func(it item) bool { return it.alias != alias })
	if len(items) != 1 {
		return e, false
	}
	inner := *t
	inner.alias = alias
	return inner.value(lv, items[0].value)
}

// value traces an item, and puts it in brackets.
func (t *tracer) value(lv *level, span syntax.Span) (expression, bool) {
	e, ok := t.span(lv, span)
	if !e.plain {
		e.sql, e.blank = compose("(%s)", e.sql), compose("(%s)", e.blank)
	}
	// The server reads the clock anew for a call that has an alias.
	call := lv.unbracketed(span)
	return e, ok && (!clocks.has(lv.word(call.First)) || lv.After(call.First+1) < call.End)
}

// definedElsewhere reports whether another SELECT's WITH may take the place of a column.
func (lv *level) definedElsewhere(name string) bool {
	for d := lv.document; d != nil; d = d.parent {
		for _, sel := range d.selects {
			if at, aliased := sel.Aliases[name]; aliased && sel != lv.Select && sel.WithSpan.Has(at) {
				return true
			}
		}
	}
	return false
}

// isJoinedBy is true of a column in USING that has another type on another side, and so takes a third.
func (lv *level) isJoinedBy(name string) bool {
	using := slices.ContainsFunc(lv.Sources, func(source *syntax.Source) bool { return lv.mentionsOf(source.UsingSpan)[name] })
	var types []string
	for _, in := range lv.inputs {
		if found, known := in.has(name); using && (found || !known) {
			if in.table == nil {
				return true
			}
			types = append(types, in.table.TypeOf(name))
		}
	}
	return len(slices.Compact(types)) > 1
}

// column traces a column of an input, which may be nil.
func (t *tracer) column(in *input, name string) (e expression, ok bool) {
	switch {
	case in == nil || !t.step(1):
	case in.stored:
		e, ok = t.storedColumn(in, name)
	case in.inner != nil && in.inner.passesRows():
		if it, found, _ := in.inner.result(name); found && it.value.Empty() {
			e, ok = t.column(in.inner.inputs[0], name)
		} else if found {
			e, ok = (&tracer{site: t.site, alias: it.alias}).value(in.inner, it.value)
		}
	}
	if ok && in.padded { // its default is that of the input's column, and not a function of the table's
		e.pads++
		ok = e.plain && t.blankOf(e.of.table.TypeOf(e.columns[0])) != nil
	}
	return e, ok
}

func (t *tracer) storedColumn(in *input, name string) (expression, bool) {
	column, found := in.table.Column(name)
	kind := innerType(column.Type)
	return expression{
		sql: t.site.column(name), blank: t.blankOf(column.Type), of: in, columns: []string{name}, plain: true,
		calendar: hasPrefix(kind, "Date", "Int", "UInt"), mutable: !in.key.Has(keys.Column(name)),
	}, found && column.Kind != "ALIAS" && column.Kind != "EPHEMERAL"
}

// blankOf is what a LEFT JOIN gives for a column where it has no row, or nil if that is not certain.
func (s *site) blankOf(columnType string) fragment {
	const useNulls = "join_use_nulls"
	kind := innerType(columnType)
	value := compose("defaultValueOfTypeName(%s)", raw(sqltext.QuoteString(columnType)))
	switch {
	case strings.HasPrefix(kind, "Date32"), !hasPrefix(kind, "Int", "UInt", "Float", "Decimal", "String", "UUID", "Date", "Bool"):
	case !s.mayHave(useNulls):
		return value
	case !s.mayLack(Override{useNulls, "1"}):
		return compose("nullIf(%s, %s)", value, value)
	}
	return nil
}
