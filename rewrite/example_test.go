package rewrite_test

import (
	"errors"
	"fmt"
	"log"

	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

func ExampleExact() {
	orders := &rewrite.Table{
		Name:   rewrite.Name{Database: "shop", Table: "orders"},
		Engine: "ReplacingMergeTree", EngineArgs: []string{"ver"}, SortingKey: "id",
		Columns: []rewrite.Column{{Name: "id", Type: "UInt64"}, {Name: "status", Type: "String"}, {Name: "ver", Type: "UInt32"}},
	}
	request := rewrite.Request{
		SQL:      "SELECT count() FROM orders PREWHERE status = 'new'",
		Database: "shop",
		Rule:     func(_, _ string) policy.Read { return policy.Read{Freshness: policy.Exact} },
		Table: func(name rewrite.Name) (*rewrite.Table, error) {
			return map[rewrite.Name]*rewrite.Table{orders.Name: orders}[name], nil
		},
	}
	result, err := rewrite.Exact(request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.SQL)
	fmt.Println(result.Reads[0].Table, result.Reads[0].Strategy)

	// The result serves every statement of the same shape.
	fmt.Println(result.Apply("SELECT count() FROM orders PREWHERE status = 'paid'"))

	request.SQL = "SELECT count() FROM remote('other:9000', shop.orders)"
	_, err = rewrite.Exact(request)
	if refusal, refused := errors.AsType[*rewrite.Refusal](err); refused {
		fmt.Println(refusal.Table, refusal.Reason)
	}
	// Output:
	// SELECT count() FROM orders FINAL WHERE status = 'new'
	// shop.orders final
	// SELECT count() FROM orders FINAL WHERE status = 'paid' true
	// shop.orders remote_table
}

// mirror is a table that a change-data-capture tool fills.
var mirror = &rewrite.Table{
	Name:   rewrite.Name{Database: "crm", Table: "users"},
	Engine: "ReplacingMergeTree", EngineArgs: []string{"_version"}, SortingKey: "id",
	Columns: []rewrite.Column{{Name: "id", Type: "UInt64"}, {Name: "_version", Type: "UInt64"}, {Name: "_deleted", Type: "Bool"}},
}

func findMirror(name rewrite.Name) (*rewrite.Table, error) {
	return map[rewrite.Name]*rewrite.Table{mirror.Name: mirror}[name], nil
}

// The rules can come from a policy file, and differ by caller.
func ExampleExact_policy() {
	rules, err := policy.Parse("policies.yaml", []byte(`
version: 1
upstreams: [{native: "localhost:9000"}]
callers: {dashboard: {user: grafana}}
tables:
  - {match: "crm.*", freshness: exact, deleted: _deleted, callers: {dashboard: eventual}}
`))
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"billing", "grafana"} {
		result, err := rewrite.Exact(rewrite.Request{
			SQL: "SELECT count() FROM users", Database: "crm",
			Rule: rules.Identify(policy.Caller{User: user}).Read, Table: findMirror,
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.SQL)
	}
	// Output:
	// SELECT count() FROM (SELECT _t.* FROM `crm`.`users` AS _t FINAL WHERE _t.`_deleted` = 0) AS `users`
	// SELECT count() FROM users
}

// A refusal has a constant reason for programs, and a cause and a remedy for people.
func ExampleRefusal() {
	_, err := rewrite.Exact(rewrite.Request{
		SQL: "DELETE FROM users WHERE id IN (SELECT max(id) FROM users)", Database: "crm",
		Rule: func(_, _ string) policy.Read { return policy.Read{Freshness: policy.Exact} }, Table: findMirror,
	})
	if refusal, refused := errors.AsType[*rewrite.Refusal](err); refused && refusal.Reason == rewrite.ReasonMutation {
		fmt.Println(refusal.Table)
		fmt.Println(refusal.Remedy)
	}
	// Output:
	// crm.users
	// Store the subquery's result in a table first, and read that
}

// Apply reuses a result for other literals, unless the rewrite depends on them.
func ExampleResult_Apply() {
	result, err := rewrite.Exact(rewrite.Request{
		SQL: "SELECT * FROM users WHERE id = 1 SETTINGS use_query_cache = 0", Database: "crm",
		Rule: func(_, _ string) policy.Read { return policy.Read{Freshness: policy.Exact} }, Table: findMirror,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Apply("SELECT * FROM users WHERE id = 2 SETTINGS use_query_cache = 0"))
	_, reused := result.Apply("SELECT * FROM users WHERE id = 2 SETTINGS use_query_cache = 1")
	fmt.Println(reused)
	// Output:
	// SELECT * FROM users FINAL WHERE id = 2 SETTINGS use_query_cache = 0 true
	// false
}

func ExampleDetermines() {
	fmt.Println(rewrite.Determines("tenant, id", "cityHash64(tenant)"))
	fmt.Println(rewrite.Determines("tenant, id", "toYYYYMM(updated_at)"))
	// Output:
	// true
	// false
}
