package exact

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// argument is a value given to a parameterised view.
type argument struct {
	in   *document
	span syntax.Span
}

func (a argument) constant() string {
	value, _ := a.in.constant(a.span, nil)
	return value
}

// viewName returns the parameterised view that a source calls. Within a stored
// query, the server quotes the database and the view as one name.
func (d *document) viewName(source *syntax.Source) Name {
	name := d.sourceName(source)
	if database, view, dotted := strings.Cut(name.Table, "."); dotted && source.DatabaseToken == syntax.None {
		return Name{Database: database, Table: view}
	}
	return name
}

// viewArguments reads name = value in each of its spellings.
func (d *document) viewArguments(source *syntax.Source) map[string]argument {
	arguments := map[string]argument{}
	for _, arg := range source.ArgSpans {
		arg = d.unbracketed(arg)
		separator := []string{"=", "=="}
		if d.Is(arg.First, "equals") && d.Is(arg.First+1, "(") {
			arg, separator = d.Inside(arg.First+1), []string{","}
		}
		if d.IsName(arg.First) && d.IsAny(arg.First+1, separator...) {
			arguments[d.word(arg.First)] = argument{d, syntax.Span{First: arg.First + 2, End: arg.End}}
		}
	}
	return arguments
}

// as converts the argument to a parameter's type by way of text, as the server does.
func (a argument) as(kind string) fragment {
	value := a.in.Edited(a.span)
	if a.span.End-a.span.First > 1 || a.in.At(a.span.First).Kind != sqltext.String {
		value = compose("toString(%s)", value)
	}
	return compose("CAST(%s, %s)", value, raw(sqltext.QuoteString(kind)))
}

// isCaptured reports whether a name in the argument could mean something else
// within the view's query. Most names are types and keywords, which cannot.
func (a argument) isCaptured(from *syntax.Select, body *document) bool {
	d := a.in
	taken := func(name string) bool { return d.taken[name] || body.aliasedAnywhere(name) }
	// What WITH defines is resolved where it is used, and not at all within view().
	defined, used, reachesOut := map[string]bool{}, map[string]bool{}, false
	for item := range d.definitions(from) {
		if item.Kind == syntax.Opaque {
			return true
		}
		defined[item.Alias], used[item.Alias] = true, true
		d.addOuterMentions(used, item.Span)
	}
	for i := a.span.First; i < a.span.End; i++ {
		switch name := d.word(i); {
		case d.IsNameParam(i), d.IsSubquery(i) && body.hasWith():
			return true
		case d.IsParam(i), d.IsSubquery(i):
			reachesOut, i = reachesOut || d.IsSubquery(i), d.After(i)-1
		case defined[name]:
			reachesOut = true
		case !d.IsName(i) || d.Is(i+1, "(") || d.Is(i-1, "AS") || d.Is(i-2, "INTERVAL") ||
			d.IsAny(i, "INTERVAL", "DATE") && isLiteral(d.At(i+1)):
		case taken(name), d.isAlias(from, name):
			return true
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
	return d.unnamed || body.unnamed || d.mayUseOldAnalyzer() || d.mayLack(globalWith)
}

// substitute puts a value in the place of each of a view's parameters, and
// returns the arguments that name = value would pass.
func (d *document) substitute(value func(given argument, kind string) fragment) (passed []fragment) {
	seen := map[string]bool{}
	for i := range d.tokens {
		name := d.word(i + 1)
		given, ok := d.arguments[name]
		if !ok || !d.IsParam(i) {
			continue
		}
		span := syntax.Span{First: i, End: d.After(i)}
		kind := d.spelling(syntax.Span{First: i + 3, End: span.End - 1})
		inQuery := value(given, kind)
		inCall := inQuery
		if kind == "Identifier" {
			inQuery, inCall = quoted(given.constant()), raw(sqltext.QuoteString(given.constant()))
		}
		d.Replace(span, inQuery)
		if !seen[name] {
			seen[name], passed = true, append(passed, compose("%s = %s", quoted(name), inCall))
		}
	}
	return passed
}
