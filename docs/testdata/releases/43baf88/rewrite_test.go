package main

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
