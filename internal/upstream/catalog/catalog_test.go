package catalog

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

var server *chtest.Server

// limited are profiles that shorten or reshape answers. Each has a user of its name.
var limited = map[string]string{
	"paged":     "<limit>1</limit><offset>2</offset><readonly>1</readonly>",
	"truncated": "<max_result_rows>1</max_result_rows><result_overflow_mode>break</result_overflow_mode><readonly>1</readonly>",
	"reshaped": "<extremes>1</extremes><aggregate_functions_null_for_empty>1</aggregate_functions_null_for_empty>" +
		"<empty_result_for_aggregation_by_empty_set>1</empty_result_for_aggregation_by_empty_set><readonly>1</readonly>",
	"older":   "<enable_analyzer>0</enable_analyzer><compatibility>23.8</compatibility><readonly>1</readonly>",
	"metered": "<max_rows_to_read>2</max_rows_to_read><max_result_bytes>10</max_result_bytes>",
	"broken":  breaking,
	"lenient": "<max_rows_to_read>2</max_rows_to_read><read_overflow_mode>break</read_overflow_mode><readonly>1</readonly>",
}

const breaking = "<max_rows_to_read>2</max_rows_to_read><read_overflow_mode>break</read_overflow_mode><max_block_size>2</max_block_size>"

func TestMain(m *testing.M) {
	options := chtest.Options{
		Config: "<merge_tree><non_replicated_deduplication_window>7</non_replicated_deduplication_window></merge_tree>",
		Profiles: "<stuck>" + breaking + "<readonly>1</readonly></stuck>" +
			"<bound><constraints><max_threads><max>4</max></max_threads><final><readonly/></final></constraints></bound>",
		Users: chtest.User("stuck", "stuck", "") + chtest.User("bound", "bound", "<default_database>system</default_database>") +
			chtest.User("outsider", "default", "<grants><query>GRANT INSERT ON granted.*</query></grants>"),
	}
	for name, settings := range limited {
		options.Profiles += fmt.Sprintf("<%s>%s</%[1]s>", name, settings)
		options.Users += chtest.User(name, name, "")
	}
	chtest.Main(m, &server, options)
}

func open(t testing.TB, account policy.Account, addresses ...string) *Catalog {
	var servers []pool.Server
	for _, address := range addresses {
		servers = append(servers, pool.Server{Native: address})
	}
	c := New(pool.NewCluster(servers, slog.New(slog.DiscardHandler)), account)
	t.Cleanup(c.Close)
	return c
}

func login(user string) statement.Login {
	return statement.Login{User: user, Password: chtest.Password(user)}
}

func viewOf(t testing.TB, user string) *View {
	return open(t, policy.Account{}, server.Native).For(login(user))
}

