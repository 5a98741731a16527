// Package forms_test checks the cheaper forms against a real ClickHouse. The
// oracle is the same SQL on tables that hold only current rows.
package forms_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"log/slog"
	"net/url"
	"slices"
	"testing"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
	"chproxy-dedup/rewrite"
)

// schema creates live, whose duplicates stay unmerged, and merged with the current rows under the same names.
//
//go:embed testdata/schema.sql
var schema string

const rules = `tables:
  - {match: live.accounts, deleted: gone}
  - {match: live.tickets, key: [id], version: ver, deleted: gone}
  - {match: "*.log", key: [id], version: ver}
  - {match: "*.promised", freshness: exact, keys_stay_in_partition: true}
  - {match: "*.*", freshness: exact}
`

var server *chtest.Server

func TestMain(m *testing.M) {
	const paidOnly = "<databases><live><orders><filter>status = 'paid'</filter></orders>" +
		"<balances><filter>amount > 100</filter></balances></live></databases>"
	var err error
	if server, err = chtest.Start(chtest.Options{Users: chtest.User("paid_only", "default", paidOnly)}); err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	if err := server.RunScript(context.Background(), schema); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// planner plans as the proxy does for one user, and leaves the sending to the test.
type planner struct {
	*reads.Planner
	user, database string
	who            policy.Identity
}

func newPlanner(t *testing.T, user, database string, thresholds reads.Thresholds) planner {
	t.Helper()
	file := fmt.Sprintf("version: 1\nupstreams: [{native: %q, http: %q}]\n%s", server.Native, server.URL(), rules)
	current, err := policy.Parse("policy.yaml", []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	tables := catalog.New(pool.NewCluster([]pool.Server{{Native: server.Native}}, slog.New(slog.DiscardHandler)), policy.Account{})
	t.Cleanup(tables.Close)
	return planner{reads.NewPlanner(tables, thresholds), user, database, current.Identify(policy.Caller{User: user})}
}

func (p planner) plan(t *testing.T, sql string) *reads.Plan {
	t.Helper()
	stmt := &statement.Statement{
		SQL: sql, Database: p.database, Params: map[string]string{"seven": "7"},
		Login: statement.Login{User: p.user, Password: chtest.Password(p.user)},
	}
	plan, err := p.Plan(t.Context(), stmt, sqltext.Scan(sql), p.who)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return plan
}

// run returns the answer with its columns' names and types, or the error.
func (p planner) run(t *testing.T, sql string) string {
	values := url.Values{"database": {p.database}, "default_format": {"TSVWithNamesAndTypes"}, "param_seven": {"7"}}
	answer, err := server.Post(t.Context(), p.user, values, sql)
	if err != nil {
		return err.Error()
	}
	return answer
}

func takes(plan *reads.Plan, form rewrite.Form) bool {
	return slices.ContainsFunc(plan.Tables, func(table reads.Table) bool { return table.Form == string(form) })
}
