package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/policy"
)

// Views can multiply a statement's size, and definitions can form a circle.
const (
	maxIndirection   = 32
	maxExpandedBytes = 16 << 20
)

// maxSteps bounds the work that grows faster than the statement, where each of
// many tables is compared with each of many aliases or other tables.
const maxSteps = 4 << 20

// rewriter is the state of one call of Exact. The first error sticks, and what
// is made after it is thrown away.
type rewriter struct {
	Request
	err      error
	result   *Result
	expanded int // bytes of definitions read
	steps    int
	// forced are the settings that must have their safe value everywhere.
	forced map[string]string
	// rows is the alias under which added subqueries read.
	rows string
	// taken are the names of the columns and the filtered tables met so far.
	taken map[string]bool
}

// Exact rewrites a statement so that it reads only current rows, from every
// table whose rule is not eventual.
func Exact(request Request) (*Result, error) {
	text := sqltext.Scan(request.SQL)
	if text.Depth > finder.MaxDepth {
		return nil, &Refusal{Reason: "nesting_limit", Cause: "the statement is nested too deeply to be read", Remedy: "Flatten it"}
	}
	// A column or a filter would capture the alias of the added subqueries, and only the rewrite meets them.
	for rows := unusedName(text, "_t"); ; rows += "_" {
		w := &rewriter{Request: request.withDefaults(), forced: map[string]string{}, taken: map[string]bool{}, rows: rows}
		w.rewriteStatement(text)
		if w.err != nil {
			return nil, w.err
		}
		if !w.taken[rows] {
			return w.result, nil
		}
	}
}

func (w *rewriter) rewriteStatement(text *sqltext.Text) {
	end := before(len(text.Tokens))
	w.result = &Result{SQL: text.SQL, original: text, decisive: map[int]bool{}, output: fragment{{from: outset, to: end}}}
	if !text.Reads || text.Kind == sqltext.Mutation {
		return
	}
	d := w.newDocument(finder.Parse(text), nil)
	if d.checkLanguage() {
		d.rewrite()
		d.rewriteRequestFilters()
		d.checkKind()
	}
	if w.err == nil {
		w.result.output = d.between(outset, end).compact()
		w.result.SQL = w.result.output.render(text)
	}
}

func unusedName(text *sqltext.Text, name string) string {
	longest := 0
	for i := range text.Tokens {
		if text.IsName(i) && strings.HasPrefix(text.Value(i), name) && strings.Trim(text.Value(i)[len(name):], "_") == "" {
			longest = max(longest, len(text.Value(i)))
		}
	}
	return name + strings.Repeat("_", max(0, longest+1-len(name)))
}

func (w *rewriter) fail(err error) { w.err = cmp.Or(w.err, err) }

// spend reports whether the rewrite may go on, with so many steps more.
func (w *rewriter) spend(steps int) bool {
	if w.steps += steps; w.steps > maxSteps && w.err == nil {
		w.fail(&Refusal{Reason: "nesting_limit", Cause: "the statement has too many tables and aliases to be compared", Remedy: "Split it"})
	}
	return w.err == nil
}

// document is a piece of SQL under rewrite: the statement, or a view's query,
// a function's body or a filter that it leads to.
type document struct {
	*rewriter
	*finder.Statement
	parent *document
	reach
	edits    map[mark][]edit
	settings map[string][]sqltext.Setting
	unsafe   map[Override]bool
	// shadowed are the tables whose names an added WITH has taken, except within view().
	shadowed map[Name]bool
	bound    map[binding]bool
	// called are the names in the bodies of the SQL functions that it calls, which can be its columns.
	called map[string]bool
	// arguments are those of a parameterised view.
	arguments map[string]argument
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
	// scope is the SELECT of the parent document that leads here.
	scope *finder.Select
	// caller is where a function was called, whose WITH reaches into its body.
	caller *finder.Source
	// survey is set while a view is only being examined.
	survey *survey
}

func (w *rewriter) newDocument(parsed *finder.Statement, parent *document) *document {
	d := &document{
		rewriter: w, Statement: parsed, parent: parent,
		edits: map[mark][]edit{}, settings: map[string][]sqltext.Setting{}, unsafe: map[Override]bool{},
		shadowed: map[Name]bool{}, bound: map[binding]bool{}, called: map[string]bool{},
	}
	for _, setting := range parsed.Settings() {
		d.settings[setting.Name] = append(d.settings[setting.Name], setting)
	}
	return d
}

