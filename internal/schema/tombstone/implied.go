package tombstone

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// FollowsFrom reports whether every row that passes all the conditions is alive. It knows the usual ways to write
// that, and says false for the rest. nameOf gives the table's column that a bound one is, or "" if it is none.
func (t *Test) FollowsFrom(b *bind.Binder, nameOf func(bind.Column) string, conditions ...*syntax.Expr) bool {
	r := reader{b, nameOf, t.isText}
	given := condition{allOf: r.list(conditions)}
	for _, e := range conditions {
		if r.calls(e, 2, "greater") && r.literal(e.Args[1]) == "0" { // as in sign > 0
			given.allOf = append(given.allOf, condition{membership: membership{quoted(r.column(e.Args[0])), []string{"0", "-1"}, true}})
		}
	}
	return contradicts(given, t.deleted)
}

// ImpliedBy is FollowsFrom for a condition in SQL, whose columns have no qualifiers.
func (t *Test) ImpliedBy(sql string) bool {
	var table bind.Table
	for _, name := range t.Columns {
		table.Columns = append(table.Columns, bind.TableColumn{Name: name})
	}
	b := bind.OnRow(sql, &table)
	return t.FollowsFrom(b, func(c bind.Column) string { return c.Name }, b.Exprs...)
}

// condition is what is known of a row for which an expression is true. Any field may be empty.
type condition struct {
	// canonical is the expression, and opposite one that is then not true. Both are from [bind.Binder.Canonical].
	canonical, opposite string
	allOf, anyOf        []condition
	membership
}

// membership says that a column has one of some values or, if it is negated, none of them.
type membership struct {
	subject string
	values  []string
	negated bool
}

const null = "null"

// contradicts reports whether no row passes both conditions.
func contradicts(given, deleted condition) bool {
	allowsGiven := func(part condition) bool { return !contradicts(part, deleted) }
	allowsDeleted := func(part condition) bool { return !contradicts(given, part) }
	switch {
	case given.opposite != "" && given.opposite == deleted.canonical, deleted.opposite != "" && deleted.opposite == given.canonical:
		return true
	case len(given.anyOf) > 0:
		return !slices.ContainsFunc(given.anyOf, allowsGiven)
	case slices.ContainsFunc(given.allOf, func(part condition) bool { return !allowsGiven(part) }):
		return true
	case len(deleted.anyOf) > 0:
		return !slices.ContainsFunc(deleted.anyOf, allowsDeleted)
	}
	return slices.ContainsFunc(deleted.allOf, func(part condition) bool { return !allowsDeleted(part) }) || given.excludes(deleted.membership)
}

// excludes is true of `_sign = 1` or `_sign != -1`, beside `_sign = -1`.
func (m membership) excludes(other membership) bool {
	switch {
	case m.subject == "" || m.subject != other.subject || m.negated && other.negated:
		return false
	case m.negated:
		return other.excludes(m)
	case other.negated:
		return !slices.ContainsFunc(m.values, func(value string) bool { return !slices.Contains(other.values, value) })
	}
	return !slices.ContainsFunc(m.values, func(x string) bool {
		// An Enum's name and its number are one value.
		return slices.ContainsFunc(other.values, func(y string) bool { return x == y || x != null && y != null && (x[0] == '\'') != (y[0] == '\'') })
	})
}

// reader makes conditions of bound expressions.
type reader struct {
	*bind.Binder
	nameOf func(bind.Column) string
	isText func(column string) bool
}

func (r reader) list(exprs []*syntax.Expr) (conditions []condition) {
	for _, e := range exprs {
		conditions = append(conditions, r.read(e))
	}
	return conditions
}

