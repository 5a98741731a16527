package reads

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/rewrite"
)

// question is a query with a one-value answer that holds for catalog.MaxAge.
type question struct {
	epoch         uint64
	view          *catalog.View
	sql, database string
}

// answer keeps what was made of the value, which itself can be large.
type answer struct {
	asked       time.Time
	rejection   error // the server's
	text        string
	description rewrite.Description
}

var errNoAnswer = errors.New("this user's settings profile withholds the server's answer: remove its offset or result filter")

// ask runs a statement as the caller, with the profile's trimming of results
// turned off where the caller may.
func (e *environment) ask(query catalog.Query) ([][]string, error) {
	for _, name := range []string{"limit", "offset", "extremes"} {
		if !e.server.Settings[name].Readonly {
			query.Settings = append(query.Settings, statement.Setting{Name: name, Value: "0"})
		}
	}
	return e.view.Ask(e.ctx, query)
}

func (e *environment) remembered(sql string, digest func(value string) (answer, error)) (answer, error) {
	q := question{e.basis.epoch, e.view, sql, e.database}
	known, ok := e.answers.Get(q)
	if !ok || time.Since(known.asked) > catalog.MaxAge {
		asked := time.Now()
		rows, err := e.ask(catalog.Query{SQL: q.sql, Database: q.database})
		switch {
		case ch.IsException(err):
			known, err = answer{rejection: err}, nil
		case err == nil && len(rows) == 0:
			err = errNoAnswer
		case err == nil:
			known, err = digest(rows[0][0])
		}
		if err != nil {
			e.basis.fleeting = true
			return answer{}, err
		}
		known.asked = asked
		e.answers.Add(q, known)
	}
	e.expireBy(known.asked.Add(catalog.MaxAge))
	return known, known.rejection
}

func asText(value string) (answer, error) { return answer{text: value}, nil }

// expandProfile adds the settings that the request's `profile` or `compatibility` stands for.
func (e *environment) expandProfile() error {
	var chosen []string
	for _, name := range []string{"compatibility", "profile"} {
		if value, _ := e.stmt.Setting(name); value != "" {
			chosen = append(chosen, name+" = "+sqltext.QuoteString(value))
		}
	}
	if chosen == nil {
		return nil
	}
	const changed = "SELECT toJSONString(CAST(groupArray((name, value)), 'Map(String, String)')) FROM system.settings WHERE changed SETTINGS "
	found, err := e.remembered(changed+strings.Join(chosen, ", "), asText)
	if err != nil {
		return err
	}
	var implied map[string]string
	if err := json.Unmarshal([]byte(found.text), &implied); err != nil {
		return fmt.Errorf("read the settings of the request's profile: %w", err)
	}
	// Compatibility changes only defaults. A profile beats all that came before it.
	settings := maps.Clone(implied)
	maps.Copy(settings, e.settings)
	for _, setting := range e.stmt.Settings {
		if settings[setting.Name] = setting.Value; setting.Name == "profile" {
			maps.Copy(settings, implied)
		}
	}
	e.settings = settings
	return nil
}

// shards is 0 for a user who may not read system.clusters.
func (e *environment) shards(name string) int {
	cluster, err := e.view.Privileged().Cluster(e.ctx, name)
	e.expireBy(time.Now().Add(catalog.MaxAge))
	if cluster == nil || err != nil {
		return 0
	}
	return len(cluster.Shards)
}

// describe reads the query's plan. That is the only place where an ordinary
// user is shown its row policies.
func (e *environment) describe(query string) (rewrite.Description, error) {
	found, err := e.remembered("EXPLAIN json = 1, actions = 1, header = 1, optimize = 0 "+query, readPlan)
	return found.description, err
}

type planStep struct {
	Description  string
	Header       []planColumn
	FilterColumn string          `json:"Filter Column"`
	Expression   json.RawMessage // text for a join
	Prewhere     struct {
		RowFilter *struct {
			Column     string      `json:"Row level filter column"`
			Expression planActions `json:"Row level filter expression"`
		} `json:"Row level filter"`
	} `json:"Prewhere info"`
	Plans []planStep
}

type planColumn struct{ Name, Type string }

type planActions struct{ Inputs []planColumn }

func readPlan(value string) (answer, error) {
	var plans []struct{ Plan planStep }
	if err := json.Unmarshal([]byte(value), &plans); err != nil || len(plans) != 1 {
		return answer{}, fmt.Errorf("the server's EXPLAIN is not one plan in JSON: %w", errors.Join(err, errors.ErrUnsupported))
	}
	found := rewrite.Description{RowFilters: plans[0].Plan.rowFilters()}
	for _, column := range plans[0].Plan.Header {
		found.Columns = append(found.Columns, rewrite.Column{Name: column.Name, Type: column.Type})
	}
	return answer{description: found}, nil
}

func (s planStep) rowFilters() []rewrite.RowFilter {
	var filters []rewrite.RowFilter
	if f := s.Prewhere.RowFilter; f != nil {
		filters = append(filters, f.Expression.filter(f.Column))
	}
	if strings.Contains(s.Description, "Row-level security filter") {
		// Inputs that cannot be read stay a column without a name, which is in no key.
		actions := planActions{Inputs: make([]planColumn, 1)}
		_ = json.Unmarshal(s.Expression, &actions)
		filters = append(filters, actions.filter(s.FilterColumn))
	}
	for _, child := range s.Plans {
		filters = append(filters, child.rowFilters()...)
	}
	return filters
}

func (a planActions) filter(condition string) rewrite.RowFilter {
	filter := rewrite.RowFilter{Condition: condition}
	for _, input := range a.Inputs {
		filter.Columns = append(filter.Columns, input.Name)
	}
	return filter
}
