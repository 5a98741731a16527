package rewrite

import (
	"iter"
	"slices"

	"chproxy-dedup/internal/finder"
)

// An alias beats a column or a table of the same name, also in the subqueries
// and the later arms of the SELECT that gives it.

// usesAlias reports whether a span spells an alias that is more than its column's own name.
func (d *document) usesAlias(s *finder.Select, span finder.Span) bool {
	for i := span.First; i < span.End; i++ {
		if d.IsNameParam(i) || d.IsName(i) && !d.Is(i-1, ".") && d.isAlias(s, d.Value(i)) {
			return true
		}
	}
	return false
}

// isAlias is false for `status AS status` and `orders.status AS status`.
func (d *document) isAlias(from *finder.Select, name string) bool {
	for s := range from.Scopes {
		alias, found := s.Aliases[name]
		if s.ParamAlias {
			return true
		}
		if !found {
			continue
		}
		first := alias - 2
		if len(s.Sources) != 1 || !d.Is(alias-1, "AS") || !d.IsName(first) || d.Value(first) != name {
			return true
		}
		for d.Is(first-1, ".") && slices.Contains([]string{d.visibleName(s.Sources[0]), d.sourceName(s.Sources[0]).Database}, d.Value(first-2)) {
			first -= 2
		}
		if !s.List.Has(first) || first != s.List.First && !d.Is(first-1, ",") {
			return true
		}
	}
	return false
}

// aliasedExpression returns what an alias of the SELECT's list or WITH stands for.
func (d *document) aliasedExpression(s *finder.Select, name string) (finder.Span, bool) {
	alias, found := s.Aliases[name]
	if !found || !d.spend(len(s.Definitions)+s.List.End-s.List.First) {
		return finder.Span{}, false
	}
	for _, item := range slices.Concat(s.Definitions, d.Split(s.List, ",")) {
		if item.Has(alias) {
			return finder.Span{First: item.First, End: alias}, true
		}
	}
	return finder.Span{}, false
}

// definitions yields the alias and the expression of each item of WITH that reaches a SELECT.
func (d *document) definitions(from *finder.Select) iter.Seq2[string, finder.Span] {
	return func(yield func(string, finder.Span) bool) {
		for s := range from.Scopes {
			for _, item := range s.Definitions {
				if !d.spend(item.End-item.First) || !yield(d.Value(item.End-1), finder.Span{First: item.First, End: item.End - 1}) {
					return
				}
			}
		}
	}
}

// definesLambda reports whether a WITH that reaches the SELECT defines a function of this name.
func (d *document) definesLambda(s *finder.Select, name string) bool {
	for alias, expression := range d.definitions(s) {
		if alias == name && len(d.Split(d.unbracketed(finder.Span{First: expression.First, End: expression.End - 1}), "->")) > 1 {
			return true
		}
	}
	return false
}

// isExpression reports whether the name after IN is certain to be an alias or a column.
func (d *document) isExpression(source *finder.Source) bool {
	head, qualified := d.name(source.Span.First), source.Database != finder.None
	for s := range source.Select.Scopes {
		if aliased, found := d.aliasedExpression(s, head); found && !qualified && !aliased.Has(source.Span.First) {
			return true
		}
	}
	for s := source.Select; s != nil; s = s.Parent {
		for _, other := range s.Sources {
			if qualified && d.visibleName(other) == head || d.hasOperand(other, head, qualified) {
				return true
			}
		}
	}
	return d.isParameter(head)
}

// hasOperand reports whether a source has a column that a name after IN would mean, or begin with.
func (d *document) hasOperand(source *finder.Source, name string, qualified bool) bool {
	if source.Kind != finder.Table || d.mayUseOldAnalyzer() {
		return false
	}
	table := d.identify(source).table
	if table == nil {
		return false
	}
	column, found := table.column(name)
	return found && (!qualified || column.hasMembers())
}

// namesSibling reports whether a table's name is the alias of another source
// of its SELECT, which the server then reads in the table's place.
func (d *document) namesSibling(source *finder.Source, name string) bool {
	return source.Select != nil && !source.In && slices.ContainsFunc(source.Select.Sources, func(other *finder.Source) bool {
		return other != source && other.Alias != finder.None && d.name(other.Alias) == name
	})
}

// aliasedAnywhere reports whether the name may be an alias, or a column that a subquery returns.
func (d *document) aliasedAnywhere(name string) bool {
	return slices.ContainsFunc(d.Selects, func(s *finder.Select) bool {
		_, aliased := s.Aliases[name]
		return aliased
	})
}

// aliasesName reports whether the SELECT gives this alias to a lone name. The
// server takes that for a table's alias too, and allows no subquery the same.
func (d *document) aliasesName(s *finder.Select, name string) bool {
	alias, found := s.Aliases[name]
	if d.Is(alias-1, "AS") {
		alias--
	}
	return found && d.IsName(alias-1)
}
