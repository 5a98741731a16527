package generated_test

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// world is a database of generated tables.
type world struct {
	*testing.T
	database  string
	histories []*history
	// script makes the tables again.
	script []string
}

func newWorld(t *testing.T, histories ...*history) *world {
	w := &world{T: t, histories: histories}
	for _, h := range histories {
		w.script = slices.Concat(w.script, []string{h.create(h.engine)}, h.statements)
	}
	w.database = w.build(w.script)
	return w
}

// build runs statements in a new database, and puts a view and a Merge table in front of each table.
func (w *world) build(statements []string) (database string) {
	w.Helper()
	database = server.Database(w)
	for _, h := range w.histories {
		statements = slices.Concat(statements, h.fronts())
	}
	for _, sql := range statements {
		if _, err := server.Post(w.Context(), "default", url.Values{"database": {database}}, sql); err != nil {
			w.Fatalf("%s\n%v\nin:\n%s", sql, err, strings.Join(statements, ";\n"))
		}
	}
	return database
}

func (t *table) fronts() []string {
	return []string{
		fmt.Sprintf("CREATE VIEW %s_view AS SELECT %s FROM %[1]s WHERE g != 'green'", t.name, t.everyColumn()),
		fmt.Sprintf("CREATE TABLE %s_merge AS %[1]s ENGINE = Merge(currentDatabase(), '^%[1]s$')", t.name),
	}
}

// buildTruth makes a database of plain tables with the current rows.
func (w *world) buildTruth() (database string) {
	var statements []string
	for _, h := range w.histories {
		statements = append(statements, h.settle()...)
	}
	return w.build(statements)
}

// findRows lets queries search for values that are there.
func (w *world) findRows(truth string) {
	for _, h := range w.histories {
		columns, literals := h.searchable(), "1"
		for _, c := range columns {
			literals += c.in(", formatRowNoNewline('Values', $)")
		}
		for line := range strings.Lines(server.Must(w, "SELECT "+literals+" FROM "+truth+"."+h.name+" ORDER BY ALL FORMAT TSVRaw")) {
			fields, found := strings.Split(strings.TrimSpace(line), "\t"), row{}
			for i, c := range columns {
				found[c.name] = fields[i+1]
			}
			h.found = append(h.found, found)
		}
	}
}

// buildControl puts the current rows in tables with the same keys and indexes, but
// with nothing to deduplicate. What the server gets wrong there is no fault of the proxy.
func (w *world) buildControl(truth string) (database string) {
	var statements []string
	for _, h := range w.histories {
		statements = append(statements, h.create("MergeTree"),
			fmt.Sprintf("INSERT INTO %s SETTINGS materialize_statistics_on_insert = 1 SELECT * FROM %s.%[1]s", h.name, truth))
	}
	return w.build(statements)
}

func (w *world) rules() string {
	rules := "tables:\n"
	for _, h := range w.histories {
		rules += fmt.Sprintf("  - match: %s.%s\n    %s\n", w.database, h.name, strings.Join(h.rule, "\n    "))
	}
	return rules
}

// read is a query as a user sends it.
type read struct {
	query
	user     string
	settings url.Values
}

// negativeZero equals 0, so either may stand for a key that was written as both.
var negativeZero = regexp.MustCompile(`-0([^.\d]|$)`)

// answer returns the columns' names and types, and the rows, in a form that can be compared.
func (w *world) answer(to chtest.Endpoint, database string, r read) (string, error) {
	params := url.Values{"database": {database}, "default_format": {"TSVWithNamesAndTypes"}}
	for name, value := range r.settings {
		params[name] = value
	}
	text, err := to.Post(w.Context(), r.user, params, r.sql)
	lines := strings.Split(negativeZero.ReplaceAllString(strings.ReplaceAll(text, database, "db"), "0$1"), "\n")
	if !r.sorted && len(lines) > 2 {
		slices.Sort(lines[2:])
	}
	return strings.Join(lines, "\n"), err
}
