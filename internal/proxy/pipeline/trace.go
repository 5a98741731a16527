package pipeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

// Signature starts the comment that a rewritten statement carries.
const Signature = "/* chproxy-dedup"

// maxTraced is how many rules a trace names.
const maxTraced = 4

// Trace tells in a line what the proxy does with the statement, starting with
// the outcome. refused is the error that the client is told in its place, if any.
// Like the signature on a rewritten statement, it holds only numbers and constants.
func (j *Job) Trace(refused error) string {
	if refusal := j.refusalFor(refused); refusal != nil {
		return string(Refused) + "; " + refusal.Label(j.stmt.Protocol)
	}
	trace := string(j.outcome())
	switch rules := j.rules(); {
	case j.refusal != nil:
		trace += "; " + j.refusal.Label(j.stmt.Protocol)
	case rules != "":
		trace += "; " + rules
	}
	if j.source != "" {
		trace += "; " + string(j.source)
	}
	if j.Policy.DryRun {
		return string(Untouched) + "; dry run: " + trace
	}
	return trace
}

// rules names each rule that changed the statement, with its strategy and form.
func (j *Job) rules() string {
	var rules []string
	for _, table := range j.tables() {
		if table.Form == "" {
			continue
		}
		rule := "default rule or hint"
		if table.Line != 0 {
			rule = fmt.Sprintf("rule at line %d", table.Line)
		}
		rule += " (" + strings.TrimPrefix(table.Strategy+", "+table.Form, ", ") + ")"
		if len(rules) < maxTraced && !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return strings.Join(rules, ", ")
}

// sign adds the signature unless there is no room for it, and the settings that make room for the rewritten statement.
func (j *Job) sign() (err error) {
	for _, sql := range []string{j.signed(), j.SQL} {
		var room []statement.Setting
		if room, err = j.read.Room(len(j.stmt.SQL), len(sql)); err == nil {
			j.SQL, j.Settings = sql, append(j.Settings, room...)
			break
		}
	}
	return err
}

// signed returns the rewritten statement with a comment, which shows in the
// server's log. A setting would not do, since a read-only user may send none.
func (j *Job) signed() string {
	comment := Signature + ": " + cmp.Or(j.rules(), "settings") + " */"
	if j.text.Kind != sqltext.Select || j.text.EndsInvalid() {
		// What follows the text may be data, or inside a quote that is not closed.
		return comment + " " + j.SQL
	}
	// On a line of its own, it is not part of a line comment.
	body := strings.TrimRight(j.SQL, "\n")
	return body + "\n" + comment + undoComment(strings.TrimRight(j.stmt.SQL, "\n"), body) + j.SQL[len(body):]
}
