package engine

import (
	"reflect"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var server *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }

func TestEveryEngineOfTheServerIsKnown(t *testing.T) {
	for line := range strings.Lines(server.Must(t, "SELECT name, supports_skipping_indices, supports_replication FROM system.table_engines")) {
		fields := strings.Fields(line)
		e := Of(fields[0])
		if _, known := engines[e.Family]; !known {
			t.Errorf("the engine %s is not in the table", fields[0])
		}
		if e.MergeTree != (fields[1] == "1") || e.Replicated != (fields[2] == "1") {
			t.Errorf("the server has %q, and the table %+v", fields, e)
		}
	}
	for name := range strings.FieldsSeq(server.Must(t,
		"SELECT engine FROM system.tables WHERE database = 'system' AND engine LIKE 'System%'")) {
		if Of(name).Source != Metadata {
			t.Errorf("%s is not metadata", name)
		}
	}
	for name := range strings.FieldsSeq(server.Must(t, "SELECT name FROM system.database_engines")) {
		if _, known := databases[name]; !known {
			t.Errorf("the database engine %s is not in the table", name)
		}
	}
}

func TestEveryTableFunctionOfTheServerIsKnown(t *testing.T) {
	for name := range strings.FieldsSeq(server.Must(t, "SELECT name FROM system.table_functions")) {
		if _, known := Function(name); !known {
			t.Errorf("the table function %s is not in the table", name)
		}
	}
	server.Must(t, "SELECT * FROM VALUES(1)", "SELECT * FROM FORMAT(TSV, '1')")
	for _, name := range []string{"VALUES", "FORMAT"} {
		if source, _ := Function(name); source != Generated {
			t.Errorf("%s has the source %d", name, source)
		}
	}
}

func TestWhatIsUnknownMayReadOtherTables(t *testing.T) {
	for _, name := range []string{"", "Future", "FutureMergeTree", "ReplicatedFutureMergeTree", "SharedFuture", "TableProxy"} {
		if e := Of(name); e != (Engine{Family: name}) || !e.Source.ReadsTables() || e.Tokens != UnsafeTokens {
			t.Errorf("%q is %+v", name, e)
		}
	}
	if source, known := Function("future"); known || !source.ReadsTables() {
		t.Errorf("an unknown function has the source %d", source)
	}
}

func TestSharedEnginesAreReplicated(t *testing.T) {
	want := Of("ReplicatedReplacingMergeTree")
	want.Shared = true
	if got := Of("SharedReplacingMergeTree"); got != want || got.Family != "ReplacingMergeTree" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEnginesCombineRowsAndTakeTokensAsTheServerDoes(t *testing.T) {
	database := server.Database(t)
	for _, clause := range []string{
		"MergeTree", "ReplacingMergeTree", "CollapsingMergeTree(sign)", "VersionedCollapsingMergeTree(sign, ver)", "SummingMergeTree",
		"AggregatingMergeTree", "CoalescingMergeTree", "Memory", "Log", "TinyLog", "StripeLog",
	} {
		name, _, _ := strings.Cut(clause, "(")
		e, table, final := Of(name), database+"."+name, ""
		if e.MergeTree {
			clause += " ORDER BY id SETTINGS non_replicated_deduplication_window = 10, allow_dimensions_outside_sorting_key = 1"
		}
		if e.Collapses() {
			final = " FINAL"
		}
		server.Must(t, "CREATE TABLE "+table+" (id UInt8, sign Int8, ver UInt8, n SimpleAggregateFunction(sum, UInt64), note Nullable(String)) "+
			"ENGINE = "+clause, "SYSTEM STOP MERGES "+table)
		insert := "INSERT INTO " + table + " SETTINGS insert_deduplication_token = "
		stored := server.Must(t, insert+"'a' VALUES (1, 1, 1, 1, 'x')", insert+"'a' VALUES (1, 1, 1, 1, 'x')", "SELECT count() FROM "+table)
		if (stored == "1") != (e.Tokens == HonoursTokens) {
			t.Errorf("%s stores %s of two equal inserts", name, stored)
		}
		madeUp := server.Must(t, insert+"'b' VALUES (1, 1, 1, 2, NULL)",
			"SELECT count() FROM (SELECT * FROM "+table+final+") WHERE (n, ifNull(note, '')) NOT IN ((1, 'x'), (2, ''))")
		if (madeUp == "0") != e.Combines.Picks() {
			t.Errorf("%s gives %s rows that were never stored", name, madeUp)
		}
	}
}

func TestRolesFollowTheArguments(t *testing.T) {
	for _, c := range []struct {
		engine string
		args   []string
		want   Roles
	}{
		{"ReplacingMergeTree", nil, Roles{}},
		{"ReplacingMergeTree", []string{"`my ver`", "gone"}, Roles{Version: "my ver", Deleted: "gone"}},
		{"ReplacingMergeTree", []string{"day", "(id, day)", "8192"}, Roles{}},
		{"ReplacingMergeTree", []string{"day", "intHash32(id)", "(id, intHash32(id))", "8192", "ver"}, Roles{Version: "ver"}},
		{"SharedReplacingMergeTree", []string{"'/t'", "'{replica}'", "ver"}, Roles{Version: "ver"}},
		{"CollapsingMergeTree", []string{"sign"}, Roles{Sign: "sign"}},
		{"VersionedCollapsingMergeTree", []string{"day", "id", "8192", "sign", "ver"}, Roles{Sign: "sign", Version: "ver"}},
		{"SummingMergeTree", []string{"tuple(a, n.b)"}, Roles{Listed: []string{"a", "n.b"}}},
		{"SummingMergeTree", []string{"day", "id", "8192"}, Roles{}},
		{"Distributed", []string{"two", "shop", "orders"}, Roles{}},
	} {
		if got := Of(c.engine).Roles(c.args); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s%q: got %+v, want %+v", c.engine, c.args, got, c.want)
		}
	}
}