func mustTable(t testing.TB, view *View, database, name string) *Table {
	t.Helper()
	table, err := view.Table(t.Context(), database, name)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestTableHasKeysColumnsAndSettings(t *testing.T) {
	db := server.Database(t)
	server.Must(t, "CREATE TABLE "+db+".`it's` (z UInt8, v UInt8 DEFAULT 3, a String ALIAS toString(z)) ENGINE = ReplacingMergeTree(v)"+
		" PARTITION BY z % 2 ORDER BY (z, intHash32(z)) SAMPLE BY intHash32(z) SETTINGS non_replicated_deduplication_window = 5")
	view := viewOf(t, "viewer")
	got := mustTable(t, view, db, "it's")
	want := &Table{
		Name: Name{Database: db, Table: "it's"}, Engine: "ReplacingMergeTree", EngineArgs: []string{"v"},
		UUID: got.UUID, EngineFull: got.EngineFull, Definition: got.Definition,
		Settings:   map[string]string{"non_replicated_deduplication_window": "5", "index_granularity": "8192"},
		SortingKey: "z, intHash32(z)", PrimaryKey: "z, intHash32(z)", PartitionKey: "z % 2", SamplingKey: "intHash32(z)",
		Columns: []Column{
			{Name: "z", Type: "UInt8"}, {Name: "v", Type: "UInt8", Kind: "DEFAULT", DefaultExpression: "3"},
			{Name: "a", Type: "String", Kind: "ALIAS", DefaultExpression: "toString(z)"},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTargetsAndDependentsAreResolved(t *testing.T) {
	db := server.Database(t)
	script := strings.ReplaceAll(`CREATE TABLE $.t (k UInt8) ENGINE = MergeTree ORDER BY k;
CREATE TABLE $."TO" (k UInt8) ENGINE = MergeTree ORDER BY k;
CREATE MATERIALIZED VIEW $.outer TO $."TO" AS SELECT k FROM $.t;
CREATE MATERIALIZED VIEW $.inner ENGINE = MergeTree ORDER BY k AS SELECT k FROM $.t;
CREATE TABLE $.buffer AS $.t ENGINE = Buffer($, t, 1, 1, 1, 1, 1, 1, 1);
CREATE TABLE $.merge AS $.t ENGINE = Merge(REGEXP('^$'), '^(t|T.)');
`, "$", db)
	if err := server.RunScript(t.Context(), script); err != nil {
		t.Fatal(err)
	}
	view := viewOf(t, "default")
	if got, want := mustTable(t, view, db, "t").Dependents, []Name{{Database: db, Table: "inner"}, {Database: db, Table: "outer"}}; !slices.Equal(got, want) {
		t.Errorf("dependents: %v, want %v", got, want)
	}
	for name, want := range map[string]Name{"outer": {Database: db, Table: "TO"}, "buffer": {Database: db, Table: "t"}} {
		if got := mustTable(t, view, db, name).Target; got != want {
			t.Errorf("target of %s: %v, want %v", name, got, want)
		}
	}
	inner := mustTable(t, view, db, "inner").Target
	if got := mustTable(t, view, inner.Database, inner.Table); got == nil || got.Engine != "MergeTree" {
		t.Errorf("inner table %v: %+v", inner, got)
	}
	pattern := *mustTable(t, view, db, "merge").Children
	pattern.Database += "$"
	children, err := view.Matching(t.Context(), pattern)
	if want := []Name{{Database: db, Table: "TO"}, {Database: db, Table: "t"}}; err != nil || !slices.Equal(children.Names, want) {
		t.Errorf("children: %v, %v; want %v", children, err, want)
	}
}

func TestEngineClausesOfOtherServersAreUnderstood(t *testing.T) {
	for clause, want := range map[string]Table{
		"ReplicatedReplacingMergeTree('/p/{shard}', '{replica}', v, gone) ORDER BY k": {EngineArgs: []string{"v", "gone"}},
		"SharedSummingMergeTree('/p', 'r', (a, b)) ORDER BY k":                        {EngineArgs: []string{"(a, b)"}},
		"ReplicatedMergeTree ORDER BY (a, b)":                                         {},
		"Distributed(creds, table = 't')":                                             {EngineArgs: []string{"creds", "table = 't'"}},
		"Distributed('c', 'd', 'it\\'s', f(a, b), 'p')": {
			EngineArgs: []string{"'c'", "'d'", `'it\'s'`, "f(a, b)", "'p'"},
			Cluster:    "c", Target: Name{Database: "d", Table: "it's"}, ShardingKey: "f(a, b)",
		},
	} {
		got := schema.New(Table{Engine: clause[:strings.IndexAny(clause, "( ")], EngineFull: clause})
		want.Engine, want.EngineFull, want.Settings = got.Engine, clause, map[string]string{}
		if diff := cmp.Diff(&want, got); diff != "" {
			t.Errorf("%s: %s", clause, diff)
		}
	}
}

func TestWindowComesFromTheTableOrElseTheServer(t *testing.T) {
	server.Must(t, "CREATE DATABASE IF NOT EXISTS granted",
		"CREATE OR REPLACE TABLE granted.own (k UInt8) ENGINE = MergeTree ORDER BY k SETTINGS non_replicated_deduplication_window = 0",
		"CREATE OR REPLACE TABLE granted.plain (k UInt8) ENGINE = MergeTree ORDER BY k")
	const plain = "non_replicated_deduplication_window"
	admin, outsider := viewOf(t, "default"), viewOf(t, "outsider")
	for _, c := range []struct {
		view  *View
		table *Table
		want  Window
	}{
		{admin, mustTable(t, admin, "granted", "own"), Window{Setting: plain}},
		{admin, mustTable(t, admin, "granted", "plain"), Window{Blocks: 7, Setting: plain}},
		{outsider, mustTable(t, outsider, "granted", "plain"), Window{Setting: plain, Assumed: true}},
		{admin, &Table{Engine: "ReplicatedMergeTree"}, Window{Blocks: 10000, Age: time.Hour, Setting: "replicated_deduplication_window"}},
		{admin, &Table{Engine: "Memory"}, Window{}},
	} {
		if got, err := c.view.Window(t.Context(), c.table); err != nil || got != c.want {
			t.Errorf("%s: %+v, %v; want %+v", c.table.Name.Table, got, err, c.want)
		}
	}
}

func TestServerDescribesTheUsersProfile(t *testing.T) {
	info, err := viewOf(t, "bound").Server(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if info.Database != "system" || info.Version != server.Must(t, "SELECT version()") || !info.AtLeast(26, 7) || info.AtLeast(99, 0) {
		t.Errorf("database %q, version %q", info.Database, info.Version)
	}
	for line := range strings.SplitSeq(server.Must(t, "SELECT name, value FROM system.settings WHERE name LIKE '%analyzer'"), "\n") {
		if name, value, _ := strings.Cut(line, "\t"); info.Settings[name].Value != value {
			t.Errorf("%s is %q, and directly %q", name, info.Settings[name].Value, value)
		}
	}
	for setting, want := range map[statement.Setting]bool{
		{Name: "max_threads", Value: "4"}: true, {Name: "max_threads", Value: "5"}: false,
		{Name: "final", Value: "0"}: true, {Name: "final", Value: "1"}: false, {Name: "nonsense", Value: ""}: false,
	} {
		if got := info.Accepts(setting.Name, setting.Value); got != want {
			t.Errorf("Accepts(%v) = %v", setting, got)
		}
	}
	if info, err = viewOf(t, "viewer").Server(t.Context()); err != nil || info.Accepts("final", "1") {
		t.Errorf("a read-only user may set final, or: %v", err)
	}
}

func TestProfileLimitsNeverShortenAnAnswer(t *testing.T) {
	db := server.Database(t)
	for i := range 9 {
		server.Must(t, fmt.Sprintf("CREATE TABLE %s.t%d (a UInt8, b UInt8, c UInt8, d UInt8) ENGINE = Memory", db, i))
	}
	server.Must(t, "CREATE OR REPLACE FUNCTION twice AS x -> 2 * x")
	for user := range limited {
		t.Run(user, func(t *testing.T) {
			view := viewOf(t, user)
			table := mustTable(t, view, db, "t8")
			if table == nil || len(table.Columns) != 4 {
				t.Fatalf("table: %+v", table)
			}
			if again, err := view.TableSince(t.Context(), table.Name, time.Now()); again != table {
				t.Errorf("confirmed as %v, %v", again, err)
			}
			if table := mustTable(t, view, db, "absent"); table != nil {
				t.Errorf("absent table: %+v", table)
			}
			if listing, err := view.Matching(t.Context(), Pattern{Database: db, Table: "^t"}); err != nil || len(listing.Names) != 9 {
				t.Errorf("listing: %v, %v", listing, err)
			}
			if info, err := view.Server(t.Context()); err != nil || len(info.Settings) < 1000 {
				t.Errorf("settings are missing, or: %v", err)
			}
			if functions, err := view.Functions(t.Context()); err != nil || functions.Definitions["twice"] == "" {
				t.Errorf("functions: %v, %v", functions, err)
			}
		})
	}
	if listing, err := viewOf(t, "stuck").Matching(t.Context(), Pattern{Database: db, Table: "^t"}); err == nil {
		t.Errorf("a limit that cannot be lifted gave %v and no error", listing)
	}
}

func TestEachLoginSeesOnlyItsOwn(t *testing.T) {
	db := server.Database(t)
	server.Must(t, "CREATE TABLE "+db+".t (k UInt8) ENGINE = Memory")
	t.Setenv("CATALOG_PASSWORD", "dashboard")
	c := open(t, policy.Account{User: "dashboard", PasswordEnv: "CATALOG_PASSWORD"}, server.Native)
	outsider := c.For(login("outsider"))
	if mustTable(t, outsider.Privileged(), db, "t") == nil || mustTable(t, outsider, db, "t") != nil {
		t.Error("the account should see the table, and the outsider should not")
	}
	_, err := c.For(statement.Login{User: "dashboard", Password: "wrong"}).Table(t.Context(), db, "t")
	if !ch.IsErr(err, proto.ErrAuthenticationFailed) {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestChangesShowAfterMaxAgeOrInvalidateAndNewTablesAtOnce(t *testing.T) {
	db := server.Database(t)
	c := open(t, policy.Account{}, server.Native)
	advance, view := c.lookups.Advance, c.For(login("default"))
	if mustTable(t, view, db, "t") != nil {
		t.Fatal("the table exists before it is created")
	}
	server.Must(t, "CREATE TABLE "+db+".t (k UInt8) ENGINE = Memory")
	first := mustTable(t, view, db, "t")
	if advance(MaxAge); first == nil || mustTable(t, view, db, "t") != first {
		t.Fatal("a new table should show, and keep its pointer while it is unchanged")
	}
	for i, notice := range []func(){func() { advance(MaxAge) }, c.Invalidate} {
		server.Must(t, fmt.Sprintf("ALTER TABLE %s.t ADD COLUMN c%d UInt8", db, i))
		notice()
		if got := len(mustTable(t, view, db, "t").Columns); got != i+2 {
			t.Errorf("step %d: %d columns", i, got)
		}
	}
	server.Must(t, "DROP TABLE "+db+".t")
	if table, err := view.TableSince(t.Context(), Name{Database: db, Table: "t"}, c.Now()); table != nil || err != nil || mustTable(t, view, db, "t") != nil {
		t.Errorf("a dropped table is still there, or: %v", err)
	}
}

func TestAStampShowsEveryChangeOfASettledTable(t *testing.T) {
	db := server.Database(t)
	changes := []string{
		"ALTER TABLE $ ADD COLUMN c UInt8", "ALTER TABLE $ MODIFY SETTING non_replicated_deduplication_window = 9",
		"CREATE MATERIALIZED VIEW $_new ENGINE = Null AS SELECT k FROM $", "DROP VIEW $_old", "EXCHANGE TABLES $ AND $_twin", "DROP TABLE $", "",
	}
	var names []Name
	for i := range changes {
		name := Name{Database: db, Table: fmt.Sprint("t", i)}
		names = append(names, name)
		for _, sql := range []string{
			"CREATE TABLE $ (k UInt8) ENGINE = MergeTree ORDER BY k", "CREATE TABLE $_twin AS $",
			"CREATE MATERIALIZED VIEW $_old ENGINE = Null AS SELECT k FROM $",
		} {
			server.Must(t, strings.ReplaceAll(sql, "$", name.String()))
		}
	}
	view := viewOf(t, "default")
	var before map[Name]*Table
	chtest.Eventually(t, "every table has a stamp", func() bool {
		before, _ = view.TablesSince(t.Context(), names, time.Now())
		return !slices.ContainsFunc(names, func(name Name) bool {
			kept, _ := view.catalog.tables.Get(tableKey{view.identity, name})
			return kept == nil || kept.stamp == ""
		})
	})
	for i, ddl := range changes {
		if ddl != "" {
			server.Must(t, strings.ReplaceAll(ddl, "$", names[i].String()))
		}
		if after, err := view.TableSince(t.Context(), names[i], time.Now()); err != nil || (after == before[names[i]]) != (ddl == "") {
			t.Errorf("after %q: %+v, %v", ddl, after, err)
		}
	}
}

// holdReply stops the shim at the first reply that holds marker.
func holdReply(shim *chtest.Shim, marker string) (held chan struct{}, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	var once sync.Once
	shim.SetFilter(func(chunk chtest.Chunk) (int, bool) {
		if !chunk.ToServer && strings.Contains(string(chunk.Data), marker) {
			once.Do(func() { close(held); <-released })
		}
		return len(chunk.Data), false
	})
	return held, func() { close(released) }
}

func TestAnswerInFlightAcrossInvalidateIsNotKept(t *testing.T) {
	db := server.Database(t)
	server.Must(t, "CREATE TABLE "+db+".t (early UInt8) ENGINE = Memory")
	shim := chtest.NewShim(t, server.Native)
	c := open(t, policy.Account{}, shim.Address)
	view := c.For(login("default"))
	held, release := holdReply(shim, "early")
	var slow sync.WaitGroup
	slow.Go(func() { mustTable(t, view, db, "t") })
	<-held
	server.Must(t, "ALTER TABLE "+db+".t ADD COLUMN late UInt8")
	c.Invalidate()
	release()
	slow.Wait()
	if columns := mustTable(t, view, db, "t").Columns; len(columns) != 2 {
		t.Errorf("columns: %v", columns)
	}
}

func TestTheAccountRenewsAnAgingAnswerWithoutAWait(t *testing.T) {
	db := server.Database(t)
	server.Must(t, "CREATE TABLE "+db+".t (k UInt8) ENGINE = Memory")
	shim := chtest.NewShim(t, server.Native)
	c := open(t, policy.Account{User: "default"}, shim.Address)
	view := c.For(login("dashboard"))
	first := mustTable(t, view, db, "t")
	server.Must(t, "ALTER TABLE "+db+".t ADD COLUMN late UInt8")
	loaded, _ := c.tables.Get(tableKey{c.Account().identity, first.Name})
	held, release := holdReply(shim, "late")
	c.lookups.Advance(loaded.checked.Add(MaxAge - renewLead + time.Millisecond).Sub(c.Now()))
	if mustTable(t, view, db, "t") != first {
		t.Error("an answer within MaxAge was not used")
	}
	<-held
	release()
	chtest.Eventually(t, "the renewal lands", func() bool { return len(mustTable(t, view, db, "t").Columns) == 2 })
}

func TestLookupsFailOverAndBoundTheirConnections(t *testing.T) {
	dead, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	shim := chtest.NewShim(t, server.Native)
	view := open(t, policy.Account{}, dead, shim.Address).For(login("default"))
	ask := func() {
		rows, err := view.Ask(t.Context(), Query{SQL: "SELECT currentDatabase(), number FROM numbers(2)", Database: "system"})
		if diff := cmp.Diff([][]string{{"system", "0"}, {"system", "1"}}, rows); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	var askers sync.WaitGroup
	for range 3 * maxBusy {
		askers.Go(ask)
	}
	askers.Wait()
	if _, accepted := shim.Connections(); accepted > maxBusy+1 { // and one for the profile
		t.Errorf("%d connections", accepted)
	}
	shim.CutAll()
	ask()
}

func TestTablesListsEveryDatabase(t *testing.T) {
	first, second := server.Database(t), server.Database(t)
	server.Must(t, "CREATE VIEW "+first+".a AS SELECT 1", "CREATE VIEW "+first+".b AS SELECT 1, 2", "CREATE VIEW "+second+".a AS SELECT 1, 2, 3")
	tables, err := viewOf(t, "paged").Tables(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	widths := map[Name]int{}
	for _, table := range tables {
		if table.Name.Database == first || table.Name.Database == second || table.Name.Database == "system" {
			widths[table.Name] = len(table.Columns)
		}
	}
	if diff := cmp.Diff(map[Name]int{
		{Database: first, Table: "a"}: 1, {Database: first, Table: "b"}: 2, {Database: second, Table: "a"}: 3,
	}, widths); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkCachedTable(b *testing.B) {
	c, who := open(b, policy.Account{}, server.Native), login("dashboard")
	for b.Loop() {
		if table, err := c.For(who).Table(b.Context(), "system", "one"); table == nil {
			b.Fatal(err)
		}
	}
}