// nested opens SQL that the given SELECT leads to. Past the limits it is empty.
func (d *document) nested(sql string, parse func(*sqltext.Text) *finder.Statement, scope *finder.Select) *document {
	text := sqltext.Scan(sql)
	if d.expanded += len(sql); d.depth >= maxIndirection || d.expanded > maxExpandedBytes || text.Depth > finder.MaxDepth {
		d.fail(tooIndirect())
		text = sqltext.Scan("")
	}
	child := d.newDocument(parse(text), d)
	child.reach = d.reach
	child.depth, child.scope, child.caller = d.depth+1, scope, nil
	return child
}

func tooIndirect() *Refusal {
	return &Refusal{Reason: "nesting_limit", Cause: "the statement leads through too many views, functions or filters, or through a circle of them", Remedy: "Read the tables more directly"}
}

func (d *document) rewrite() {
	for _, source := range d.Sources {
		if source.In && d.err == nil {
			d.rewriteIn(source)
		}
	}
	for _, call := range d.Calls {
		d.rewriteCall(call)
	}
	for _, s := range d.Selects {
		if d.err == nil {
			d.rewriteSelect(s)
		}
	}
	d.rewriteWrittenFilters()
	d.neutraliseWritten()
}

func (d *document) changed() bool { return len(d.edits) > 0 }

// whole is a nested document after its rewrite.
func (d *document) whole() fragment { return d.edited(finder.Span{End: len(d.Tokens)}) }

// value returns what token i means, and remembers that the rewrite depends on it.
func (d *document) value(i int) string {
	if d.parent == nil && isLiteral(d.At(i)) {
		d.result.decisive[i] = true
	}
	return d.Value(i)
}

// name returns the name, string or parameter at token i. A parameter without
// a value is "", and the server will reject the statement.
func (d *document) name(i int) string {
	if !d.IsParam(i) {
		return d.value(i)
	}
	if given, ok := d.arguments[d.Value(i+1)]; ok {
		return given.constant()
	}
	return d.param(d.Value(i + 1))
}

func (d *document) param(name string) string {
	value, _, err := d.Param(name)
	d.fail(err)
	return sqltext.Unescape(value)
}

// checkLanguage reports whether the statement means what its text says.
func (d *document) checkLanguage() bool {
	if dialect := d.Setting("dialect"); !dialect.Unknown && !strings.EqualFold(dialect.Value, "clickhouse") {
		d.declineStatement("dialect", "only the clickhouse dialect can be made exact", "Set dialect = 'clickhouse'")
		return false
	}
	return true
}

// checkKind refuses where edits cannot be trusted to mean what they do in a query.
func (d *document) checkKind() {
	switch {
	case !d.changed():
	case d.Kind == sqltext.Definition:
		d.undo("statement", "a temporary view would hide its tables from later reads", "Use WITH, a temporary table or a view that is not temporary")
	case d.Kind == sqltext.Insert && !d.Insert.Select:
		d.undo("statement", "a subquery among an INSERT's VALUES cannot be made exact", "Write it as INSERT … SELECT")
	case d.Kind == sqltext.Other && (d.Is(0, "EXECUTE") || len(d.Split(finder.Span{End: len(d.Tokens)}, "PARALLEL")) > 1):
		d.undo("statement", "a read under EXECUTE AS or PARALLEL WITH cannot be made exact", "Send it as a statement of its own")
	}
}

func (d *document) undo(reason, cause, remedy string) {
	clear(d.edits)
	d.declineFrom(0, reason, cause, remedy)
}

// declineFrom declines the reads from the given one on, whose rewrite cannot be used.
func (d *document) declineFrom(first int, reason, cause, remedy string) {
	for i, read := range d.result.Reads[first:] {
		if read.Strategy != "" {
			d.result.Reads[first+i] = d.waive(read, &Refusal{Table: read.Table, Reason: reason, Cause: cause, Remedy: remedy})
		}
	}
}

// waive marks a read as passed if its rule allows that, and otherwise ends the rewrite.
func (w *rewriter) waive(read Read, refusal *Refusal) Read {
	if !read.Rule.PassUnsupported {
		w.fail(refusal)
	}
	return Read{Table: read.Table, Rule: read.Rule, Reason: refusal.Cause, Passed: refusal}
}

// declineStatement is for a read of tables that cannot be told. Any might be
// exact, so only a rule for the whole database can waive it.
func (d *document) declineStatement(reason, cause, remedy string) {
	anyTable := Read{Table: Name{d.Database, "*"}, Rule: d.Rule(d.Database, "*")}
	anyTable.Rule.Freshness = policy.Exact
	d.record(d.waive(anyTable, &Refusal{Reason: reason, Cause: cause, Remedy: remedy}))
}

func (w *rewriter) record(read Read) { w.result.Reads = append(w.result.Reads, read) }

func (w *rewriter) override(name, value string) {
	if !slices.ContainsFunc(w.result.Settings, func(o Override) bool { return o.Name == name }) {
		w.result.Settings = append(w.result.Settings, Override{name, value})
	}
}
