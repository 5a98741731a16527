// Command fetch downloads the test server ahead of `go test`, which would hide its progress.
package main

import (
	"log"

	"chproxy-dedup/internal/testkit/chtest"
)

func main() {
	if err := chtest.Install(); err != nil {
		log.Fatal(err)
	}
}
