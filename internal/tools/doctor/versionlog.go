package doctor

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// versionLog is the columns that make a plain MergeTree one.
type versionLog struct {
	key       []string
	version   string
	tombstone policy.Tombstone
}

// The names that people and CDC tools give these columns, the most telling first.
var (
	versionNames = []*regexp.Regexp{
		regexp.MustCompile(`(?i)^_*(peerdb_|cdc_|row_|record_|source_)?(ver|version|rev|revision|lsn)$`),
		regexp.MustCompile(`(?i)^_*(last_?)?(updated?|modified|changed)(_?(at|on|time|ts))?$|^_*(source_)?ts_ms$`),
	}
	identifier  = regexp.MustCompile(`(?i)(^|_)(uu)?id$`)
	orderedType = regexp.MustCompile(`^(Nullable\()?(U?Int\d|Date|Decimal)`)
)

// guessVersionLog goes by names alone, so its result is only ever a suggestion.
func guessVersionLog(table *catalog.Table) (log versionLog, likely bool) {
	if !isPlain(table) || table.Name.IsInner() || tool.IsHistory(table) || tool.IsOwn(table) {
		return log, false
	}
	for _, name := range versionNames {
		if log.version == "" {
			log.version = firstColumn(table, name, orderedType)
		}
	}
	if mark, found := findMark(table); found && mark.Tool == "" {
		log.tombstone = mark.Tombstone
	}
	log.key = sortingColumns(table, log.version)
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

// sortingColumns returns the columns that the sorting key uses, each once, less the version.
func sortingColumns(table *catalog.Table, version string) []string {
	var names []string
	for _, name := range table.Key().Columns() {
		if name != version && table.Has(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// yaml writes the keys of a rule.
func (l versionLog) yaml() string {
	var written []string
	if l.key != nil {
		written = append(written, "key: "+sequence(l.key))
	}
	if l.version != "" {
		written = append(written, "version: "+scalar(l.version))
	}
	if l.tombstone != (policy.Tombstone{}) {
		written = append(written, tombstoneYAML(l.tombstone))
	}
	return strings.Join(written, ", ")
}
