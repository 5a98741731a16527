package bind

import (
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Same reports whether two expressions certainly have one value for each row. It reads their literals.
func (b *Binder) Same(x, y *syntax.Expr) bool {
	identity := func(c Column) string { return fmt.Sprintf("%p.%s", c.Source, sqltext.QuoteName(c.Name)) }
	canonical := b.Canonical(x, identity)
	return canonical != "" && canonical == b.Canonical(y, identity)
}

// ByName is a way to write columns for Canonical, where all are of one table.
func ByName(c Column) string { return sqltext.QuoteName(c.Name) }

// Canonical writes an expression so that equal text means an equal value, also between statements. It is no SQL.
// Aliases, quotes, brackets, letter case, the spelling of operators and the order of AND, OR and = leave no trace.
// column writes a column, or returns "" to give up. The result is "" for what is opaque, random, unbound or a subquery.
func (b *Binder) Canonical(e *syntax.Expr, column func(Column) string) string {
	// Aliases can double an expression at each step, or form a circle.
	const maxNodes = 10000
	w := canonicalWriter{Binder: b, column: column, budget: maxNodes}
	if text := w.write(e); !w.failed {
		return text
	}
	return ""
}

type canonicalWriter struct {
	*Binder
	column func(Column) string
	budget int
	failed bool
}

func (w *canonicalWriter) write(e *syntax.Expr) (text string) {
	if w.budget--; w.budget < 0 || w.failed {
		w.failed = true
		return ""
	}
	switch e = w.Unalias(e); e.Kind {
	case syntax.String, syntax.Bareword:
		text = sqltext.QuoteString(w.Literal(e))
	case syntax.Number, syntax.Parameter, syntax.LongList:
		text = w.Literal(e)
	case syntax.Constant:
		text = e.Name
	case syntax.Identifier:
		text = w.identifier(e)
	case syntax.Lambda:
		text = fmt.Sprintf("lambda(%q, %s)", w.PathOf(e), w.write(e.Args[0]))
	case syntax.Call:
		text = w.call(e)
	}
	w.failed = w.failed || text == ""
	return text
}

func (w *canonicalWriter) identifier(e *syntax.Expr) string {
	switch binding := w.Resolve(e); binding.Kind {
	case LambdaParameter:
		return fmt.Sprintf("%q", w.PathOf(e))
	case SourceColumn:
		column := w.column(binding.Column)
		if column != "" && binding.Subcolumn != "" {
			return "getSubcolumn(" + column + ", " + sqltext.QuoteString(binding.Subcolumn) + ")"
		}
		return column
	}
	return ""
}

func (w *canonicalWriter) call(e *syntax.Expr) string {
	called := w.Function(e)
	if called.Volatility == function.Random || e.Modifiers != nil && (e.Modifiers.Over || e.Modifiers.Filter != nil) {
		return ""
	}
	name, args := called.Name, w.arguments(e, called.Name)
	if m := e.Modifiers; m != nil {
		name += fmt.Sprint(w.list(m.Params), m.Distinct, m.RespectNulls)
	}
	if len(args) == 3 && e.Operator && strings.HasSuffix(name, "etween") {
		low, high := args[1], args[2]
		if name == "between" {
			return applied("and", applied("lessOrEquals", low, args[0]), applied("lessOrEquals", args[0], high))
		}
		return applied("or", applied("less", args[0], low), applied("less", high, args[0]))
	}
	return applied(name, args...)
}

// arguments leaves out the * of count(*), and lifts those of an AND or an OR within another.
func (w *canonicalWriter) arguments(e *syntax.Expr, name string) []string {
	var args []string
	for _, arg := range e.Args {
		switch inner := w.Unalias(arg); {
		case inner.Kind == syntax.Asterisk && isCounted(inner):
		case (name == "and" || name == "or") && inner.IsCall(name) && w.budget > 0:
			w.budget--
			args = append(args, w.arguments(inner, name)...)
		case inner.Kind == syntax.Constant && (name == "equals" || name == "notEquals") && truthValues[inner.Name] != "":
			args = append(args, truthValues[inner.Name])
		default:
			args = append(args, w.write(arg))
		}
	}
	return args
}

var truthValues = map[string]string{"true": "1", "false": "0"}

func (w *canonicalWriter) list(exprs []*syntax.Expr) []string {
	var texts []string
	for _, e := range exprs {
		texts = append(texts, w.write(e))
	}
	return texts
}

func applied(name string, args ...string) string {
	switch name {
	case "and", "or", "equals", "notEquals":
		slices.Sort(args)
	case "greater", "greaterOrEquals":
		name = "less" + strings.TrimPrefix(name, "greater")
		slices.Reverse(args)
	}
	return name + "(" + strings.Join(args, ", ") + ")"
}
