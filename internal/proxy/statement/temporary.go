package statement

import (
	"context"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// CheckTemporary refuses a read that may name a temporary table which reads
// others. The catalog cannot see into a session, so what lies beneath is unknown.
func (s *Statement) CheckTemporary(ctx context.Context, text *sqltext.Text) error {
	if s.Session == nil || !text.Reads {
		return nil
	}
	state, err := s.Context(ctx)
	at := slices.IndexFunc(state.indirect, func(table string) bool { return mayName(text, state.Settings, table) })
	if at < 0 {
		return err
	}
	return TemporaryView.Because(
		"the statement cannot be read exactly: the temporary table %s reads other tables, which the proxy cannot see",
		sqltext.QuoteName(state.indirect[at]))
}

func mayName(text *sqltext.Text, settings map[string]string, table string) bool {
	setsFilter := slices.ContainsFunc(tableSettings, func(name string) bool { return strings.Contains(text.SQL, name) })
	if text.MayName(table) || setsFilter && text.HasStringWith(table) {
		return true
	}
	return slices.ContainsFunc(tableSettings, func(name string) bool { return strings.Contains(settings[name], table) })
}

// tableSettings have values that can name a table.
var tableSettings = []string{"additional_result_filter", "additional_table_filters", "implicit_table_at_top_level"}
