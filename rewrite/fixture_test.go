package rewrite_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// The cases run in the database d, against what this file describes.

const rules = `
  - {match: "d.*log", key: [k], version: v}
  - {match: d.history, freshness: eventual}
  - {match: "d.*", freshness: exact}
`

// columns takes definitions such as "k UInt8" and "m UInt8 MATERIALIZED".
func columns(definitions ...string) (all []rewrite.Column) {
	for _, definition := range definitions {
		fields := append(strings.Fields(definition), "")
		all = append(all, rewrite.Column{Name: fields[0], Type: fields[1], Kind: fields[2]})
	}
	return all
}

func inD(table string) rewrite.Name { return rewrite.Name{Database: "d", Table: table} }

var ksv = columns("k UInt32", "s String", "v UInt32")

// stored is a table that is sorted by k.
func stored(engine string, with []rewrite.Column, args ...string) rewrite.Table {
	return rewrite.Table{Engine: engine, EngineArgs: args, SortingKey: "k", Columns: with}
}

func changed(table rewrite.Table, change func(*rewrite.Table)) rewrite.Table {
	change(&table)
	return table
}

func view(query string) rewrite.Table {
	return rewrite.Table{Engine: "View", Query: query, Columns: ksv}
}

func front(engine, target, shardingKey string) rewrite.Table {
	return rewrite.Table{Engine: engine, Target: inD(target), Cluster: "two", ShardingKey: shardingKey, Columns: ksv}
}

func merge(children string) rewrite.Table {
	return rewrite.Table{Engine: "Merge", Children: &rewrite.Pattern{Database: "d", Table: children}, Columns: ksv}
}

var (
	replacing = stored("ReplacingMergeTree", ksv, "v")
	appended  = stored("MergeTree", ksv)
	signed    = columns("k UInt32", "sign Int8", "v UInt32")
)

var tables = map[string]rewrite.Table{
	"r":           replacing,
	"history":     replacing,
	"events":      appended,
	"keyless":     stored("MergeTree", columns("k UInt32", "_peerdb_is_deleted UInt8")),
	"log":         appended,
	"replicated":  stored("ReplicatedReplacingMergeTree", ksv, "v"),
	"deleting":    stored("ReplacingMergeTree", columns("k UInt32", "v UInt32", "gone UInt8"), "v", "gone"),
	"shared":      stored("SharedReplacingMergeTree", ksv, "v"),
	"future":      stored("FutureMergeTree", ksv),
	"aggregating": stored("SharedAggregatingMergeTree", columns("k UInt32", "n SimpleAggregateFunction(sum,UInt64)")),
	"coalescing":  stored("CoalescingMergeTree", columns("k UInt32", "s Nullable(String)")),
	"collapsing":  stored("CollapsingMergeTree", signed, "sign"),
	"versioned":   stored("SharedVersionedCollapsingMergeTree", signed, "sign", "v"),
	"sums":        stored("SummingMergeTree", columns("k UInt32", "x Int64", "y Int64", "s String")),
	"listed_sums": stored("SummingMergeTree", columns("k UInt32", "x Int64", "y Int64"), "x"),
	"map_sums":    stored("SummingMergeTree", columns("k UInt32", "aMap.id Array(UInt8)", "aMap.n Array(Int64)")),
	"typed_log":   stored("MergeTree", columns("k UInt32", "n Nullable(Int32)", "c LowCardinality(String)", "v Nullable(Int64)")),
	"json_log":    stored("MergeTree", columns("k UInt32", "j JSON", "v UInt32")),
	"wide_log":    stored("MergeTree", columns("k UInt32", "v UInt32", "m UInt32 MATERIALIZED", "a UInt32 ALIAS")),
	"sampled_log": changed(appended, func(t *rewrite.Table) { t.SamplingKey = "intHash32(v)" }),
	"text_log": changed(appended, func(t *rewrite.Table) {
		t.Definition = "CREATE TABLE t (INDEX i s TYPE text(tokenizer = ngrams(3)))"
	}),
	"indexed":     changed(replacing, func(t *rewrite.Table) { t.Definition = "CREATE TABLE t (INDEX i s TYPE minmax)" }),
	"moving":      changed(replacing, func(t *rewrite.Table) { t.PartitionKey = "s" }),
	"moving_sign": changed(stored("CollapsingMergeTree", signed, "sign"), func(t *rewrite.Table) { t.PartitionKey = "v" }),
	"daily": changed(stored("ReplacingMergeTree", columns("k UInt32", "at DateTime")), func(t *rewrite.Table) {
		t.SortingKey, t.PartitionKey = "k, toDate(at)", "toDate(at)"
	}),

	"v_r":       view("SELECT k, s, v FROM d.r WHERE s != ''"),
	"v_v":       view("SELECT * FROM d.v_r"),
	"v_events":  view("SELECT * FROM d.events"),
	"v_sums":    view("SELECT k FROM d.sums"),
	"v_by_s":    view("SELECT k FROM d.r PREWHERE s = {s:String}"),
	"v_fixed":   view("SELECT * FROM `d.v_by_s`(s = 'a')"),
	"v_scalar":  view("SELECT k, s, (SELECT max(v) FROM d.r) AS v FROM d.r"),
	"v_of_both": view("SELECT k, s, (SELECT count() FROM d.history) AS v FROM d.r"),
	"v_circle":  view("SELECT * FROM d.v_circle"),
	"totals":    stored("SummingMergeTree", columns("k UInt32", "n UInt64")),
	"to_totals": {Engine: "MaterializedView", Target: inD("totals"), Query: "SELECT k, count() AS n FROM d.r GROUP BY k"},
	"mv":        front("MaterializedView", "r", ""),
	"buffered":  front("Buffer", "r", ""), "buffered_sums": front("Buffer", "sums", ""),
	"by_key": front("Distributed", "r", "intHash32(k)"), "by_rand": front("Distributed", "r", "rand()"),
	"sums_by_rand": front("Distributed", "sums", "rand()"), "far": front("Distributed", "elsewhere", "k"),
	"merged": merge("^(r|events)$"), "mixed": merge("^(r|log|events)$"), "deep": merge("^(mv|log)$"), "of_views": merge("^v_r$"),
	"as_merge": {Engine: "Proxy", Columns: ksv, Definition: "CREATE TABLE d.as_merge (`k` UInt32) AS merge('d', '^r$')"},
}

