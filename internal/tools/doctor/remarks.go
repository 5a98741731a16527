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
	a := newAudit(Options{Policy: p}, view, tables)
	w := walk{audit: a, seen: map[*catalog.Table]bool{}}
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
	for _, f := range a.found.sorted() {
		remarks = append(remarks, Remark{f.ID, f.Table, f.Problem + ". " + f.Consequence + " `chproxy-dedup doctor` has the fix."})
	}
	return remarks, nil
}

// walk checks each table that a statement's rows come from, once.
type walk struct {
	*audit
	seen map[*catalog.Table]bool
}

var takesDictionary = regexp.MustCompile(`^(dict(Get.*|Has|IsIn)|dictionary)$`)

func (w walk) query(sql, database string) {
	query := syntax.Parse(sqltext.Scan(sql))
	for _, source := range query.Sources {
		w.table(w.tableOf(query, source, database))
	}
	for i := range query.Tokens {
		if !query.Is(i+1, "(") || !takesDictionary.MatchString(query.Value(i)) {
			continue
		}
		name := catalog.Name{Database: database, Table: query.Value(i + 2)}
		if query.Is(i+3, ".") {
			name = catalog.Name{Database: name.Table, Table: query.Value(i + 4)}
		} else if first, rest, qualified := strings.Cut(name.Table, "."); qualified {
			name = catalog.Name{Database: first, Table: rest}
		}
		w.table(w.byName[name])
	}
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
