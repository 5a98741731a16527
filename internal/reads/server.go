package reads

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

var errNoAnswer = errors.New("this user's settings profile withholds the server's answer: remove its offset or result filter")

// ask runs a statement as the caller.
func (e *environment) ask(query catalog.Query) ([][]string, error) { return e.view.Ask(e.ctx, query) }

// askValue runs a statement that gives one value.
func askValue(ctx context.Context, view *catalog.View, query catalog.Query) (string, error) {
	rows, err := view.Ask(ctx, query)
	if err != nil {
		return "", err
	}
	if len(rows) == 0 {
		return "", errNoAnswer
	}
	return rows[0][0], nil
}

// expandProfile adds the settings that the request's `profile` or `compatibility` stands for, and returns them.
func (e *environment) expandProfile() (implied map[string]string, _ error) {
	var chosen []string
	for _, name := range []string{"compatibility", "profile"} {
		if value, _ := e.stmt.Setting(name); value != "" {
			chosen = append(chosen, name+" = "+sqltext.QuoteString(value))
		}
	}
	if chosen == nil {
		return nil, nil
	}
	const changed = "SELECT toJSONString(CAST(groupArray((name, value)), 'Map(String, String)')) FROM system.settings WHERE changed SETTINGS "
	sql := statement.Uncounted(changed+strings.Join(chosen, ", "), "''")
	since, view := e.view.RightsSince(e.ctx, catalog.MaxAge), e.view
	found, err := catalog.Remember(e.ctx, view, sql, since, func(ctx context.Context) (*map[string]string, error) {
		value, err := askValue(ctx, view, catalog.Query{SQL: sql})
		if err != nil {
			return nil, err
		}
		var values map[string]string
		err = json.Unmarshal([]byte(value), &values)
		// Those that the proxy has sent with its query show as changed too.
		maps.DeleteFunc(values, func(name, value string) bool {
			return slices.Contains(statement.Neutral, statement.Setting{Name: name, Value: value})
		})
		return &values, err
	})
	if err != nil {
		return nil, err
	}
	implied = *found
	// Compatibility changes only defaults. A profile beats all that came before it.
	settings := maps.Clone(implied)
	maps.Copy(settings, e.settings)
	for _, setting := range e.stmt.Settings {
		if settings[setting.Name] = setting.Value; setting.Name == "profile" {
			maps.Copy(settings, implied)
		}
	}
	e.settings = settings
	return implied, nil
}

// shards is 0 if the server does not say, which makes the rewrite assume several.
func (e *environment) shards(name string) int {
	cluster, err := e.view.Privileged().Cluster(e.ctx, name)
	e.expireBy(e.catalog.Now().Add(catalog.MaxAge))
	if err != nil && !catalog.Forbidden(err) {
		e.unanswered = err
	}
	if cluster == nil {
		return 0
	}
	return len(cluster.Shards)
}