var functions = map[string]string{
	"known":  "CREATE FUNCTION known AS x -> (x IN (SELECT k FROM d.r))",
	"double": "CREATE FUNCTION double AS x -> (x * 2)",
}

// users give the server's description of a query.
var users = map[string]func(query string) (rewrite.Description, error){
	"policy_on_key": rowPolicy("k"),
	"policy_on_s":   rowPolicy("s"),
	"describes": func(string) (rewrite.Description, error) {
		return rewrite.Description{Columns: columns("k UInt32", "n UInt64")}, nil
	},
	"busy": func(string) (rewrite.Description, error) {
		return rewrite.Description{}, fmt.Errorf("%w: too many queries", rewrite.ErrUnanswered)
	},
	"views_only": func(query string) (rewrite.Description, error) {
		if strings.Contains(query, "view(") {
			return rewrite.Description{}, errors.New("access denied")
		}
		return rewrite.Description{}, nil
	},
}

func rowPolicy(column string) func(string) (rewrite.Description, error) {
	return func(string) (rewrite.Description, error) {
		return rewrite.Description{RowFilters: []rewrite.RowFilter{{Condition: column + " = 1", Columns: []string{column}}}}, nil
	}
}

// switchedOn are the settings that the rewrite reads, and whose default is 1.
var switchedOn = strings.Fields(`enable_analyzer allow_experimental_analyzer enable_global_with_statement enable_scopes_for_with_statement
	enable_reads_from_query_cache enable_shared_storage_snapshot_in_query defer_partition_pruning_after_final use_partition_pruning
	use_skip_indexes_if_final use_skip_indexes_if_final_exact_mode apply_row_policy_after_final prefer_localhost_replica
	enable_scalar_subquery_optimization enable_positional_arguments enable_automatic_decision_for_merging_across_partitions_for_final single_join_prefer_left_table`)

func pairs(lines []string) map[string]string {
	values := map[string]string{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, "=")
		values[name] = value
	}
	return values
}

func definitionOf(table rewrite.Table) string {
	var items []string
	for _, column := range table.Columns {
		items = append(items, "`"+column.Name+"` "+column.Type)
	}
	return "CREATE TABLE t (" + strings.Join(items, ", ") + ")"
}

func findTable(name rewrite.Name) (*rewrite.Table, error) {
	var found *rewrite.Table
	if table, exists := tables[name.Table]; exists && name.Database == "d" {
		table.Name, table.Definition, found = name, cmp.Or(table.Definition, definitionOf(table)), &table
	}
	return found, nil
}

func findTables(pattern rewrite.Pattern) (names []rewrite.Name, _ error) {
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		if matches, _ := regexp.MatchString(pattern.Table, table); matches {
			names = append(names, inD(table))
		}
	}
	return names, nil
}

func requestOf(t testing.TB, c testCase) rewrite.Request {
	t.Helper()
	file := "version: 1\nupstreams: [{native: 'localhost:9000'}]\ntables:"
	for _, rule := range c.values("policy") {
		file += "\n  - " + rule
	}
	parsed, err := policy.Parse(c.place, []byte(file+rules))
	if err != nil {
		t.Fatal(err)
	}
	settings, params := map[string]string{"dialect": "clickhouse", "join_default_strictness": "ALL"}, pairs(c.values("param"))
	for _, name := range slices.Concat(switchedOn, review.Shortcuts(review.Steps...)) {
		settings[name] = "1"
	}
	maps.Copy(settings, pairs(c.values("setting")))
	user, readOnly := strings.CutPrefix(c.value("user"), "readonly")
	return rewrite.Request{
		SQL: c.value("query"), Database: "d", Temporary: []string{"scratch"},
		Rule: parsed.Identify(policy.Caller{}).Read, Table: findTable, Matching: findTables, Feeders: findFeeders,
		Function: func(name string) (string, error) { return functions[name], nil },
		Param:    func(name string) (string, bool, error) { return params[name], params[name] != "", nil },
		Setting: func(name string) rewrite.Setting {
			if slices.Contains(c.values("server"), "lacks "+name) {
				return rewrite.Setting{Unknown: true}
			}
			return rewrite.Setting{Value: settings[name], Fixed: readOnly}
		},
		Shards:   func(cluster string) int { return map[string]int{"one": 1, "two": 2}[cluster] },
		Lookup:   lookUp,
		Describe: users[strings.TrimSpace(user)],
		Cheaper:  func(offer rewrite.Offer) bool { return slices.Contains(c.values("form"), string(offer.Form)) },
	}
}

func findFeeders(name rewrite.Name) ([]rewrite.Name, error) {
	return map[rewrite.Name][]rewrite.Name{inD("totals"): {inD("to_totals")}}[name], nil
}

// lookUp answers as a server would that finds the one key 7, and a log whose history a swap would lose.
func lookUp(query rewrite.Lookup) ([]string, error) {
	if strings.Contains(query.SQL, "groupArray") {
		return []string{"1", "[(7)]", "Array(Tuple(UInt64))", "Array(Tuple(UInt64))", "1"}, nil
	}
	return []string{"1"}, nil
}
