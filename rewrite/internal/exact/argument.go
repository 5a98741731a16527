package exact

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// argument is a value given to a parameterised view.
type argument struct {
	in    *document
	value *syntax.Expr
}

func (a argument) constant() string {
	if value, known := a.in.constant(a.value, nil); known {
		return value
	}
	return ""
}

// viewName returns the parameterised view that a source calls. Within a stored
// query, the server quotes the database and the view as one name.
func (d *document) viewName(source *syntax.Source) Name {
	name := d.sourceName(source)
	if database, view, dotted := strings.Cut(name.Table, "."); dotted && source.Database.Absent() {
		return Name{Database: database, Table: view}
	}
	return name
}

// viewArguments reads each name = value.
func (d *document) viewArguments(source *syntax.Source) map[string]argument {
	arguments := map[string]argument{}
	for _, arg := range source.Args {
		if arg.IsCall("equals") && len(arg.Args) == 2 && arg.Args[0].Kind == syntax.Identifier {
			arguments[strings.Join(d.bound.PathOf(arg.Args[0]), ".")] = argument{d, arg.Args[1]}
		}
	}
	return arguments
}

// as converts the argument to a parameter's type by way of text, as the server does.
func (a argument) as(kind string) fragment {
	value := a.in.Edited(a.value.Outer)
	if a.value.Kind != syntax.String {
		value = compose("toString(%s)", value)
	}
	return compose("CAST(%s, %s)", value, raw(sqltext.QuoteString(kind)))
}

// isCaptured reports whether a name in the argument could mean something else
// within the view's query.
func (a argument) isCaptured(from *syntax.Select, body *document) bool {
	d := a.in
	taken := func(name string) bool { return d.taken[name] || body.aliasedAnywhere(name) }
	// What WITH defines is resolved where it is used, and not at all within view().
	defined, used, reachesOut := map[string]bool{}, mentions{}, false
	for item := range d.definitions(from) {
		if item.Kind == syntax.Opaque {
			return true
		}
		defined[item.Alias], used[item.Alias] = true, true
		d.addOuterMentions(used, item.Span)
	}
	for e := range syntax.Walk(a.value) {
		switch e.Kind {
		case syntax.Opaque:
			return true
		case syntax.QueryExpr:
			if reachesOut = true; body.hasWith() {
				return true
			}
		case syntax.Call:
			reachesOut = reachesOut || defined[e.Name]
		}
		for _, name := range e.Path {
			if name.Param || !defined[name.Text] && (taken(name.Text) || d.isAlias(from, name.Text)) {
				return true
			}
			reachesOut = reachesOut || defined[name.Text]
		}
	}
	if !reachesOut {
		return false
	}
	for name := range used {
		if taken(name) {
			return true
		}
	}
	return d.bound.Unnamed || body.bound.Unnamed || d.MayUseOldAnalyzer() || d.MayLack(settings.GlobalWith)
}

// substitute puts a value in the place of each of a view's parameters, and
// returns the arguments that name = value would pass.
func (d *document) substitute(value func(given argument, kind string) fragment) (passed []fragment) {
	seen := map[string]bool{}
	for _, placeholder := range d.bound.Placeholders() {
		name, kind := placeholder.Name, placeholder.Type
		given, ok := d.arguments[name]
		if !ok {
			continue
		}
		inQuery := value(given, kind)
		inCall := inQuery
		if kind == "Identifier" {
			inQuery, inCall = quoted(given.constant()), raw(sqltext.QuoteString(given.constant()))
		}
		d.Replace(syntax.Span{First: placeholder.First, End: placeholder.Last + 1}, inQuery)
		if !seen[name] {
			seen[name], passed = true, append(passed, compose("%s = %s", quoted(name), inCall))
		}
	}
	return passed
}
