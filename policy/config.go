package policy

import (
	"net/netip"
	"time"
)

// Config is the part of a policy that says how the proxy runs.
type Config struct {
	DryRun    bool
	Listen    Listen
	Upstreams []Upstream
	Catalog   Account // with no user, each caller's own credentials
	Admin     Account // guards the status page
	Limits    Limits
	Pool      Pool
	Spool     Spool
	Cache     Cache
	Audit     Audit
}

// Listen says where clients connect, and which may.
type Listen struct {
	Native, HTTP, Admin string
	// AllowNetworks is required unless Native and HTTP are both on loopback.
	AllowNetworks []netip.Prefix
	// TrustedProxies are load balancers whose word on a client's address counts.
	TrustedProxies []netip.Prefix
	// ProxyProtocol expects a PROXY header from TrustedProxies.
	ProxyProtocol bool
	TLS           *TLS // nil for plain text
}

// TLS names PEM files, which are read again on every reload.
type TLS struct {
	CertFile, KeyFile string
	// CAFile verifies the peer. A listener with one demands a client
	// certificate; an upstream without one is checked against the system's roots.
	CAFile             string
	ServerName         string // upstreams only
	InsecureSkipVerify bool   // upstreams only
}

// Upstream is one of the interchangeable servers of a cluster.
type Upstream struct {
	Native string // host:port
	HTTP   string // a URL; empty if the server takes no HTTP
	// TLS secures the native port, and configures HTTP if its URL is https.
	TLS *TLS
	// ProxyProtocol sends a PROXY v1 header to the native port.
	ProxyProtocol bool
	// WakeTimeout, if set, lets the service sleep: an idle proxy does not check
	// it, and a statement waits this long for it to wake.
	WakeTimeout time.Duration
}

// Account is a login of the proxy's own. Its password comes from the environment.
type Account struct {
	User, PasswordEnv string
}

// Limits bound what a client can make the proxy hold.
type Limits struct {
	MaxQueryBytes    int64 // SQL text, without an INSERT's data
	MaxNesting       int   // depth of brackets
	MaxConnections   int   // of both listeners together
	MemoryBytes      int64 // all that clients together can make the proxy hold
	HandshakeTimeout time.Duration
	// DrainDelay is how long new clients are still served after SIGTERM, while /readyz fails.
	DrainDelay   time.Duration
	DrainTimeout time.Duration
}

// Pool bounds the native connections kept to upstreams.
type Pool struct {
	MaxIdle     int // per upstream and login
	IdleTimeout time.Duration
	MaxAge      time.Duration
}

// Spool bounds the inserts held while their token is derived.
type Spool struct {
	Dir            string // empty for the system's temporary folder
	MemoryBytes    int64  // per insert, before it moves to a file
	MaxInsertBytes int64
	MaxTotalBytes  int64
}

// Audit bounds the checks that run a sample of live reads again.
type Audit struct {
	// Budget is the share of time in which one check may be running, from 0 to 1.
	Budget float64
}

// Cache bounds the answers and the aggregate states that are kept.
type Cache struct {
	MaxBytes, MaxAnswerBytes int64
}

func defaultConfig() Config {
	return Config{
		Listen:    Listen{Native: "127.0.0.1:9001", HTTP: "127.0.0.1:8124", Admin: "127.0.0.1:9364"},
		Upstreams: []Upstream{{Native: "127.0.0.1:9000", HTTP: "http://127.0.0.1:8123"}},
		Limits: Limits{
			MaxQueryBytes:    16 << 20,
			MaxNesting:       1000,
			MaxConnections:   10000,
			MemoryBytes:      512 << 20,
			HandshakeTimeout: 10 * time.Second,
			DrainTimeout:     30 * time.Second,
		},
		Pool:  Pool{MaxIdle: 16, IdleTimeout: 30 * time.Second, MaxAge: 5 * time.Minute},
		Spool: Spool{MemoryBytes: 8 << 20, MaxInsertBytes: 4 << 30, MaxTotalBytes: 16 << 30},
		Audit: Audit{Budget: 0.01},
		Cache: Cache{MaxBytes: 256 << 20, MaxAnswerBytes: 16 << 20},
	}
}
