package bind

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// Uses are the columns that some expressions read.
type Uses struct {
	// Columns are certain, each once, in the order met.
	Columns []Column
	// Unbound are the names of which it cannot be told whose columns they are, with each part of a dotted one.
	Unbound map[string]bool
	// Any says that there is an opaque node, an unknown function or an open *, which may use any column.
	Any bool
}

// Certain reports whether Columns are all.
func (u Uses) Certain() bool { return !u.Any && len(u.Unbound) == 0 }

// May reports whether a column of a source may be used.
func (u Uses) May(source *syntax.Source, name string) bool {
	head, _, _ := strings.Cut(name, ".")
	return u.Any || u.Unbound[name] || u.Unbound[head] ||
		slices.ContainsFunc(u.Columns, func(c Column) bool { return c.Source == source && c.Name == name })
}

// Uses returns the sources' columns that expressions read, through aliases and within their subqueries. An expression may be nil.
func (b *Binder) Uses(exprs ...*syntax.Expr) Uses { return newCollector(false).all(b, exprs) }

// TableUses is Uses, with each column of a subquery, a CTE or a view replaced by the table columns that it is made from.
func (b *Binder) TableUses(exprs ...*syntax.Expr) Uses { return newCollector(true).all(b, exprs) }

// TableUses returns the table columns that an output is made from.
func (o Output) TableUses() Uses {
	c := newCollector(true)
	c.output(o)
	return c.Uses
}

type collector struct {
	Uses
	toTables bool
	exprs    map[*syntax.Expr]bool
	columns  map[Column]bool
}

func newCollector(toTables bool) *collector {
	return &collector{Uses{Unbound: map[string]bool{}}, toTables, map[*syntax.Expr]bool{}, map[Column]bool{}}
}

func (c *collector) all(b *Binder, exprs []*syntax.Expr) Uses {
	for _, e := range exprs {
		c.expr(b, e)
	}
	return c.Uses
}

func (c *collector) expr(b *Binder, e *syntax.Expr) {
	if e == nil || c.exprs[e] {
		return
	}
	c.exprs[e] = true
	switch e.Kind {
	case syntax.Opaque:
		c.Any = true
	case syntax.Identifier:
		c.identifier(b, e)
	case syntax.Call:
		c.Any = c.Any || b.mayCapture(e)
	case syntax.Asterisk:
		if !isCounted(e) {
			c.outputs(b.Matched(e))
		}
	case syntax.QueryExpr:
		for _, s := range e.Query.Arms {
			c.subquery(b, s)
		}
	}
	c.all(b, e.Children())
}

// subquery adds what a SELECT uses, which may be a column of those around it.
func (c *collector) subquery(b *Binder, s *syntax.Select) {
	c.all(b, s.Roots())
	for _, child := range s.Children {
		if child.Query.Expr == nil {
			c.subquery(b, child)
		}
	}
}

// mayCapture reports whether a call may be of a SQL function or a lambda, whose body can name the caller's columns.
func (b *Binder) mayCapture(call *syntax.Expr) bool {
	if call.Operator {
		return false
	}
	if b.env.IsSQLFunction != nil {
		return b.env.IsSQLFunction(call.Name) || b.aliasesOf(call.Select, call.Name, isLambda)
	}
	return b.Function(call).Volatility == function.Random
}

// isCounted is true of the * in count(*), which reads no column.
func isCounted(star *syntax.Expr) bool {
	call := star.Parent
	return call != nil && strings.EqualFold(call.Name, "count") && (call.Modifiers == nil || !call.Modifiers.Distinct)
}

func (c *collector) identifier(b *Binder, e *syntax.Expr) {
	switch binding := b.Resolve(e); binding.Kind {
	case SourceColumn:
		if c.column(binding.Column); binding.Using {
			c.unbound(b, e.Select, binding.Column.Name)
		}
	case Alias, Element:
		c.expr(b, binding.Definition)
	case Unknown:
		path := b.PathOf(e)
		c.Any = c.Any || e.Select != nil && e.Select.ParamAlias
		for n := range path {
			c.unbound(b, e.Select, path[n])
			c.unbound(b, e.Select, strings.Join(path[n:], "."))
		}
	}
}

// unbound adds all that a name may mean in a SELECT.
func (c *collector) unbound(b *Binder, s *syntax.Select, name string) {
	head, _, _ := strings.Cut(name, ".")
	c.Unbound[name], c.Unbound[head] = true, true
	c.Any = c.Any || name == "" || strings.Contains(name, "(") // a quoted name can spell an expression
	for scope := range s.Scopes {
		for _, alias := range scope.Aliased[name] {
			if c.exprs[alias] {
				continue
			}
			c.expr(b, alias)
			for _, inner := range b.Names(alias.Span) { // which the server may bind where the alias is used
				c.unbound(b, s, b.NameOf(inner))
			}
		}
	}
	for ; s != nil && c.toTables; s = correlatedWith(s) {
		for _, source := range s.Sources {
			if found, certain := b.Has(source, head); (found || !certain) && !(Column{b, source, head}).IsStored() {
				c.column(Column{b, source, head})
			}
		}
	}
}

func (c *collector) column(column Column) {
	if c.columns[column] {
		return
	}
	c.columns[column] = true
	if !c.toTables || column.IsStored() {
		c.Columns = append(c.Columns, column)
		return
	}
	definitions := column.Definitions()
	c.Any = c.Any || definitions == nil
	for _, output := range definitions {
		c.output(output)
	}
}

func (c *collector) outputs(o *Outputs) {
	c.Any = c.Any || o.Open
	for _, output := range o.List {
		c.output(output)
	}
}

func (c *collector) output(o Output) {
	if o.Expr != nil {
		c.expr(o.Binder, o.Expr)
		return
	}
	if c.column(o.Column); o.Altered {
		c.unbound(o.Binder, o.Select, o.Column.Name)
	}
}
