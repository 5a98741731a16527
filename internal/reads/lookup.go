package reads

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/rewrite"
)

// lookupTimeout leaves time to scan a table, as the statement that waits for it would.
const lookupTimeout = 10 * time.Minute

// asStatement gives a query the statement's database, parameters and settings. Its own settings win.
func (e *environment) asStatement(query catalog.Query) catalog.Query {
	var settings []statement.Setting
	for name, value := range e.settings {
		isNeutral := func(s statement.Setting) bool { return s.Name == name }
		if _, known := e.server.Settings[name]; known && !slices.ContainsFunc(statement.Neutral, isNeutral) {
			settings = append(settings, statement.Setting{Name: name, Value: value})
		}
	}
	query.Settings, query.Database = append(settings, query.Settings...), cmp.Or(query.Database, e.database)
	query.Params, query.Timeout = e.stmt.Params, lookupTimeout
	return query
}

// lookUpRows reads what a statement that writes depends on.
func (e *environment) lookUpRows(lookup rewrite.Lookup) ([]string, error) {
	e.basis.uncacheable = true
	query := catalog.Query{SQL: lookup.SQL, Database: lookup.Database}
	for _, setting := range lookup.Settings {
		query.Settings = append(query.Settings, statement.Setting(setting))
	}
	rows, err := e.view.Ask(e.ctx, e.asStatement(query))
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
