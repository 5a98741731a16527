// Package catalog knows the server's tables, functions and settings as each
// login sees them.
//
// Nothing older than [MaxAge] is returned, and nothing read before the last
// [Catalog.Invalidate]. An answer in steady use is renewed in the background.
// While an answer stays the same so does its pointer, so a plan can be checked
// by comparing pointers. Answers are shared and must not be modified.
package catalog

import (
	"context"
	"crypto/sha256"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// MaxAge is how long DDL that bypasses the proxy can go unnoticed.
const MaxAge = 3 * time.Second

const (
	maxProfiles = 64
	maxViews    = 4096
	maxEntries  = 65536 // over all views
)

// Catalog is safe for concurrent use.
type Catalog struct {
	cluster     *pool.Cluster
	connections *connections
	account     atomic.Pointer[statement.Login] // nil without a catalog account
	views       *lru.Cache[loginKey, *View]
	entries     *lru.Cache[entryKey, *entry]
	// profiles lets logins share their list of settings, which takes some 300 kB.
	profiles *lru.Cache[[sha256.Size]byte, map[string]Setting]

	now         func() time.Time
	invalidated atomic.Pointer[time.Time]

	// Lookups outlive the request that began them, since others wait for them too.
	lookupCtx context.Context
	stop      context.CancelFunc
	lookups   sync.WaitGroup
}

// New returns an empty catalog. The account may be the zero value.
func New(cluster *pool.Cluster, account policy.Account) *Catalog {
	c := &Catalog{cluster: cluster, connections: newConnections(cluster), now: time.Now}
	// lru.New fails only for a size below one.
	c.views, _ = lru.New[loginKey, *View](maxViews)
	c.entries, _ = lru.New[entryKey, *entry](maxEntries)
	c.profiles, _ = lru.New[[sha256.Size]byte, map[string]Setting](maxProfiles)
	c.lookupCtx, c.stop = context.WithCancel(context.Background())
	c.SetAccount(account)
	return c
}

// SetAccount changes the catalog account, and invalidates.
func (c *Catalog) SetAccount(account policy.Account) {
	var login *statement.Login
	if account.User != "" {
		login = &statement.Login{User: account.User, Password: os.Getenv(account.PasswordEnv)}
	}
	c.account.Store(login)
	c.Invalidate()
}

// Invalidate retires every answer whose lookup has begun by now.
func (c *Catalog) Invalidate() {
	now := c.now()
	for {
		last := c.invalidated.Load()
		if last != nil && last.After(now) || c.invalidated.CompareAndSwap(last, &now) {
			return
		}
	}
}

// Close ends the running lookups and closes every connection.
func (c *Catalog) Close() {
	c.stop()
	c.lookups.Wait()
	c.connections.close()
}

// View is the catalog as one login sees it. The server checks the login at
// every lookup, and its errors are *ch.Exception.
type View struct {
	catalog *Catalog
	login   statement.Login
}

type loginKey struct {
	user, password, quotaKey, roles string
	address                         netip.Addr // only if a server is told of it
}

// For does no I/O. Equal logins share a view.
func (c *Catalog) For(login statement.Login) *View {
	key := loginKey{user: login.User, password: login.Password, quotaKey: login.QuotaKey, roles: strings.Join(login.Roles, "\x00")}
	if slices.ContainsFunc(c.cluster.Upstreams(), (*pool.Upstream).SendsAddress) {
		key.address = login.Address.Addr()
	}
	if view, ok := c.views.Get(key); ok {
		return view
	}
	view := &View{catalog: c, login: login}
	if first, ok, _ := c.views.PeekOrAdd(key, view); ok {
		return first
	}
	return view
}

// Privileged returns the catalog account's view, or v itself if there is no
// such account. What only that view shows must not reach v's caller.
func (v *View) Privileged() *View {
	if account := v.catalog.account.Load(); account != nil {
		return v.catalog.For(*account)
	}
	return v
}
