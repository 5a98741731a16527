package exact

import (
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// document is a piece of SQL under rewrite: the statement, or a view's query,
// a function's body or a filter that it leads to.
type document struct {
	*names
	*settings.Scope
	// parent is the document that leads here, and within is the SELECT of it that does.
	parent *document
	within *syntax.Select
	// via is the source of the parent that names this view. Unaltered says that the
	// view is expanded there, and that its rows arrive as its query gives them.
	via       *syntax.Source
	unaltered bool
	// listsKeys is set for the query that finds the keys of a DELETE, whose current rows may be deleted ones.
	listsKeys bool
	reach
	// filtered remembers the answer of filteredNames.
	filtered mentions
	// shadowed are the tables whose names an added WITH has taken, except within view().
	shadowed map[Name]bool
	added    map[*syntax.Select]*addedWith
	// host takes the definitions that a function's body needs, and hosted says
	// that there were some.
	host   func(name string, definition fragment)
	hosted bool
}

// reach is how a document was arrived at. A nested one inherits it.
type reach struct {
	depth int
	// front is what the rules of the names in front of a table pass down to it.
	front front
	// privileged is set beneath a view that reads with its definer's rights.
	privileged bool
	// survey is set while a view is only being examined.
	survey *survey
}

// newDocument takes the document and the SELECT that lead to the text, which are nil for the statement.
func (w *rewriter) newDocument(parsed *syntax.Statement, editor *splice.Editor, parent *document, within *syntax.Select) *document {
	d := &document{
		names: &names{rewriter: w, Editor: editor, called: mentions{}}, parent: parent, within: within,
		shadowed: map[Name]bool{}, added: map[*syntax.Select]*addedWith{},
	}
	var outer *settings.Scope
	if parent != nil {
		outer, d.reach = parent.Scope, parent.reach
		d.depth++
	}
	d.bound = d.newBinder(parsed)
	d.Scope = settings.NewScope(&w.callerSettings, d.bound, outer, within)
	w.documents[d.bound] = d
	return d
}

// nested opens SQL that the given SELECT leads to. Past the limits it is empty.
func (d *document) nested(sql string, parse func(*sqltext.Text) *syntax.Statement, within *syntax.Select) *document {
	text := sqltext.Scan(sql)
	if d.expanded += len(sql); d.depth >= maxIndirection || d.expanded > maxExpandedBytes || text.Depth > syntax.MaxDepth {
		d.fail(tooIndirect())
		text = sqltext.Scan("")
	}
	return d.newDocument(parse(text), splice.Fixed(text), d, within)
}

func (d *document) rewrite() {
	if d.bound.HasPipe() {
		d.declineStatement(ReasonStatement, "the proxy cannot tell which tables the stages of a query with |> read, and in which order",
			"Write each stage as a subquery, as EXPLAIN SYNTAX prints it")
		return
	}
	for _, source := range d.bound.Sources {
		if source.In && d.err == nil {
			d.rewriteIn(source)
		}
	}
	for _, call := range d.bound.Calls {
		d.rewriteCall(call)
	}
	for _, s := range d.bound.Selects {
		if d.err == nil {
			d.rewriteSelect(s)
		}
	}
	d.rewriteWrittenFilters()
	if d.neutraliseWritten() {
		d.survey.obstruct("its SETTINGS would have to change")
	}
}
