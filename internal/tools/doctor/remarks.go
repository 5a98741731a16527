package doctor

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// Remark is a reason why a statement's numbers can be wrong although its reads are exact.
type Remark struct {
	ID    Kind   `json:"id"`
	Table string `json:"table"`
	Text  string `json:"text"`
}

// String gives one line.
func (r Remark) String() string { return printable(string(r.ID) + ": " + r.Table + ": " + r.Text) }

// Statement is one that has been planned.
type Statement struct {
	SQL      string
	Database string   // empty for the login's default
	Tables   []string // of its plan
}

// Remarks returns what doctor finds of that kind in the tables and dictionaries that
// the statements read, also beneath views. It lists the whole catalog.
func Remarks(ctx context.Context, view *catalog.View, p *policy.Policy, statements ...Statement) ([]Remark, error) {
	tables, err := view.Tables(ctx)
	if err != nil {
		return nil, err
	}
	server, err := view.Server(ctx)
	if err != nil {
		return nil, err
	}
	c := newCheckup(Options{Policy: p}, view, tables)
	w := walk{checkup: c, seen: map[*catalog.Table]bool{}}
	var planned []string
	for _, s := range statements {
		w.query(s.SQL, cmp.Or(s.Database, server.Database))
		planned = append(planned, s.Tables...)
	}
	for _, table := range tables {
		if slices.Contains(planned, table.Name.String()) {
			w.table(table)
		}
	}
	var remarks []Remark
	for _, f := range c.found.sorted() {
		remarks = append(remarks, Remark{f.ID, f.Table, f.Problem + ". " + f.Consequence + " `chproxy-dedup doctor` has the fix."})
	}
	return remarks, nil
}

// walk checks each table that a statement's rows come from, once.
type walk struct {
	*checkup
	seen map[*catalog.Table]bool
}

var takesDictionary = regexp.MustCompile(`^dict(Get.*|Has|IsIn)$`)

func (w walk) query(sql, database string) {
	query := syntax.Parse(sqltext.Scan(sql))
	for _, source := range query.Sources {
		if source.Kind != syntax.Subquery && (!source.Database.Absent() || source.Binding(source.Name.Text) == syntax.Unbound) {
			w.table(w.byName[catalog.Name{Database: cmp.Or(source.Database.Text, database), Table: source.Name.Text}])
		}
	}
	for _, source := range query.Sources {
		if source.Kind == syntax.Function && source.Name.Text == "dictionary" && len(source.Args) > 0 {
			w.table(w.byName[dictionaryName(query, source.Args[0], database)])
		}
	}
	for _, s := range query.Selects {
		for call := range syntax.Walk(s.Roots()...) {
			if call.Kind == syntax.Call && takesDictionary.MatchString(call.Name) && len(call.Args) > 0 {
				w.table(w.byName[dictionaryName(query, call.Args[0], database)])
			}
		}
	}
}

// dictionaryName reads an argument such as 'shop.rates' or shop.rates.
func dictionaryName(query *syntax.Statement, argument *syntax.Expr, database string) catalog.Name {
	var parts []string
	if argument.Kind == syntax.String {
		parts = strings.SplitN(query.Literal(argument), ".", 2)
	}
	for _, part := range argument.Path {
		parts = append(parts, part.Text)
	}
	parts = append([]string{"", database}, parts...)
	return catalog.Name{Database: parts[len(parts)-2], Table: parts[len(parts)-1]}
}

func (w walk) table(table *catalog.Table) {
	if table == nil || w.seen[table] {
		return
	}
	w.seen[table] = true
	w.checkNumbers(table)
	w.table(w.byName[table.Target])
	if table.Engine == "View" {
		w.query(table.Query, table.Name.Database)
	}
	// What is wrong in a rollup is wrong in those that are made from it.
	for _, view := range w.feeders[table.Name] {
		if source := w.sources[view.Name]; source != nil && !w.holdsVersions(source) {
			w.table(source)
		}
	}
}
