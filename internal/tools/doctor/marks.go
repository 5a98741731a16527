package doctor

import (
	"log/slog"
	"regexp"
	"sync"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

var (
	deletedName   = regexp.MustCompile(`(?i)^_*(([a-z]+_)?is_?(soft_?)?(deleted|removed)|(cdc_|soft_?|row_)?(deleted|tombstone)(_?flag)?)$`)
	deletedAtName = regexp.MustCompile(`(?i)^(_+\w+_|_*)(deleted|removed)_?(at|on|time|date)$`)
	signName      = regexp.MustCompile(`(?i)^_*sign$`)
	bareName      = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// findMark returns the mark of a known tool, or else a guess from the columns' names, which has no Tool.
func findMark(table *catalog.Table) (tool.Mark, bool) {
	if mark, known := tool.MarkOf(table); known {
		return mark, true
	}
	for _, column := range table.Columns {
		if tombstone := tombstoneByName(column.Name, table.Type(column.Name)); tombstone != (policy.Tombstone{}) {
			return tool.Mark{Column: column.Name, Tombstone: tombstone}, true
		}
	}
	return tool.Mark{}, false
}

func tombstoneByName(column string, kind datatype.Type) (tombstone policy.Tombstone) {
	name := column
	if !bareName.MatchString(name) {
		name = sqltext.QuoteName(name)
	}
	flag, time, text := deletedName.MatchString(column), deletedAtName.MatchString(column), kind.Is(datatype.Text|datatype.Enum)
	switch {
	case signName.MatchString(column) && kind.Is(datatype.Signed):
		tombstone.Condition = name + " = -1"
	case time && kind.Nullable:
		tombstone.Condition = name + " IS NOT NULL"
	case time && text:
		tombstone.Condition = name + " != ''"
	case flag && text:
		tombstone.Condition = "lower(toString(" + name + ")) IN ('true', '1')"
	case (flag || time) && kind.Is(datatype.Integer|datatype.Bool|datatype.Calendar):
		tombstone.Column = column
	}
	return tombstone
}

// guessMark returns a column that seems to mark deleted rows, and that reads would count. isLog says that a rule gives the table a key.
// Beside the engine's own column, another that only sounds like one is the application's.
func guessMark(table *catalog.Table, isLog bool) (tool.Mark, bool) {
	combines := combination(table)
	keepsMarked := combines == engine.Replacing && table.Roles().Deleted == "" || combines == engine.Coalescing || isLog && isPlain(table)
	mark, found := findMark(table)
	return mark, found && mark.Tool == "" && keepsMarked && !tool.IsOwn(table) && !tool.IsHistory(table)
}

// TombstoneLog returns a function that warns, once for each table, of a column that seems to mark deleted rows.
// It is for a proxy with no policy file, which counts those rows. The function is safe for concurrent use.
func TombstoneLog(log *slog.Logger) func(*catalog.Table) {
	var logged sync.Map
	return func(table *catalog.Table) {
		mark, found := guessMark(table, false)
		if !found {
			return
		}
		if _, again := logged.LoadOrStore(table.Name, true); !again {
			log.Warn("a column seems to mark deleted rows, which reads still count; `chproxy-dedup init` writes a policy with the rule",
				"table", table.Name.String(), "column", mark.Column, "rule", tombstoneYAML(mark.Tombstone))
		}
	}
}
