package bind

import (
	"iter"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// Expand is [syntax.Walk] that also goes through the definition of each alias, once.
func (b *Binder) Expand(roots ...*syntax.Expr) iter.Seq[*syntax.Expr] {
	return func(yield func(*syntax.Expr) bool) {
		seen := map[*syntax.Expr]bool{}
		var visit func(nodes ...*syntax.Expr) bool
		visit = func(nodes ...*syntax.Expr) bool {
			for _, e := range nodes {
				if e == nil || seen[e] {
					continue
				}
				seen[e] = true
				if !yield(e) || !visit(e.Children()...) || !visit(b.mayStandFor(e)...) {
					return false
				}
			}
			return true
		}
		visit(roots...)
	}
}

// mayStandFor returns the expressions that a name may be the alias of.
func (b *Binder) mayStandFor(e *syntax.Expr) []*syntax.Expr {
	switch binding := b.Resolve(e); {
	case binding.Kind == Alias:
		return []*syntax.Expr{binding.Definition}
	case binding.Kind == Unknown && e.Kind == syntax.Identifier && e.Select != nil:
		name := b.NameOf(e.Path[0])
		return append(b.outerAliases(e.Select, name), e.Select.Aliased[name]...)
	}
	return nil
}

// Volatility judges expressions on one row, through their aliases. A subquery or a table after IN reads other data, so it drifts.
// cause is the first node that is as volatile as the whole, and nil if they are deterministic.
func (b *Binder) Volatility(exprs ...*syntax.Expr) (worst function.Volatility, cause *syntax.Expr) {
	for e := range b.Expand(exprs...) {
		level := b.volatilityOf(e)
		if kind := b.Resolve(e).Kind; e.Kind == syntax.QueryExpr || e.Source != nil && (kind == Unknown || kind == TableName) {
			level = function.Drifting
		}
		if level > worst {
			worst, cause = level, e
		}
	}
	return worst, cause
}

// Nondeterministic returns a node that can make the statement's result differ while its tables stay as they are, or nil.
// The caller judges the sources, and names the functions whose value it knows to be fixed.
func (b *Binder) Nondeterministic(fixed ...string) *syntax.Expr {
	roots := b.Exprs[:len(b.Exprs):len(b.Exprs)]
	for _, s := range b.Selects {
		roots = append(roots, s.Roots()...)
	}
	for e := range syntax.Walk(roots...) {
		if b.volatilityOf(e) != function.Deterministic && !e.IsCall(fixed...) {
			return e
		}
	}
	return nil
}

// volatilityOf judges one node, without those in it.
func (b *Binder) volatilityOf(e *syntax.Expr) function.Volatility {
	switch {
	case e.Kind == syntax.Opaque:
		return function.Random
	case e.Kind == syntax.Call:
		return b.Function(e).Volatility
	case e.Kind != syntax.Identifier || b.Resolve(e).Kind != Unknown:
	case b.passesFunction(e):
		return function.Of(b.NameOf(e.Path[0])).Volatility
	case len(e.Path) == 1 && function.Of(b.NameOf(e.Path[0])).Volatility == function.Drifting,
		function.NeedsNoBrackets(b.NameOf(e.Path[0])):
		return function.Drifting
	}
	return function.Deterministic
}

// Aggregates returns the calls that aggregate a SELECT's rows, those of window functions aside.
// certain is false if an opaque node or an unknown function may hold more.
func (b *Binder) Aggregates(s *syntax.Select) (calls []*syntax.Expr, certain bool) {
	roots := append([]*syntax.Expr{s.Having, s.Qualify}, s.Items...)
	for _, order := range s.OrderBy {
		roots = append(roots, order.Value)
	}
	if s.LimitBy != nil {
		roots = append(roots, s.LimitBy.By...)
	}
	certain = true
	for e := range b.Expand(append(roots, s.Rest...)...) {
		switch {
		case e.Kind == syntax.Opaque:
			certain = false
		case e.Kind != syntax.Call || e.Modifiers != nil && e.Modifiers.Over:
		case b.Function(e).Aggregate:
			calls = append(calls, e)
		case b.mayCapture(e):
			certain = false
		}
	}
	return calls, certain
}

// IsRowWise reports whether expressions certainly give one value for each row, and look at no other row of their SELECT.
// That rules out aggregates, window functions, arrayJoin, and whatever is opaque, random or unknown.
func (b *Binder) IsRowWise(exprs ...*syntax.Expr) bool {
	for e := range b.Expand(exprs...) {
		if e.Kind == syntax.Opaque || e.Kind == syntax.Call && (e.Modifiers != nil || !b.Function(e).Scalar) {
			return false
		}
	}
	return true
}
