package exact

import (
	"iter"
	"slices"

	"chproxy-dedup/internal/sql/syntax"
)

// An alias beats a column or a table of the same name, also in the subqueries
// and the later arms of the SELECT that gives it.

// usesAlias reports whether an expression may use an alias that is more than its column's own name.
func (n *names) usesAlias(s *syntax.Select, root *syntax.Expr) bool {
	for e := range syntax.Walk(root) {
		if slices.ContainsFunc(n.firstNames(e), func(name syntax.Ident) bool { return name.Param || n.isAlias(s, name.Text) }) {
			return true
		}
	}
	return false
}

// firstNames returns the names of one node that nothing qualifies. Of opaque syntax or a subquery it returns all.
func (n *names) firstNames(e *syntax.Expr) []syntax.Ident {
	switch {
	case e.Kind == syntax.Identifier:
		return e.Path[:1]
	case e.Kind == syntax.Call && !e.Operator:
		return []syntax.Ident{{Text: e.Name}}
	case e.Kind == syntax.Opaque, e.Kind == syntax.QueryExpr:
		return n.bound.Names(e.Span)
	}
	return nil
}

// isAlias is false for `status AS status` and `orders.status AS status`.
func (n *names) isAlias(from *syntax.Select, name string) bool {
	for s := range from.Scopes {
		if s.ParamAlias || slices.ContainsFunc(s.Aliased[name], func(e *syntax.Expr) bool { return !n.isOwnColumn(s, e, name) }) {
			return true
		}
	}
	return false
}

// isOwnColumn reports whether an item of the list is the column of that name in the SELECT's only source.
func (n *names) isOwnColumn(s *syntax.Select, e *syntax.Expr, name string) bool {
	if len(s.Sources) != 1 || e.Kind != syntax.Identifier || !s.ListSpan.Contains(e.Span) || e.Parent != nil {
		return false
	}
	last := len(e.Path) - 1
	isForeign := func(qualifier syntax.Ident) bool {
		return qualifier.Param || qualifier.Text != n.bound.VisibleName(s.Sources[0]) && qualifier.Text != n.sourceName(s.Sources[0]).Database
	}
	return !e.Path[last].Param && e.Path[last].Text == name && !slices.ContainsFunc(e.Path[:last], isForeign)
}

// definitions yields each expression of a WITH that reaches a SELECT.
func (n *names) definitions(from *syntax.Select) iter.Seq[*syntax.Expr] {
	return func(yield func(*syntax.Expr) bool) {
		for s := range from.Scopes {
			for _, item := range s.With {
				if !n.spend(item.Span.End-item.Span.First) || !yield(item) {
					return
				}
			}
		}
	}
}

// definesLambda reports whether a WITH that reaches the SELECT defines a function of this name.
func (n *names) definesLambda(s *syntax.Select, name string) bool {
	for item := range n.definitions(s) {
		if item.Alias == name && item.Kind == syntax.Lambda {
			return true
		}
	}
	return false
}

// namesSibling reports whether a table's name is the alias of another source
// of its SELECT, which the server then reads in the table's place.
func (n *names) namesSibling(source *syntax.Source, name string) bool {
	return source.Select != nil && !source.In && slices.ContainsFunc(source.Select.Sources, func(other *syntax.Source) bool {
		return other != source && !other.Alias.Absent() && n.name(other.Alias) == name
	})
}

// aliasedAnywhere reports whether the name may be an alias, or a column that a subquery returns.
func (n *names) aliasedAnywhere(name string) bool {
	return slices.ContainsFunc(n.bound.Selects, func(s *syntax.Select) bool { return s.Aliased[name] != nil })
}

// aliasesName reports whether the SELECT gives this alias to a lone name. The
// server takes that for a table's alias too, and allows no subquery the same.
func (n *names) aliasesName(s *syntax.Select, name string) bool {
	return slices.ContainsFunc(s.Aliased[name], func(e *syntax.Expr) bool { return e.Kind == syntax.Identifier })
}
