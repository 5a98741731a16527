package audit

import (
	"strconv"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
)

// maxLoggedSQL leaves room for a rewrite that is several times as long as its read.
const maxLoggedSQL = 64 << 10

// TurnedOff is a shortcut that has given a wrong answer.
type TurnedOff struct {
	reads.Use
	Time time.Time
	// SQL is the read, with its literals masked.
	SQL string
	// Error is relative to the true answer.
	Error float64
}

// Cause is text for the log and the status page.
func (t TurnedOff) Cause() string {
	return "on unchanged data, " + string(t.Shortcut) + " gave another answer than the plain form, so it is off for this table until a restart"
}

// Remedy is text for the log and the status page.
func (t TurnedOff) Remedy() string {
	return "If the table's rule has `keys_stay_in_partition`, check that with `doctor --duplicates`. Otherwise report this log entry as a bug"
}

// turnOff also drops all that is kept, any of which the shortcut may have made.
func (c *checking) turnOff(use reads.Use, size float64) {
	c.Planner.TurnOff(use.Table, use.Shortcut)
	c.Answers.Reset(c.Policy().Cache)

	fault := TurnedOff{Use: use, Time: time.Now(), SQL: masked(c.Statement.SQL), Error: size}
	c.results.addFault(fault)
	c.Log.Error("the audit found a wrong answer", "table", use.Table.String(), "shortcut", use.Shortcut, "caller", c.kind.Caller,
		"relative_error", size, "cause", fault.Cause(), "remedy", fault.Remedy(), "server", c.Plain.ServerVersion(),
		"definition", masked(c.Plain.Definition(use.Table)), "sql", fault.SQL, "settings", maskedSettings(c.Statement.Settings),
		"shortcut_sql", masked(c.Served.SQL), "shortcut_settings", maskedSettings(c.Served.Settings), "plain_sql", masked(c.Plain.SQL))
}

func masked(sql string) string { return sqltext.Scan(sql).Redacted(true, maxLoggedSQL) }

// maskedSettings shows only the values that are numbers. Another may hold a filter.
func maskedSettings(settings []statement.Setting) string {
	var pairs []string
	for _, setting := range settings {
		if _, err := strconv.ParseFloat(setting.Value, 64); err != nil {
			setting.Value = "?"
		}
		pairs = append(pairs, setting.Name+" = "+setting.Value)
	}
	return strings.Join(pairs, ", ")
}
