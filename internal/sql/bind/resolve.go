package bind

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// Kind is what a name means.
type Kind uint8

// The meanings of a name.
const (
	// Unknown may be any of the others, or nothing.
	Unknown Kind = iota
	SourceColumn
	Alias
	// Element is what ARRAY JOIN makes of the array in Definition.
	Element
	LambdaParameter
	// TableName is a table or a CTE after IN.
	TableName
)

// Binding is what one Identifier means.
type Binding struct {
	Kind   Kind
	Column Column
	// Qualifier is how many parts of the path name the source, and Subcolumn is what follows the column's name.
	Qualifier int
	Subcolumn string
	// Shared says that another source has such a column too, and that the server prefers this one.
	Shared bool
	// Using says that the column is in USING, and may there take a type that holds both sides' values.
	Using bool
	// Correlated says that the column is of a SELECT around this one.
	Correlated bool
	// Definition is the expression of an Alias or an Element.
	Definition *syntax.Expr
}

// maxSources is the most that a name is looked up in, which keeps the time linear.
const maxSources = 64

// Resolve binds an Identifier. Any other expression is Unknown.
func (b *Binder) Resolve(e *syntax.Expr) Binding {
	binding, bound := b.bindings[e]
	if !bound && e.Kind == syntax.Identifier {
		b.bindings[e] = Binding{} // which ends a circle
		binding = b.resolve(e)
		b.bindings[e] = binding
	}
	return binding
}

// PathOf returns the parts of an Identifier, or of an Asterisk's qualifier.
func (b *Binder) PathOf(e *syntax.Expr) []string {
	path := make([]string, len(e.Path))
	for n, part := range e.Path {
		path[n] = b.NameOf(part)
	}
	return path
}

// resolve tries what the server tries, in its order: lambda parameters, aliases, columns, and the SELECTs around.
func (b *Binder) resolve(e *syntax.Expr) Binding {
	path, s := b.PathOf(e), e.Select
	switch {
	case slices.Contains(path, ""):
		return Binding{}
	case isLambdaParameter(e, path[0]):
		return Binding{Kind: LambdaParameter}
	case s == nil:
		return b.resolveInRow(e, path)
	case s.ParamAlias || len(s.Sources) > maxSources:
		return Binding{}
	}
	column, absent := b.findColumn(s, path)
	if aliases := otherAliases(e, path); len(aliases) > 0 {
		return b.resolveAlias(aliases, path, absent)
	}
	outer := b.outerAliases(s, path[0])
	switch {
	case absent:
		return b.resolveOutside(e, path, outer)
	case slices.ContainsFunc(outer, isInWith): // which of the two wins depends on the release and the settings
		return Binding{}
	case column.Kind == Unknown && len(outer) == 0:
		return b.guessColumn(e, path)
	}
	return b.afterArrayJoin(e, column)
}

func isLambdaParameter(e *syntax.Expr, name string) bool {
	for ; e != nil; e = e.Parent {
		if e.Kind == syntax.Lambda && slices.ContainsFunc(e.Path, func(p syntax.Ident) bool { return p.Text == name }) {
			return true
		}
	}
	return false
}

// otherAliases returns the SELECT's aliases that a name may mean. Within its own definition, an alias does not count.
func otherAliases(e *syntax.Expr, path []string) []*syntax.Expr {
	for _, name := range []string{path[0], strings.Join(path, ".")} {
		within := false
		for outer := e; outer != nil; outer = outer.Parent {
			within = within || outer.Alias == name
		}
		if aliases := e.Select.Aliased[name]; len(aliases) > 0 && !within {
			return aliases
		}
	}
	return nil
}

func (b *Binder) resolveAlias(aliases []*syntax.Expr, path []string, noColumn bool) Binding {
	definition := aliases[0]
	replaces := definition.Parent != nil && definition.Parent.Kind == syntax.Asterisk // releases differ on whether that is an alias
	switch {
	case len(aliases) > 1, len(path) > 1, replaces, !noColumn && b.changed("prefer_column_name_to_alias"):
		return Binding{}
	case slices.Contains(definition.Select.ArrayJoins, definition):
		return Binding{Kind: Element, Definition: definition}
	}
	return Binding{Kind: Alias, Definition: definition}
}

