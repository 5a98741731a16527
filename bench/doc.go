// Package bench measures the proxy against a real ClickHouse, beside haproxy
// and plain FINAL. Run it with `make bench`. Each benchmark takes its own
// samples and runs once; a missed target is printed, and fails nothing.
package bench
