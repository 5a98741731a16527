package main

import (
	"fmt"
	"log/slog"

	"chproxy-dedup/pool"
)

// Every instance sends one key to the same server, in whatever order its policy lists them.
func ExampleCluster_ForKey() {
	first, second := pool.Server{Native: "127.0.0.1:9000"}, pool.Server{Native: "127.0.0.2:9000"}
	here := pool.NewCluster([]pool.Server{first, second}, slog.Default())
	defer here.Close()
	there := pool.NewCluster([]pool.Server{second, first}, slog.Default())
	defer there.Close()

	fmt.Println(here.ForKey("session-7")[0].Name() == there.ForKey("session-7")[0].Name())
	// Output: true
}
