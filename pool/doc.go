// Package pool reaches the ClickHouse servers behind the proxy.
//
// A [Cluster] knows which servers answer and how busy each is, and orders them
// for a read or for a key. An [Upstream] opens connections to one of them.
// A [Pool] logs in over the native protocol, and keeps those connections for
// later queries with the same login.
//
// Whether a statement may be sent again elsewhere is for the caller to judge.
package pool
