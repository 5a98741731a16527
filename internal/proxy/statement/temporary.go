package statement

import (
	"context"
	"slices"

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
	if err != nil || len(state.temporaryEngines) == 0 {
		return err
	}
	texts, err := s.withSQLOfSettings(ctx, text, state.SessionSettings)
	for _, table := range state.TemporaryTables {
		name, inSession := state.temporaryEngines[table]
		switch traits := engine.Of(name); {
		case !inSession || !slices.ContainsFunc(texts, func(t *sqltext.Text) bool { return t.MayName(table) }):
		case traits.Source.ReadsTables():
			return TemporaryView.Because(
				"the statement cannot be read exactly: the temporary table %s reads other tables, which the proxy cannot see",
				sqltext.QuoteName(table))
		case traits.Collapses() && slices.ContainsFunc(texts, func(t *sqltext.Text) bool { return readsWithoutFinal(t, table) }):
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

// withSQLOfSettings returns the text and, as statements, the SQL that the server takes from its settings and the given ones, at any depth.
func (s *Statement) withSQLOfSettings(ctx context.Context, text *sqltext.Text, given map[string]string) ([]*sqltext.Text, error) {
	texts, seen := []*sqltext.Text{text}, map[Setting]bool{} // a parameter's value may name that parameter
	add := func(name, value string) {
		isRepeat := seen[Setting{name, value}]
		seen[Setting{name, value}] = true
		switch {
		case isRepeat:
		case name == "additional_table_filters":
			for _, condition := range sqltext.Scan(value).Strings() {
				texts = append(texts, sqltext.Scan("SELECT "+condition))
			}
		case name == "implicit_table_at_top_level":
			texts = append(texts, sqltext.Scan("SELECT * FROM "+sqltext.QuoteName(value)))
		case name == "additional_result_filter", slices.Contains(sqltext.Constructing, name):
			texts = append(texts, sqltext.Scan("SELECT "+value))
		}
	}
	for name, value := range given {
		add(name, value)
	}
	for _, setting := range s.Settings { // HTTP may repeat a filter
		add(setting.Name, setting.Value)
	}
	for i := 0; i < len(texts); i++ {
		for _, setting := range texts[i].Settings() {
			if setting.Param {
				var err error
				if setting.Value, _, err = s.Param(ctx, setting.Value); err != nil {
					return nil, err
				}
			}
			add(setting.Name, setting.Value)
		}
	}
	return texts, nil
}
