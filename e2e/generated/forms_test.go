package generated_test

import (
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
	"chproxy-dedup/rewrite"
)

// forced plans as the proxy does, but takes a cheaper form wherever it fits. Small tables would never get one.
type forced struct {
	*world
	policy *policy.Policy
	// every takes all forms, and each of single takes one.
	every  *reads.Planner
	single []*reads.Planner
}

func (w *world) forceForms() forced {
	file := fmt.Sprintf("version: 1\nupstreams: [{native: %q, http: %q}]\n%s", server.Native, server.URL(), w.rules())
	parsed, err := policy.Parse("policy.yaml", []byte(file))
	if err != nil {
		w.Fatal(err)
	}
	cluster := pool.NewCluster([]pool.Server{{Native: server.Native}}, slog.New(slog.DiscardHandler))
	w.Cleanup(cluster.Close)
	tables := catalog.New(cluster, policy.Account{})
	w.Cleanup(tables.Close)
	f := forced{world: w, policy: parsed, every: reads.NewPlanner(tables, reads.Forcing(reads.CheaperForms()...))}
	for _, form := range reads.CheaperForms() {
		f.single = append(f.single, reads.NewPlanner(tables, reads.Forcing(form)))
	}
	return f
}

// variant is a read as the proxy would send it with some cheaper forms.
type variant struct {
	read
	forms []string
}

// variants returns each different way to send a read with a cheaper form.
func (f forced) variants(r read) []variant {
	all := []variant{f.plan(f.every, r)}
	if all[0].forms == nil {
		return nil
	}
	for _, planner := range f.single {
		v := f.plan(planner, r)
		if v.forms != nil && !slices.ContainsFunc(all, func(other variant) bool { return other.sql == v.sql }) {
			all = append(all, v)
		}
	}
	return all
}

func (f forced) plan(planner *reads.Planner, r read) variant {
	stmt := &statement.Statement{SQL: r.sql, Database: f.database, Login: statement.Login{User: r.user, Password: r.user}}
	for name := range r.settings {
		stmt.Settings = append(stmt.Settings, statement.Setting{Name: name, Value: r.settings.Get(name)})
	}
	plan, err := planner.Plan(f.Context(), stmt, sqltext.Scan(r.sql), f.policy.Identify(policy.Caller{User: r.user}))
	if err != nil {
		f.Errorf("%s\nhas no plan once a form is forced: %v", r.sql, err)
		return variant{}
	}
	v := variant{read: read{query{plan.SQL, r.sorted}, r.user, url.Values{}}}
	maps.Copy(v.settings, r.settings)
	for _, setting := range plan.Settings {
		v.settings.Set(setting.Name, setting.Value)
	}
	for _, table := range plan.Tables {
		if table.Form != "" && table.Form != string(rewrite.Plain) && !slices.Contains(v.forms, table.Form) {
			v.forms = append(v.forms, table.Form)
		}
	}
	return v
}
