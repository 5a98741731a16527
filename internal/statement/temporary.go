package statement

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sqltext"
)

// readsOthers matches the engines that give the rows of other tables.
var readsOthers = regexp.MustCompile(`View$|^(Merge|Alias|Buffer|Distributed|Remote|Executable)(Pool|Secure)?$`)

// checkIndirect refuses a read that may name one of the temporary tables that
// read others. The catalog cannot see into a session, so what lies beneath is unknown.
func (s *Statement) checkIndirect(tables []string, settings map[string]string) error {
	if len(tables) == 0 {
		return nil
	}
	text := sqltext.Scan(s.SQL)
	at := slices.IndexFunc(tables, func(table string) bool { return mayName(text, settings, table) })
	if !text.Reads || at < 0 {
		return nil
	}
	return &Refusal{
		Reason: "temporary_view",
		Cause:  fmt.Sprintf("the statement cannot be read exactly: the temporary table %s reads other tables, which the proxy cannot see", sqltext.QuoteName(tables[at])),
		Remedy: "Use a subquery, a lasting view, or CREATE TEMPORARY TABLE … AS SELECT",
	}
}

func mayName(text *sqltext.Text, settings map[string]string, table string) bool {
	setsFilter := slices.ContainsFunc(tableSettings, func(name string) bool { return strings.Contains(text.SQL, name) })
	for i, token := range text.Tokens {
		inFilter := setsFilter && token.Kind == sqltext.String
		if text.IsNameParam(i) || text.IsName(i) && text.Value(i) == table || inFilter && strings.Contains(text.Value(i), table) {
			return true
		}
	}
	return slices.ContainsFunc(tableSettings, func(name string) bool { return strings.Contains(settings[name], table) })
}

// tableSettings have values that can name a table.
var tableSettings = []string{"additional_result_filter", "additional_table_filters", "implicit_table_at_top_level"}
