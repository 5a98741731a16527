package statement

import (
	"cmp"
	"fmt"

	"github.com/ClickHouse/ch-go/proto"
)

// Reason is why the proxy turns a request away, whatever tables it reads.
type Reason struct {
	Label string // in the metrics
	// NativeLabel takes Label's place on the native protocol, if it is set.
	NativeLabel string
	Code        proto.Error
	Remedy      string // unless a refusal has a better one
}

// Reasons lists them all. The manual has a row for each.
var Reasons []*Reason

func reason(r Reason) *Reason {
	Reasons = append(Reasons, &r)
	return &r
}

// The reasons that concern a connection.
var (
	Network = reason(Reason{
		Label: "network", Code: proto.ErrIPAddressNotAllowed, Remedy: "Add its network to listen.allow_networks in the policy",
	})
	ConnectionLimit = reason(Reason{
		Label: "connection_limit", Code: proto.ErrTooManySimultaneousQueries,
		Remedy: "Try again later, or raise limits.max_connections in the policy",
	})
	HandshakeTimeout = reason(Reason{
		Label: "handshake_timeout", Code: proto.ErrSocketTimeout, Remedy: "Raise limits.handshake_timeout in the policy",
	})
)

// The reasons that concern a request's size.
var (
	TooLarge = reason(Reason{
		Label: "too_large", NativeLabel: "size_limit", Code: proto.ErrQueryIsTooLarge,
		Remedy: "Shorten it, or raise limits.max_query_bytes in the policy",
	})
	TablesNotHeld = reason(Reason{
		Label: "form_not_held", NativeLabel: "size_limit", Code: proto.ErrQueryIsTooLarge,
		Remedy: "Send smaller external tables, or give the spool more room",
	})
	TooDeep = reason(Reason{
		Label: "nesting_limit", Code: proto.ErrTooDeepAst, Remedy: "Flatten it, or raise limits.max_nesting in the policy",
	})
	StatementMemory = reason(Reason{
		Label: "statement_memory", Code: proto.ErrMemoryLimitExceeded,
		Remedy: "Try again later, or raise limits.memory_bytes in the policy",
	})
	WindowMemory = reason(Reason{
		Label: "window_memory", Code: proto.ErrMemoryLimitExceeded,
		Remedy: "Try again later, or compress at a lower level or in smaller frames",
	})
)

// The reasons that concern how a request is written or sent.
var (
	Unreadable    = reason(Reason{Label: "unreadable_request", NativeLabel: "malformed_request", Code: proto.ErrBadArguments})
	NoLength      = reason(Reason{Label: "unreadable_request", Code: proto.ErrHTTPLengthRequired, Remedy: "Send one of them"})
	Unsupported   = reason(Reason{Label: "unsupported_request", NativeLabel: "unsupported_client", Code: proto.ErrNotImplemented})
	ClientStalled = reason(Reason{Label: "client_stalled", Code: proto.ErrSocketTimeout})
	LoginMethod   = reason(Reason{
		Label: "login_method", Code: proto.ErrAuthenticationFailed, Remedy: "Log in with a user name and a password",
	})
	UnknownPath  = reason(Reason{Label: "unknown_path", Code: proto.ErrNotImplemented, Remedy: "Send statements to / or /query"})
	BadHint      = reason(Reason{Label: "bad_hint", Code: proto.ErrBadArguments, Remedy: "Correct or remove the comment"})
	NoHTTPServer = reason(Reason{
		Label: "no_http_upstream", Code: proto.ErrNoElementsInConfig, Remedy: "Set upstreams[].http in the policy, or pass --upstream-http",
	})
)

// The reasons that concern a read which the proxy cannot see.
var (
	LateSubquery = reason(Reason{
		Label: "late_subquery", Code: proto.ErrNotImplemented, Remedy: "Send such rows in a smaller INSERT, or use INSERT … SELECT",
	})
	OpaqueTables  = reason(Reason{Label: "opaque_tables", Code: proto.ErrNotImplemented, Remedy: "Turn on compression in the client"})
	TemporaryView = reason(Reason{
		Label: "temporary_view", Code: proto.ErrNotImplemented,
		Remedy: "Use a subquery, a lasting view, or CREATE TEMPORARY TABLE … AS SELECT",
	})
)

// The reasons that concern a read which needs the latest rows.
var (
	ReplicaBehind = reason(Reason{
		Label: "replica_behind", Code: proto.ErrAllReplicasAreStale,
		Remedy: "Try again, and see system.replicas and system.replication_queue there",
	})
	ReplicaUnchecked = reason(Reason{Label: "replica_unchecked", Code: proto.ErrNotImplemented})
)

// The reasons that concern the servers.
var (
	SchemaChanged = reason(Reason{Label: "schema_changed", Code: proto.ErrTableIsDropped, Remedy: "Send it again"})
	OldServer     = reason(Reason{Label: "old_server", Code: proto.ErrNotImplemented, Remedy: "Upgrade the server"})
)

// The reasons of a statement that could not be planned. Its client gets the error that came up.
var (
	ServerError        = reason(Reason{Label: "server_error", Remedy: "Look for that error in system.query_log. The client was sent its full text"})
	ClientGone         = reason(Reason{Label: "client_gone"})
	CatalogUnavailable = reason(Reason{Label: "catalog_unavailable", Remedy: "Check that the servers are up, and answer queries on their native port"})
)

// Because returns a refusal for this reason, whose cause is formatted as by fmt.Sprintf.
func (r *Reason) Because(cause string, args ...any) *Refusal {
	return &Refusal{Code: r.Code, Reason: r.Label, Cause: fmt.Sprintf(cause, args...), Remedy: r.Remedy, nativeLabel: r.NativeLabel}
}

// Advise replaces the remedy, and returns r.
func (r *Refusal) Advise(remedy string) *Refusal {
	r.Remedy = remedy
	return r
}

// Label returns the reason as the metrics have it for a protocol.
func (r *Refusal) Label(protocol Protocol) string {
	if protocol == Native {
		return cmp.Or(r.nativeLabel, r.Reason)
	}
	return r.Reason
}
