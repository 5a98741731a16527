package exact

import (
	"maps"
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// names tells what the names of a text stand for.
type names struct {
	*rewriter
	*text
	// bound is the text's tree and binder. A literal that is read through it ties the Result to its value.
	bound *bind.Binder
	// arguments are those of a parameterised view.
	arguments map[string]argument
	// caller is where a function was called, whose WITH reaches into its body.
	caller *syntax.Source
	// called are the names in the bodies of the SQL functions that it calls, which can be its columns.
	called map[string]bool
}

// name returns the name, string or parameter at token i. A parameter without
// a value is "", and the server will reject the statement.
func (n *names) name(i int) string {
	if !n.IsParam(i) {
		return n.value(i)
	}
	return n.parameter(n.word(i + 1))
}

// parameter returns the value of a view's argument, or else of the request's parameter.
func (n *names) parameter(name string) string {
	if given, ok := n.arguments[name]; ok {
		return given.constant()
	}
	return n.param(name)
}

func (n *names) param(name string) string {
	value, _, err := n.Param(name)
	n.fail(err)
	return sqltext.Unescape(value)
}

// constant returns the value of an argument that is a name, a string, a
// parameter or currentDatabase().
func (n *names) constant(arg syntax.Span, s *syntax.Select) (string, bool) {
	switch {
	case n.IsAny(arg.First, "currentDatabase", "database", "current_database", "schema") && arg.End-arg.First == 3:
		return n.Database, true
	case arg.Empty() || n.After(arg.First) != arg.End || n.IsAny(arg.First, "(", "["):
		return "", false
	}
	return n.name(arg.First), !n.IsName(arg.First) || !n.isAlias(s, n.word(arg.First))
}

func (n *names) sourceName(source *syntax.Source) Name {
	if source.DatabaseToken == syntax.None {
		return Name{Database: n.Database, Table: n.name(source.NameToken)}
	}
	return Name{Database: n.name(source.DatabaseToken), Table: n.name(source.NameToken)}
}

// visibleName is what qualifies a source's columns.
func (n *names) visibleName(source *syntax.Source) string {
	switch {
	case source.AliasToken != syntax.None:
		return n.name(source.AliasToken)
	case source.Kind == syntax.Table:
		return n.name(source.NameToken)
	}
	return ""
}

// anyColumn is mentioned by a matcher, which matches columns that * leaves out,
// except for the old analyzer.
const anyColumn = "COLUMNS("

// mention adds the name at token i. It is also added with each dot that stands beside it.
func (n *names) mention(to map[string]bool, i int) {
	if n.IsName(i) && n.Is(i+1, ".") {
		to[n.word(i)+"."] = true
	}
	switch {
	case n.IsMatcher(i):
		to[anyColumn] = true
	case n.Is(i-1, ".") && n.IsName(i):
		to[n.word(i)], to["."+n.word(i)] = true, true
	case n.IsNameParam(i):
		to[n.name(i)] = true
	case n.IsName(i):
		to[n.word(i)] = true
	}
}

func (n *names) mentionsOf(span syntax.Span) map[string]bool {
	mentions := map[string]bool{}
	for i := span.First; i < span.End; i++ {
		n.mention(mentions, i)
	}
	return mentions
}

// addOuterMentions adds the names of an expression, without those of its subqueries.
func (n *names) addOuterMentions(to map[string]bool, span syntax.Span) {
	for i := span.First; i < span.End; i++ {
		if n.IsSubquery(i) {
			i = n.After(i) - 1
		}
		n.mention(to, i)
	}
}

// mentionsIn returns the names that a SELECT spells, and those that an outer
// WITH or a SQL function can bring into it.
func (n *names) mentionsIn(s *syntax.Select) map[string]bool {
	mentions := n.mentionsOf(s.Span)
	maps.Copy(mentions, n.called)
	for item := range n.definitions(s) {
		n.addOuterMentions(mentions, item.Span)
	}
	return mentions
}

// isParameter reports whether the text is a lambda with such a parameter.
func (n *names) isParameter(name string) bool {
	declares := func(e *syntax.Expr) bool {
		return e.Kind == syntax.Lambda && slices.ContainsFunc(e.Path, func(parameter syntax.Ident) bool { return parameter.Text == name })
	}
	return n.caller != nil && slices.ContainsFunc(n.bound.Exprs, declares)
}
