package reads

import (
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/rewrite"
)

// lookupTimeout leaves time to scan a table, as the DELETE that waits for it will.
const lookupTimeout = 10 * time.Minute

// lookUpRows reads what a statement that writes depends on, with the settings and parameters of that statement.
func (e *environment) lookUpRows(lookup rewrite.Lookup) ([]string, error) {
	e.basis.uncacheable = true
	query := catalog.Query{SQL: lookup.SQL, Database: lookup.Database, Params: e.stmt.Params, Timeout: lookupTimeout}
	for name, value := range e.settings {
		isNeutral := func(s statement.Setting) bool { return s.Name == name }
		if _, known := e.server.Settings[name]; known && !slices.ContainsFunc(statement.Neutral, isNeutral) {
			query.Settings = append(query.Settings, statement.Setting{Name: name, Value: value})
		}
	}
	for _, setting := range lookup.Settings {
		query.Settings = append(query.Settings, statement.Setting(setting))
	}
	rows, err := e.view.Ask(e.ctx, query)
	switch {
	case ch.IsException(err):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %w", rewrite.ErrUnanswered, err)
	case len(rows) != 1:
		return nil, fmt.Errorf("the server returned %d rows, and not one", len(rows))
	}
	return rows[0], nil
}
