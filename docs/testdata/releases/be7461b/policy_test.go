package main

import (
	"fmt"
	"log"

	"chproxy-dedup/policy"
)

func ExampleIdentity_Read() {
	rules, err := policy.Parse("policies.yaml", []byte(`
callers: {checkout: {user: checkout}}
tables: [{match: "shop.*", freshness: 30s, callers: {checkout: exact}}]`))
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"checkout", "analyst"} {
		read := rules.Identify(policy.Caller{User: user}).Read("shop", "orders")
		fmt.Println(user, read.Freshness, read.Caller)
	}
	// Output:
	// checkout exact checkout
	// analyst 30s other
}

func ExampleRead_Tombstone() {
	rules, err := policy.Parse("policies.yaml", []byte(`
tables:
  - {match: "mirror.*", deleted: _peerdb_is_deleted}
  - {match: "mirror.*", deleted: _fivetran_deleted}`))
	if err != nil {
		log.Fatal(err)
	}
	hasColumns := func(t policy.Tombstone) bool { return t.Column == "_fivetran_deleted" }
	fmt.Println(rules.Identify(policy.Caller{}).Read("mirror", "users").Tombstone(hasColumns).Column)
	// Output: _fivetran_deleted
}