// read follows an alias only to a single comparison, since aliases can double an expression at each step.
func (r reader) read(e *syntax.Expr) condition {
	c := condition{canonical: r.canonical(e)}
	switch inner := r.Unalias(e); {
	case e.IsCall("and"):
		c.allOf = r.list(e.Args)
	case e.IsCall("or"):
		c.anyOf = r.list(e.Args)
	case r.calls(inner, 1, "not"):
		denied := r.withoutZeroDefault(inner.Args[0])
		c.opposite = r.canonical(denied)
		if c.membership = r.membership(denied); c.subject != "" && denied == r.Unalias(inner.Args[0]) {
			c.negated = !c.negated
		} else {
			c.membership = r.isZero(inner.Args[0])
		}
	default:
		c.membership = r.membership(inner)
	}
	return c
}

func (r reader) canonical(e *syntax.Expr) string {
	return r.Canonical(e, func(c bind.Column) string { return quoted(r.nameOf(c)) })
}

func quoted(name string) string {
	if name == "" {
		return ""
	}
	return sqltext.QuoteName(name)
}

func (r reader) calls(e *syntax.Expr, arguments int, names ...string) bool {
	return e.Kind == syntax.Call && len(e.Args) == arguments && slices.Contains(names, r.Function(e).Name)
}

// withoutZeroDefault returns the x of ifNull(x, 0), and any other expression as it is.
func (r reader) withoutZeroDefault(e *syntax.Expr) *syntax.Expr {
	if e = r.Unalias(e); r.calls(e, 2, "ifnull", "coalesce") && r.literal(e.Args[1]) == "0" {
		return r.Unalias(e.Args[0])
	}
	return e
}

// isZero reads `x = 0`, where x is a column or ifNull(column, 0).
func (r reader) isZero(x *syntax.Expr) membership {
	column := r.withoutZeroDefault(x)
	if column == r.Unalias(x) {
		return membership{subject: quoted(r.column(column)), values: []string{"0"}}
	}
	return membership{subject: quoted(r.column(column)), values: []string{"0", null}}
}

func (r reader) membership(e *syntax.Expr) membership {
	if r.calls(e, 1, "isnull", "isNotNull") {
		return membership{quoted(r.column(e.Args[0])), []string{null}, !r.calls(e, 1, "isnull")}
	}
	if !r.calls(e, 2, "equals", "notEquals", "in", "notIn") {
		return membership{}
	}
	subject, operands, negated := r.Unalias(e.Args[0]), e.Args[1:], strings.HasPrefix(e.Name, "not")
	if isList := r.calls(e, 2, "in", "notIn"); isList && operands[0].IsCall("tuple", "array") {
		operands = operands[0].Args
	} else if !isList && subject.IsLiteral() {
		subject, operands = r.Unalias(operands[0]), e.Args[:1]
	}
	if r.calls(subject, 1, "toString") && r.isText(r.column(subject.Args[0])) {
		subject = subject.Args[0]
	}
	m := membership{subject: quoted(r.column(subject)), negated: negated}
	for _, operand := range operands {
		value := r.literal(operand)
		if value == "" || value[0] == '\'' && !r.isText(r.column(subject)) {
			return membership{}
		}
		m.values = append(m.values, value)
	}
	if m.subject == "" && !negated && slices.Equal(m.values, []string{"0"}) {
		return r.isZero(subject)
	}
	return m
}

// column returns the table's column that an expression is, or "".
func (r reader) column(e *syntax.Expr) string {
	if column, unchanged := r.Unchanged(e); unchanged {
		return r.nameOf(column)
	}
	return ""
}

var plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]{0,6})$`)

// literal spells a constant so that other text means another value, or returns "".
func (r reader) literal(e *syntax.Expr) string {
	switch e = r.Unalias(e); {
	case e.Kind == syntax.Constant:
		return map[string]string{"true": "1", "false": "0"}[e.Name]
	case e.Kind == syntax.Number && plainInteger.MatchString(r.Literal(e)):
		return r.Literal(e)
	case e.Kind == syntax.String && !strings.Contains(r.Literal(e), "\x00"): // with which a FixedString is padded
		return sqltext.QuoteString(r.Literal(e))
	}
	return ""
}
