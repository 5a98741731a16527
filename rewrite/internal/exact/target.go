package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// target returns the table that the statement writes, or the zero Name.
func (d *document) target() Name {
	if d.parent != nil {
		return d.parent.target()
	}
	if insert := d.statement.Insert; insert != nil {
		value := func(name sqltext.Name) string {
			if name.Param {
				return d.param(name.Text)
			}
			return name.Text
		}
		if insert.Function != "" {
			return Name{}
		}
		return Name{cmp.Or(value(insert.Database), d.Database), value(insert.Table)}
	}
	i := 1
	if !d.Is(0, "UPDATE") {
		for i < len(d.tokens) && !d.IsAny(i-1, "TABLE", "FROM") {
			i++
		}
	}
	if d.Is(i, "IF") && d.Is(i+1, "NOT") {
		i += 3
	}
	if dot := d.After(i); d.Is(dot, ".") {
		return Name{Database: d.name(i), Table: d.name(dot + 1)}
	}
	return Name{Database: d.Database, Table: d.name(i)}
}

// enterMutation follows where the server runs a mutation's subqueries. A lightweight update runs them at
// once, as a SELECT would. Any other is stored with its own table's database for the names without one.
func (d *document) enterMutation() {
	mode := "lightweight_force"
	switch {
	case d.Is(0, "DELETE"):
		mode = d.effective(nil, "lightweight_delete_mode")
	case d.Is(0, "ALTER") && len(d.Split(syntax.Span{End: len(d.tokens)}, "DELETE")) == 1:
		mode = d.effective(nil, "alter_update_mode")
	case d.Is(0, "ALTER"):
		mode = ""
	}
	d.detached = !strings.HasSuffix(mode, "_force")
	if !strings.HasPrefix(mode, "lightweight") {
		d.Database = d.target().Database
	}
}

// checkMutation refuses a subquery of the very table that is changed. The server may run it again for
// each part, and once a key's current row is deleted, an older one is current and passes other conditions:
//
//	DELETE FROM users WHERE id IN (SELECT id FROM users FINAL WHERE status = 'trial')
func (d *document) checkMutation() {
	target := d.target()
	deduplicatesIt := func(read Read) bool {
		return read.Stored == target && read.Strategy != "" && read.Strategy != strategyFilter
	}
	if slices.ContainsFunc(d.result.Reads, deduplicatesIt) {
		d.undo(ReasonMutation, "the statement's subquery reads the table that it changes, and would see it half changed",
			"Store the subquery's result in a table first, and read that")
	}
}
