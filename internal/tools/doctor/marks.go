package doctor

import (
	"log/slog"
	"regexp"
	"sync"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// tool is how a program that mirrors databases marks a deleted row.
type tool struct {
	name, column string
	tombstone    policy.Tombstone
	// fits matches the column types for which the tombstone is right.
	fits *regexp.Regexp
}

var (
	flagType     = regexp.MustCompile(`^(LowCardinality\()?(Nullable\()?(U?Int\d|Bool)`)
	signedType   = regexp.MustCompile(`^(Nullable\()?Int\d`)
	textType     = regexp.MustCompile(`^(LowCardinality\()?(Nullable\()?((Fixed)?String|Enum)`)
	timeType     = regexp.MustCompile(`^(Nullable\()?Date`)
	nullableType = regexp.MustCompile(`^(LowCardinality\()?Nullable\(`)
	anyType      = regexp.MustCompile(``)
)

// tools are in the order in which a table with the columns of two is judged. Newer versions of Altinity's
// sink, and PeerDB with a soft-delete column set, give the column to the engine and need no rule.
var tools = []tool{
	{"PeerDB or ClickPipes", "_peerdb_is_deleted", policy.Tombstone{Column: "_peerdb_is_deleted"}, flagType},
	{"Fivetran", "_fivetran_deleted", policy.Tombstone{Column: "_fivetran_deleted"}, flagType},
	// The column is a time or a text, depending on the source.
	{"Airbyte", "_ab_cdc_deleted_at", policy.Tombstone{Condition: "_ab_cdc_deleted_at IS NOT NULL"}, nullableType},
	// Debezium sends the text 'true'. Its users create the tables, and some choose a Bool or a number.
	{"Debezium", "__deleted", policy.Tombstone{Condition: "toString(__deleted) IN ('true', '1')"}, anyType},
	{"Debezium", "__op", policy.Tombstone{Condition: "toString(__op) = 'd'"}, anyType},
	{"Altinity's sink", "_sign", policy.Tombstone{Condition: "_sign = -1"}, signedType},
}

var (
	deletedName   = regexp.MustCompile(`(?i)^_*(([a-z]+_)?is_?(soft_?)?(deleted|removed)|(cdc_|soft_?|row_)?(deleted|tombstone)(_?flag)?)$`)
	deletedAtName = regexp.MustCompile(`(?i)^(_+\w+_|_*)(deleted|removed)_?(at|on|time|date)$`)
	signName      = regexp.MustCompile(`(?i)^_*sign$`)
	bareName      = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// mark is a column that tells a deleted row, and the rule that would hide such rows.
type mark struct {
	column    string
	tombstone policy.Tombstone
	tool      *tool // nil for a guess from the column's name
}

// findMark returns the column of a known tool, or else a guess.
func findMark(table *catalog.Table) (mark, bool) {
	for i, known := range tools {
		column := columnOf(table, known.column)
		if column.Name == "" {
			continue
		}
		if known.fits.MatchString(column.Type) {
			return mark{column.Name, known.tombstone, &tools[i]}, true
		}
		if tombstone, ok := tombstoneByName(column); ok {
			return mark{column.Name, tombstone, &tools[i]}, true
		}
	}
	for _, column := range table.Columns {
		if tombstone, ok := tombstoneByName(column); ok {
			return mark{column: column.Name, tombstone: tombstone}, true
		}
	}
	return mark{}, false
}

func tombstoneByName(column catalog.Column) (tombstone policy.Tombstone, ok bool) {
	name := column.Name
	if !bareName.MatchString(name) {
		name = sqltext.QuoteName(name)
	}
	flag, time := deletedName.MatchString(column.Name), deletedAtName.MatchString(column.Name)
	switch {
	case signName.MatchString(column.Name) && signedType.MatchString(column.Type):
		tombstone.Condition = name + " = -1"
	case time && nullableType.MatchString(column.Type):
		tombstone.Condition = name + " IS NOT NULL"
	case time && textType.MatchString(column.Type):
		tombstone.Condition = name + " != ''"
	case flag && textType.MatchString(column.Type):
		tombstone.Condition = "lower(toString(" + name + ")) IN ('true', '1')"
	case (flag || time) && (flagType.MatchString(column.Type) || timeType.MatchString(column.Type)):
		tombstone.Column = column.Name
	}
	return tombstone, tombstone != policy.Tombstone{}
}

// engineIgnores returns the mark of a table whose engine keeps one row a key, deleted or not.
func engineIgnores(table *catalog.Table) (mark, bool) {
	if combines := combination(table); combines != engine.Replacing && combines != engine.Coalescing {
		return mark{}, false
	}
	found, ok := findMark(table)
	// Beside the engine's own column, another that only sounds like one is the application's.
	own := roles(table).Deleted
	return found, ok && (own == "" || found.tool != nil && found.column != own)
}

// TombstoneLog returns a function that warns, once for each table, of a column that seems to mark deleted rows.
// It is for a proxy with no policy file, which counts those rows. The function is safe for concurrent use.
func TombstoneLog(log *slog.Logger) func(*catalog.Table) {
	var logged sync.Map
	return func(table *catalog.Table) {
		found, ok := engineIgnores(table)
		if !ok {
			return
		}
		if _, again := logged.LoadOrStore(table.Name, true); !again {
			log.Warn("a column seems to mark deleted rows, which reads still count; `chproxy-dedup init` writes a policy with the rule",
				"table", table.Name.String(), "column", found.column, "rule", tombstoneYAML(found.tombstone))
		}
	}
}
