package statement

import (
	"context"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// CheckTemporary refuses a read that may name a temporary table which reads others, or which has duplicates
// and no FINAL. The catalog cannot see into a session, so the table's definition is unknown.
func (s *Statement) CheckTemporary(ctx context.Context, text *sqltext.Text) error {
	if s.Session == nil || !text.Reads {
		return nil
	}
	state, err := s.Context(ctx)
	for _, table := range state.TemporaryTables {
		name, inSession := state.temporaryEngines[table]
		switch traits := engine.Of(name); {
		case !inSession || !mayName(text, state.Settings, table):
		case traits.Source.ReadsTables():
			return TemporaryView.Because(
				"the statement cannot be read exactly: the temporary table %s reads other tables, which the proxy cannot see",
				sqltext.QuoteName(table))
		case traits.Collapses() && readsWithoutFinal(text, table):
			return TemporaryView.Because(
				"the statement cannot be read exactly: the temporary table %s is a %s, whose definition the proxy cannot see",
				sqltext.QuoteName(table), name).Advise("Read it with FINAL")
		}
	}
	return err
}

func readsWithoutFinal(text *sqltext.Text, table string) bool {
	return text.Depth > syntax.MaxDepth || slices.ContainsFunc(syntax.Parse(text).Sources, func(source *syntax.Source) bool {
		mayBeIt := source.Name.Text == table || source.Name.Param
		return source.Kind == syntax.Table && source.Database.Absent() && mayBeIt && !source.Final
	})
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
