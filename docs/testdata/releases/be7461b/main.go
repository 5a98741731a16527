package main

import (
	"fmt"
	"log"

	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

func main() {
	rules, err := policy.Parse("policies.yaml", []byte(`
callers: {checkout: {user: checkout}}
tables: [{match: shop.orders, callers: {checkout: exact}}]`))
	if err != nil {
		log.Fatal(err)
	}
	orders := &rewrite.Table{
		Name:   rewrite.Name{Database: "shop", Table: "orders"},
		Engine: "ReplacingMergeTree", EngineArgs: []string{"ver"}, SortingKey: "id",
		Columns: []rewrite.Column{{Name: "id", Type: "UInt64"}, {Name: "ver", Type: "UInt32"}},
	}
	result, err := rewrite.Exact(rewrite.Request{
		SQL:      "SELECT count() FROM orders",
		Database: "shop",
		Rule:     rules.Identify(policy.Caller{User: "checkout"}).Read,
		Table:    func(rewrite.Name) (*rewrite.Table, error) { return orders, nil },
	})
	if err != nil {
		log.Fatal(err) // a *rewrite.Refusal names the table, the cause and the remedy
	}
	fmt.Println(result.SQL)
}
