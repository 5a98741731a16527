package exact

import (
	"maps"
	"strings"

	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// rewriteCall makes a SQL function exact, by defining a lambda of the same
// name in the SELECT that calls it. The result's columns keep their names.
func (d *document) rewriteCall(call syntax.Use) {
	name := d.name(call.Name)
	if hasPrefix(strings.ToLower(name), "dict", "joinget") {
		d.result.Volatile = true
	}
	definition := d.sqlFunction(name)
	if definition == "" || d.definesLambda(call.Select, name) {
		return
	}
	first := len(d.result.Reads)
	body := d.nested(ddl.Lambda(definition), syntax.ParseExpression, call.Select)
	body.caller = &syntax.Source{Select: call.Select, Span: call.Name.Span}
	body.host = d.hostOf(call)
	body.rewrite()
	d.filtered = nil // which lacks the names that follow
	maps.Copy(d.called, body.called)
	body.addOuterMentions(d.called, body.bound.Whole())
	if !body.Changed() && !body.hosted {
		return
	}
	if body.host == nil {
		cause := "the SQL function " + sqltext.QuoteName(name) + " reads it, in a place where the function cannot be redefined"
		d.declineFrom(first, ReasonFunction, cause, "Write the function's subquery in the statement")
		return
	}
	d.survey.obstruct("it calls a SQL function that reads a table")
	d.hosted = true
	if d.statement.Kind != sqltext.Select { // where the stored function would win
		name += d.rows
		d.Replace(call.Name.Span, quoted(name))
	}
	body.host(name, compose("(%s) AS %s", body.Whole(), quoted(name)))
}

// hostOf returns what adds a definition to the SELECT that a call runs in, or nil.
func (d *document) hostOf(call syntax.Use) func(name string, definition fragment) {
	switch {
	case call.Select == nil:
		return d.host
	case call.Select.Implicit, d.MayUseOldAnalyzer():
		return nil
	}
	return func(name string, definition fragment) { d.bind(call.Select, name, definition) }
}
