package audit

import (
	"regexp"
	"slices"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
)

// versionLog is the columns that make a plain MergeTree one.
type versionLog struct {
	key              []string
	version, deleted string
}

// The names that people and CDC tools give these columns, the most telling first.
var (
	versionNames = []*regexp.Regexp{
		regexp.MustCompile(`(?i)^_*(peerdb_|cdc_|row_|record_|source_)?(ver|version|rev|revision|lsn)$`),
		regexp.MustCompile(`(?i)^_*(last_?)?(updated?|modified|changed)(_?(at|on|time|ts))?$|^_*(source_)?ts_ms$`),
	}
	deletedName = regexp.MustCompile(`(?i)^_*(peerdb_|cdc_)?(is_?)?deleted$`)
	identifier  = regexp.MustCompile(`(?i)(^|_)(uu)?id$`)
	orderedType = regexp.MustCompile(`^(Nullable\()?(U?Int\d|Date|Decimal)`)
	flagType    = regexp.MustCompile(`^(Nullable\()?(U?Int\d|Bool)`)
)

// guessVersionLog goes by names alone, so its result is only ever a suggestion.
func guessVersionLog(table *catalog.Table) (log versionLog, likely bool) {
	if table.Family != "MergeTree" {
		return log, false
	}
	for _, name := range versionNames {
		if log.version == "" {
			log.version = firstColumn(table, name, orderedType)
		}
	}
	log.deleted = firstColumn(table, deletedName, flagType)
	log.key = slices.DeleteFunc(columnsIn(table, table.SortingKey), func(name string) bool { return name == log.version })
	if len(log.key) == 0 {
		// Keys tend to come first, and end in an id. Too wide a key at least hides no row.
		names := slices.DeleteFunc(columnNames(table), func(name string) bool { return name == log.version })
		log.key = names[:1+slices.IndexFunc(names, identifier.MatchString)]
	}
	return log, log.version != "" && len(log.key) > 0 && !slices.ContainsFunc(log.key, unwritable.MatchString)
}

func firstColumn(table *catalog.Table, name, columnType *regexp.Regexp) string {
	for _, column := range table.Columns {
		if name.MatchString(column.Name) && columnType.MatchString(column.Type) {
			return column.Name
		}
	}
	return ""
}

// columnsIn returns the table's columns that an expression uses, each once.
func columnsIn(table *catalog.Table, expression string) []string {
	var names []string
	text := sqltext.Scan(expression)
	for i := range text.Tokens {
		if name := text.Value(i); text.IsName(i) && !text.Is(i+1, "(") && hasColumn(table, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func hasColumn(table *catalog.Table, name string) bool {
	return slices.Contains(columnNames(table), name)
}

func columnNames(table *catalog.Table) []string {
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	return names
}

// yaml writes the keys of a rule.
func (l versionLog) yaml() string {
	keys := "key: " + sequence(l.key) + ", version: " + scalar(l.version)
	if l.deleted != "" {
		keys += ", deleted: " + scalar(l.deleted)
	}
	return keys
}
