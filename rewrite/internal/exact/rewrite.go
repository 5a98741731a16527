package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/rollup"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// Views can multiply a statement's size, and definitions can form a circle.
const (
	maxIndirection   = 32
	maxExpandedBytes = 16 << 20
)

// maxSteps bounds the work that grows faster than the statement, where each of
// many tables is compared with each of many aliases or other tables.
const maxSteps = 4 << 20

// rewriter is the state of one call of Rewrite. The first error sticks, and what
// is made after it is thrown away.
type rewriter struct {
	Request
	statement *sqltext.Text
	err       error
	result    *Result
	expanded  int // bytes of definitions read
	followed  int // bytes of views' queries bound
	steps     int
	documents map[*bind.Binder]*document
	judge     *rollup.Judge // made on first use
	// forced are the settings that must have their safe value everywhere.
	forced map[string]string
	// rows is the alias under which added subqueries read.
	rows string
	// taken are the names of the columns and the filtered tables met so far.
	taken          map[string]bool
	callerSettings settings.Caller
	// ranSubqueries says that a DELETE has constants in place of its subqueries.
	ranSubqueries bool
}

// Rewrite edits a statement so that it reads only current rows, from every
// table whose rule is not eventual.
func Rewrite(request Request) (*Result, error) {
	text := sqltext.Scan(request.SQL)
	if text.Depth > syntax.MaxDepth {
		return nil, &Refusal{Reason: ReasonNestingLimit, Cause: "the statement is nested too deeply to be read", Remedy: "Flatten it"}
	}
	// A column or a filter would capture the alias of the added subqueries, and only the rewrite meets them.
	for rows := unusedName(text, "_t"); ; rows += "_" {
		w := &rewriter{Request: request.withDefaults(), forced: map[string]string{}, taken: map[string]bool{}, rows: rows}
		w.statement, w.result, w.documents = text, &Result{}, map[*bind.Binder]*document{}
		w.callerSettings.Setting = w.Setting
		editor := splice.Statement(text)
		w.rewriteStatement(editor)
		if w.err != nil {
			return nil, w.err
		}
		if !w.taken[rows] {
			w.result.Template = editor.Template()
			return w.result, nil
		}
	}
}

func (w *rewriter) rewriteStatement(editor *splice.Editor) {
	if !w.statement.Reads {
		return
	}
	parsed := syntax.Parse(w.statement)
	read := parsed.WatchLiterals()
	defer editor.TieAll(read)
	d := w.newDocument(parsed, editor, nil, nil)
	if d.checkLanguage() && d.chooseDatabase() {
		d.rewrite()
		d.rewriteRequestFilters()
		d.checkConstructed()
		d.checkKind()
		d.completeDelete()
		d.checkSwaps()
	}
}

func unusedName(text *sqltext.Text, name string) string {
	longest := 0
	for word := range text.Words() {
		if rest, found := strings.CutPrefix(word, name); found && strings.Trim(rest, "_") == "" {
			longest = max(longest, len(word))
		}
	}
	return name + strings.Repeat("_", max(0, longest+1-len(name)))
}

func (w *rewriter) fail(err error) { w.err = cmp.Or(w.err, err) }

// spend reports whether the rewrite may go on, with so many steps more.
func (w *rewriter) spend(steps int) bool {
	if w.steps += steps; w.steps > maxSteps && w.err == nil {
		w.fail(&Refusal{
			Reason: ReasonNestingLimit,
			Cause:  "the statement has too many tables and aliases to be compared",
			Remedy: "Split it",
		})
	}
	return w.err == nil
}

// checkLanguage reports whether the statement means what its text says.
func (d *document) checkLanguage() bool {
	if dialect := d.Setting("dialect"); !dialect.Unknown && !strings.EqualFold(dialect.Value, "clickhouse") {
		d.declineStatement(ReasonDialect, "only the clickhouse dialect can be made exact", "Set dialect = 'clickhouse'")
		return false
	}
	return true
}

// chooseDatabase finds the database of the names without one, and reports whether it is certain.
// Since 26.8 it is also a setting, which the statement's own clause can change:
//
//	SELECT * FROM orders SETTINGS database = 'shop'
func (d *document) chooseDatabase() bool {
	const database = "database"
	if setting := d.Setting(database); !setting.Unknown {
		given := cmp.Or(d.Effective(nil, database), d.Database)
		if slices.ContainsFunc(d.bound.Shared, func(s sqltext.Setting) bool { return s.Name == database }) {
			d.Database = given
		}
		unqualified := slices.ContainsFunc(d.bound.Sources, func(s *syntax.Source) bool { return s.Kind != syntax.Subquery && s.Database.Absent() })
		if unqualified && (given != d.Database || d.WritesOther(Override{Name: database, Value: d.Database})) {
			d.declineStatement(ReasonSetting, "the database setting leaves open which tables the names mean",
				"Write each table with its database")
			return false
		}
	}
	if d.statement.Kind == sqltext.Mutation {
		d.enterMutation()
	}
	return true
}

// checkKind refuses where edits cannot be trusted to mean what they do in a query.
func (d *document) checkKind() {
	switch kind := d.statement.Kind; {
	case d.callerSettings.Detached:
		d.checkMutation()
	case !d.Changed():
	case kind == sqltext.Definition:
		d.undo(ReasonStatement, "a temporary view would hide its tables from later reads",
			"Use WITH, a temporary table or a view that is not temporary")
	case kind == sqltext.Insert && !d.statement.Insert.Select:
		d.undo(ReasonStatement, "a subquery among an INSERT's VALUES cannot be made exact", "Write it as INSERT … SELECT")
	case d.bound.HasOtherStatement():
		d.undo(ReasonStatement, "a read under EXECUTE AS or PARALLEL WITH cannot be made exact", "Send it as a statement of its own")
	}
}

func (w *rewriter) record(read Read) { w.result.Reads = append(w.result.Reads, read) }

func (w *rewriter) override(name, value string) {
	if !slices.ContainsFunc(w.result.Settings, func(o Override) bool { return o.Name == name }) {
		w.result.Settings = append(w.result.Settings, Override{Name: name, Value: value})
	}
}
