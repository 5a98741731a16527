// Package statement describes one client request in the same terms for every
// protocol: what listeners hand to the pipeline, and the errors they get back.
package statement

import (
	"log/slog"
	"net/netip"
	"slices"
)

// Protocol names the way a statement arrived. It is a metric label.
type Protocol string

// The protocols of the two listeners.
const (
	Native Protocol = "native"
	HTTP   Protocol = "http"
)

// Login is what ClickHouse needs to act as the caller.
type Login struct {
	User     string // never empty: listeners fill in "default"
	Password string
	QuotaKey string
	Roles    []string       // nil means the user's default roles
	Address  netip.AddrPort // the real client, not a load balancer
}

// LogValue keeps the password out of logs.
func (l Login) LogValue() slog.Value { return slog.StringValue(l.User) }

// Setting is a ClickHouse setting with its value as plain text, without quotes.
type Setting struct {
	Name, Value string
}

// Statement is one request. It is used by one goroutine at a time.
type Statement struct {
	Protocol Protocol
	// SQL is the text as sent. On HTTP it ends where an INSERT's data begins.
	SQL   string
	Login Login
	// Database is the one that the client asked for, or empty for the user's
	// default. An earlier USE overrides it: see Context.
	Database   string
	ClientName string // the native client name of this query, or the User-Agent
	QueryID    string
	// Settings are the request's own, in wire order. The last of a name wins.
	Settings []Setting
	// Params hold values as HTTP carries them, in the Escaped format: the
	// native protocol's extra quoting is removed. Read them with Param.
	Params         map[string]string
	ExternalTables []string
	// HasTables tells that external tables or scalars come with the text, and
	// Opaque that their end cannot be found, so that more may follow unseen.
	HasTables, Opaque bool
	// NoCache asks for an answer that is not older than the request.
	NoCache bool
	// Session is nil when no earlier statement can have left state behind.
	Session *Session
}

// Setting returns the value that the request itself gives a setting.
func (s *Statement) Setting(name string) (value string, ok bool) {
	for _, setting := range slices.Backward(s.Settings) {
		if setting.Name == name {
			return setting.Value, true
		}
	}
	return "", false
}
