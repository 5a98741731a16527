package exact

import (
	"iter"
	"maps"
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// names is a piece of SQL with the edits made to it, and tells what its names stand for.
type names struct {
	*rewriter
	*splice.Editor
	// bound is the text's tree and binder. A Result is reused for statements that differ only in
	// literals, so a literal is read only through it, which ties the Result to that value.
	bound *bind.Binder
	// arguments are those of a parameterised view.
	arguments map[string]argument
	// caller is where a function was called, whose WITH reaches into its body.
	caller *syntax.Source
	// called are the names in the bodies of the SQL functions that it calls, which can be its columns.
	called mentions
}

// name is "" for a parameter without a value, and the server will reject the statement.
func (n *names) name(ident syntax.Ident) string { return n.bound.NameOf(ident) }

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
func (n *names) constant(arg *syntax.Expr, s *syntax.Select) (string, bool) {
	switch arg.Kind {
	case syntax.Call:
		return n.Database, len(arg.Args) == 0 && databaseFunctions.has(arg.Name)
	case syntax.String, syntax.Number:
		return n.bound.Literal(arg), true
	case syntax.Parameter:
		return n.parameter(arg.Name), true
	case syntax.Identifier:
		name := arg.Path[0]
		return n.name(name), len(arg.Path) == 1 && (name.Param || !n.isAlias(s, name.Text))
	}
	return "", false
}

var databaseFunctions = setOf("currentdatabase database current_database schema")

func (n *names) sourceName(source *syntax.Source) Name {
	if source.Database.Absent() {
		return Name{Database: n.Database, Table: n.name(source.Name)}
	}
	return Name{Database: n.name(source.Database), Table: n.name(source.Name)}
}

// mentions are the names that some SQL may use for columns. A name is also there with each dot that stands beside it.
type mentions map[string]bool

// anyColumn is mentioned by a matcher, which matches columns that * leaves out,
// except for the old analyzer.
const anyColumn = "COLUMNS("

func (n *names) addMentions(to mentions, found iter.Seq[syntax.Mention]) {
	for mention := range found {
		if mention.Matcher {
			to[anyColumn] = true
			continue
		}
		name := n.name(mention.Ident)
		to[name] = true
		if mention.BeforeDot {
			to[name+"."] = true
		}
		if mention.AfterDot {
			to["."+name] = true
		}
	}
}

func (n *names) mentionsOf(span syntax.Span) mentions {
	found := mentions{}
	n.addMentions(found, n.bound.Mentions(span))
	return found
}

// addOuterMentions adds the names of an expression, without those of its subqueries.
func (n *names) addOuterMentions(to mentions, span syntax.Span) {
	n.addMentions(to, n.bound.OuterMentions(span))
}

// mentionsIn returns the names that a SELECT spells, and those that an outer
// WITH or a SQL function can bring into it.
func (n *names) mentionsIn(s *syntax.Select) mentions {
	found := n.mentionsOf(s.Span)
	maps.Copy(found, n.called)
	for item := range n.definitions(s) {
		n.addOuterMentions(found, item.Span)
	}
	return found
}

func (n *names) hasWith() bool {
	return slices.ContainsFunc(n.bound.Selects, func(s *syntax.Select) bool { return !s.WithSpan.Empty() })
}

// isParameter reports whether the text is a lambda with such a parameter.
func (n *names) isParameter(name string) bool {
	declares := func(e *syntax.Expr) bool {
		return e.Kind == syntax.Lambda && slices.ContainsFunc(e.Path, func(parameter syntax.Ident) bool { return parameter.Text == name })
	}
	return n.caller != nil && slices.ContainsFunc(n.bound.Exprs, declares)
}