// outerAliases returns the aliases of a name in the SELECTs whose aliases reach into this one.
func (b *Binder) outerAliases(s *syntax.Select, name string) []*syntax.Expr {
	var aliases []*syntax.Expr
	for scope := range s.Scopes {
		if scope != s {
			aliases = append(aliases, scope.Aliased[name]...)
		}
	}
	return aliases
}

func isInWith(e *syntax.Expr) bool { return e.Select.WithSpan.Contains(e.Span) }

// resolveOutside binds a name that is certainly no alias and no column of its own SELECT.
func (b *Binder) resolveOutside(e *syntax.Expr, path []string, aliases []*syntax.Expr) Binding {
	s := e.Select
	if len(aliases) > 0 {
		// The names in it could mean this SELECT's columns or that one's.
		for inner := range syntax.Walk(aliases[0]) {
			if inner.Kind == syntax.Identifier || inner.Kind == syntax.Opaque || len(aliases)+len(path) > 2 {
				return Binding{}
			}
		}
		return Binding{Kind: Alias, Definition: aliases[0]}
	}
	for ; s != nil; s = correlatedWith(s) {
		switch column, absent := b.findColumn(s, path); {
		case s == e.Select:
		case column.Kind == SourceColumn && !s.ArrayJoin:
			column.Correlated = true
			return column
		case !absent:
			return Binding{}
		}
	}
	if e.Source != nil {
		return Binding{Kind: TableName}
	}
	return Binding{}
}

// correlatedWith returns the nearest SELECT whose columns this one can use, or nil.
func correlatedWith(s *syntax.Select) *syntax.Select {
	for ; s.Parent != nil && !s.Sealed; s = s.Parent {
		if s.Query.Source == nil && s.Query.CTE == nil {
			return s.Parent
		}
	}
	return nil
}

// guessColumn binds a name to a source whose columns are not all known, where it could mean nothing else.
func (b *Binder) guessColumn(e *syntax.Expr, path []string) Binding {
	s := e.Select
	if len(s.Sources) != 1 || s.ArrayJoin || e.Source != nil || len(path) > 1 || function.NeedsNoBrackets(path[0]) ||
		correlatedWith(s) != nil || b.passesFunction(e) {
		return Binding{}
	}
	return Binding{Kind: SourceColumn, Column: Column{b, s.Sources[0], path[0]}}
}

// passesFunction reports whether a name stands where it may name a function, as in arrayMap(negate, xs).
func (b *Binder) passesFunction(e *syntax.Expr) bool {
	call := e.Parent
	return call != nil && call.Kind == syntax.Call && len(call.Args) > 1 && call.Args[0] == e && function.Of(call.Name).HigherOrder
}

// afterArrayJoin has a column's name mean its element, where ARRAY JOIN names it without an alias.
func (b *Binder) afterArrayJoin(e *syntax.Expr, binding Binding) Binding {
	for _, array := range e.Select.ArrayJoins {
		if array.Outer.Contains(e.Span) {
			return binding
		}
	}
	switch array := b.arrayJoinOf(e.Select, binding.Column.Name); {
	case array == nil || binding.Kind != SourceColumn:
		return binding
	case b.Resolve(array).Column == binding.Column && binding.Subcolumn == "":
		return Binding{Kind: Element, Definition: array}
	}
	return Binding{}
}

// arrayJoinOf returns the item of ARRAY JOIN that may take the place of a column, which may be a part of a Nested one.
func (b *Binder) arrayJoinOf(s *syntax.Select, column string) *syntax.Expr {
	head, _, _ := strings.Cut(column, ".")
	for _, array := range s.ArrayJoins {
		names := b.PathOf(array)
		if array.Alias == "" && (array.Kind != syntax.Identifier || slices.Contains(names, head) || slices.Contains(names, column)) {
			return array
		}
	}
	return nil
}

func (b *Binder) resolveInRow(e *syntax.Expr, path []string) Binding {
	if b.env.Row != nil {
		binding, _ := b.columnIn(nil, path, 0)
		return binding
	}
	if e.Source != nil || b.passesFunction(e) || function.NeedsNoBrackets(path[0]) {
		return Binding{}
	}
	return Binding{Kind: SourceColumn, Column: Column{Binder: b, Name: strings.Join(path, ".")}}
}
