package reads_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
	"chproxy-dedup/rewrite"
)

// planner plans as the proxy does, and leaves the sending to the test. Its clock stands still.
type planner struct {
	*reads.Planner
	who    policy.Identity
	tables *catalog.Catalog
}

func newPlanner(t testing.TB, rules string, thresholds reads.Thresholds) planner {
	t.Helper()
	file := fmt.Sprintf("version: 1\nupstreams: [{native: %q, http: %q}]\n%s", server.Native, server.URL(), rules)
	current, err := policy.Parse("policy.yaml", []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	cluster := pool.NewCluster([]pool.Server{{Native: server.Native}}, slog.New(slog.DiscardHandler))
	tables := catalog.New(cluster, policy.Account{})
	t.Cleanup(tables.Close)
	tables.Lookups().Stop()
	return planner{reads.NewPlanner(tables, thresholds), current.Identify(policy.Caller{User: "checkout"}), tables}
}

// forcing returns a planner that takes form wherever it can, and shares what p has looked up.
func (p planner) forcing(form rewrite.Form) planner {
	p.Planner = reads.NewPlanner(p.tables, reads.Forcing(form))
	return p
}

func (p planner) plan(t testing.TB, r read) *reads.Plan {
	t.Helper()
	stmt := &statement.Statement{SQL: r.SQL, Database: r.DB, Params: r.Params, Login: statement.Login{User: "checkout", Password: "checkout"}}
	for name := range r.settings {
		stmt.Settings = append(stmt.Settings, statement.Setting{Name: name, Value: r.settings.Get(name)})
	}
	plan, err := p.Plan(t.Context(), stmt, sqltext.Scan(r.SQL), p.who)
	if err != nil {
		t.Fatalf("%s: %v", r.SQL, err)
	}
	return plan
}

func formOf(plan *reads.Plan) rewrite.Form {
	for _, table := range plan.Tables {
		if table.Form != "" && table.Form != string(rewrite.Plain) {
			return rewrite.Form(table.Form)
		}
	}
	return rewrite.Plain
}

// run sends a read as planned.
func run(t testing.TB, r read, plan *reads.Plan) (string, error) {
	planned := r
	planned.SQL = plan.SQL
	answer, err := planned.postUnsettled(t.Context(), server.Endpoint, "checkout")
	return r.settled(answer), err
}

func TestTheCorpusIsExactWithEachCheaperFormForcedOn(t *testing.T) {
	t.Parallel()
	all := append(corpus(t), harderReads()...)
	all = append(all, read{DB: "shop", SQL: "SELECT order_id, ver AS {a:Identifier} FROM orders WHERE qty = 1", Params: map[string]string{"a": "qty"}})
	used, plain := 0, newPlanner(t, shopRules("auto"), reads.Thresholds{})
	for _, form := range reads.CheaperForms() {
		p := plain.forcing(form)
		for _, r := range all {
			plan := p.plan(t, r)
			if formOf(plan) != form {
				continue // it is then the plan that the other tests run
			}
			used++
			if got, err := run(t, r, plan); err != nil || got != r.sharedTruth(t) {
				t.Errorf("%s\ngot:\n%s\nerror: %v\nwant:\n%s", plan.SQL, got, err, r.sharedTruth(t))
			}
		}
	}
	if used < 20 {
		t.Errorf("only %d reads took a cheaper form", used)
	}
}

func TestAPlanIsReusedOnlyWhereItsLiteralsCannotMatter(t *testing.T) {
	t.Parallel()
	p := newPlanner(t, shopRules("auto"), reads.Forcing(rewrite.TopKeys))
	table := func(name string) read {
		return read{DB: "shop", SQL: "SELECT count() FROM {t:Identifier}", Params: map[string]string{"t": name}}
	}
	for _, c := range []struct {
		first, second read
		reused        bool
	}{
		{inShop("SELECT count() FROM orders WHERE qty = 1"), inShop("/* new */ SELECT count()\nFROM orders WHERE qty=2 -- end"), true},
		{inShop("SELECT count() FROM v_orders_by_status(st = 'new')"), inShop("SELECT count() FROM v_orders_by_status(st = 'paid')"), true},
		{inShop("SELECT count() FROM orders PREWHERE qty = 1 WHERE ver = 1"), inShop("SELECT count() FROM orders PREWHERE qty = 2 WHERE ver = 2"), true},
		{inShop("SELECT 1 FROM carts SETTINGS log_comment = 'a'"), inShop("SELECT 2 FROM carts SETTINGS log_comment = 'b'"), true},
		{inShop("SELECT count() FROM 'events'"), inShop("SELECT count() FROM 'orders'"), false},
		{inShop("SELECT count() FROM merge('^events$')"), inShop("SELECT count() FROM merge('^orders$')"), false},
		{inShop("SELECT amount FROM orders ORDER BY amount LIMIT 1"), inShop("SELECT amount FROM orders ORDER BY amount LIMIT 30"), false},
		{
			inShop("SELECT count() FROM tickets SETTINGS do_not_merge_across_partitions_select_final = 0"),
			inShop("SELECT count() FROM tickets SETTINGS do_not_merge_across_partitions_select_final = 1"), false,
		},
		{inShop("SELECT count() FROM customers"), read{DB: "crm", SQL: "SELECT count() FROM customers"}, false},
		{table("events"), table("account_log"), false},
	} {
		p.plan(t, c.first)
		plan := p.plan(t, c.second)
		if got, err := run(t, c.second, plan); err != nil || got != c.second.truth(t) || c.reused != (plan.Path == reads.Cached) {
			t.Errorf("after %s\n%s (%s) gave %s, %v", c.first.SQL, plan.SQL, plan.Path, got, err)
		}
	}
}

func TestTheServerSettlesWhatTheParserCannot(t *testing.T) {
	t.Parallel()
	p := newPlanner(t, shopRules("auto"), reads.DefaultThresholds())
	for sql, want := range map[string]reads.Path{
		"SELECT 1":                             reads.ByFinder,
		"SELECT count() FROM orders":           reads.ByParser,
		"FROM orders SELECT count()":           reads.ByServer, // the parser rejects it
		"select 1 from orders array join tags": reads.ByServer, // it invents a table
		"SELECT " + strings.Repeat("(", 900) + "1" + strings.Repeat(")", 900) + " FROM orders": reads.ByServer,
		"SELECT " + strings.Repeat("1 + ", 10_000) + "1 FROM orders":                           reads.ByServer,
		"SELECT 1 FROM orders WHERE qty IN (" + strings.Repeat("1, ", 300_000) + "1)":          reads.ByParser,
	} {
		if plan := p.plan(t, inShop(sql)); plan.Path != want || strings.Contains(sql, "orders") != strings.Contains(plan.SQL, "FINAL") {
			t.Errorf("%.60s went by %s, want %s", sql, plan.Path, want)
		}
	}
	// The finder takes this FROM for a column's name. The server knows better.
	wantRefusal(t, startShop(t), "checkout", inShop("SELECT count() FROM events STREAM JOIN customers ON 1"), "customers", "finds no table")
}

func TestAWindowNeedsEveryTableToHaveOneAndAWholeAnswer(t *testing.T) {
	t.Parallel()
	p := newPlanner(t, `tables:
  - {match: shop.orders, freshness: 30s}
  - {match: shop.customers, freshness: 10s}
  - {match: shop.products, freshness: exact}
  - {match: shop.v_orders_cast, freshness: 5s}
`, reads.DefaultThresholds())
	for sql, want := range map[string]time.Duration{
		"SELECT count() FROM orders":                                                          30 * time.Second,
		"SELECT count() FROM v_order_customers":                                               10 * time.Second,
		"SELECT count() FROM v_orders_cast":                                                   5 * time.Second,
		"SELECT count() FROM orders, products":                                                0,
		"SELECT count() FROM orders, events":                                                  0,
		"SELECT count() FROM orders, numbers(2)":                                              0,
		"SELECT count() FROM orders, system.one":                                              0,
		"SELECT dictGet('d', 'a', qty) FROM orders":                                           0,
		"SELECT count() FROM orders SETTINGS skip_unavailable_shards = 1":                     0,
		"SELECT qty FROM orders SETTINGS max_result_rows = 1, result_overflow_mode = 'break'": 0,
		"SELECT 1": 0,
	} {
		if got := p.plan(t, inShop(sql)).Window; got != want {
			t.Errorf("%s has the window %v, want %v", sql, got, want)
		}
	}
}

func BenchmarkPlanOfAKnownShape(b *testing.B) {
	const sql = `/* panel 7 */ SELECT toStartOfDay(o.created_at) AS day, o.status, sum(o.amount) AS total, count() AS n FROM shop.%s AS o
WHERE o.order_id >= %d AND o.created_at >= toDateTime(1735689600) AND o.currency IN ('EUR', 'GBP') GROUP BY day, o.status HAVING n > 1 ORDER BY day ASC, total DESC LIMIT 1000`
	p := newPlanner(b, shopRules("auto"), reads.DefaultThresholds())
	for _, table := range []string{"orders", "account_log", "v_paid_orders"} {
		b.Run(table, func(b *testing.B) {
			var stmts [64]statement.Statement
			for i := range stmts {
				stmts[i] = statement.Statement{SQL: fmt.Sprintf(sql, table, i), Login: statement.Login{User: "default"}}
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				stmt := &stmts[i%len(stmts)]
				if _, err := p.Plan(b.Context(), stmt, sqltext.Scan(stmt.SQL), p.who); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
