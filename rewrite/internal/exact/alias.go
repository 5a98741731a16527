package exact

import (
	"iter"
	"slices"

	"chproxy-dedup/internal/sql/syntax"
)

// An alias beats a column or a table of the same name, also in the subqueries
// and the later arms of the SELECT that gives it.

// usesAlias reports whether a span spells an alias that is more than its column's own name.
func (n *names) usesAlias(s *syntax.Select, span syntax.Span) bool {
	for i := span.First; i < span.End; i++ {
		if n.IsNameParam(i) || n.IsName(i) && !n.Is(i-1, ".") && n.isAlias(s, n.word(i)) {
			return true
		}
	}
	return false
}

// isAlias is false for `status AS status` and `orders.status AS status`.
func (n *names) isAlias(from *syntax.Select, name string) bool {
	for s := range from.Scopes {
		alias, found := s.Aliases[name]
		if s.ParamAlias {
			return true
		}
		if !found {
			continue
		}
		first := alias - 2
		if len(s.Sources) != 1 || !n.Is(alias-1, "AS") || !n.IsName(first) || n.word(first) != name {
			return true
		}
		for n.Is(first-1, ".") &&
			slices.Contains([]string{n.visibleName(s.Sources[0]), n.sourceName(s.Sources[0]).Database}, n.word(first-2)) {
			first -= 2
		}
		if !s.ListSpan.Has(first) || first != s.ListSpan.First && !n.Is(first-1, ",") {
			return true
		}
	}
	return false
}

// aliasedExpression returns what an alias of the SELECT's list or WITH stands for.
func (n *names) aliasedExpression(s *syntax.Select, name string) (syntax.Span, bool) {
	alias, found := s.Aliases[name]
	if !found || !n.spend(len(s.DefinitionSpans)+s.ListSpan.End-s.ListSpan.First) {
		return syntax.Span{}, false
	}
	for _, item := range slices.Concat(s.DefinitionSpans, n.Split(s.ListSpan, ",")) {
		if item.Has(alias) {
			return syntax.Span{First: item.First, End: alias}, true
		}
	}
	return syntax.Span{}, false
}

// definitions yields the alias and the expression of each item of WITH that reaches a SELECT.
func (n *names) definitions(from *syntax.Select) iter.Seq2[string, syntax.Span] {
	return func(yield func(string, syntax.Span) bool) {
		for s := range from.Scopes {
			for _, item := range s.DefinitionSpans {
				if !n.spend(item.End-item.First) || !yield(n.word(item.End-1), syntax.Span{First: item.First, End: item.End - 1}) {
					return
				}
			}
		}
	}
}

// definesLambda reports whether a WITH that reaches the SELECT defines a function of this name.
func (n *names) definesLambda(s *syntax.Select, name string) bool {
	for alias, expression := range n.definitions(s) {
		if alias == name && len(n.Split(n.unbracketed(syntax.Span{First: expression.First, End: expression.End - 1}), "->")) > 1 {
			return true
		}
	}
	return false
}

// namesSibling reports whether a table's name is the alias of another source
// of its SELECT, which the server then reads in the table's place.
func (n *names) namesSibling(source *syntax.Source, name string) bool {
	return source.Select != nil && !source.In && slices.ContainsFunc(source.Select.Sources, func(other *syntax.Source) bool {
		return other != source && other.AliasToken != syntax.None && n.name(other.AliasToken) == name
	})
}

// aliasedAnywhere reports whether the name may be an alias, or a column that a subquery returns.
func (n *names) aliasedAnywhere(name string) bool {
	return slices.ContainsFunc(n.selects, func(s *syntax.Select) bool {
		_, aliased := s.Aliases[name]
		return aliased
	})
}

// aliasesName reports whether the SELECT gives this alias to a lone name. The
// server takes that for a table's alias too, and allows no subquery the same.
func (n *names) aliasesName(s *syntax.Select, name string) bool {
	alias, found := s.Aliases[name]
	if n.Is(alias-1, "AS") {
		alias--
	}
	return found && n.IsName(alias-1)
}
