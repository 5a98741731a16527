// Package catalog knows the server's tables, functions and settings as each
// login sees them.
//
// A question has three results: an answer, which may be that there is no such
// thing; an error that is [Forbidden]; and any other error, which means that
// the server could not be asked and is never remembered.
//
// No definition is older than [MaxAge], or than a [Change] that has ended.
// While an answer stays the same so does its pointer, so a plan can be checked
// by comparing pointers. Answers are shared and must not be modified.
//
// This package runs a query as a caller only when it is asked a question.
// Only the catalog account renews ahead of time, and only what is in use.
package catalog

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// MaxAge is how long DDL that bypasses the proxy can go unnoticed.
const MaxAge = 3 * time.Second

const (
	maxProfiles = 64
	maxViews    = 4096
	maxEntries  = 65536 // over all logins, of tables and of other answers each
)

// Catalog is safe for concurrent use.
type Catalog struct {
	cluster     *pool.Cluster
	connections *connections
	occupancy   occupancy
	account     atomic.Pointer[identity] // nil without a catalog account
	views       *lru.Cache[loginKey, *View]
	lookups     *memo.Group
	answers     *memo.Memo[lookupKey, any]
	loads       *memo.Memo[lookupKey, map[Name]*Table]    // remembers nothing: definitions go into tables
	contents    *memo.Memo[lookupKey, map[Name]*Contents] // remembers nothing
	accesses    *memo.Memo[lookupKey, Access]
	tables      *lru.Cache[tableKey, *cachedTable]
	found       *lru.Cache[string, struct{}] // the names of the tables that any lookup has found
	// profiles lets logins share their list of settings, which takes some 300 kB.
	profiles *lru.Cache[[sha256.Size]byte, map[string]Setting]
	snapshot atomic.Pointer[map[Name]*Table] // once set, nothing expires
	onTable  atomic.Pointer[func(*Table)]
	rights   atomic.Pointer[rightsDigest] // the last one read

	changes changeLog
	// invalidated and rightsChanged retire all answers, and those about logins.
	invalidated, rightsChanged moment
	// newTable is when a table was first seen that may have just been created, together with a view that fills it.
	newTable moment
}

// New returns an empty catalog. The account may be the zero value.
func New(cluster *pool.Cluster, account policy.Account) *Catalog {
	return NewWithClock(cluster, account, new(memo.Clock))
}

// NewWithClock is New with the clock by which answers age.
func NewWithClock(cluster *pool.Cluster, account policy.Account, clock *memo.Clock) *Catalog {
	c := &Catalog{cluster: cluster, connections: new(connections), lookups: memo.NewGroup(clock)}
	c.answers = memo.New[lookupKey, any](c.lookups, maxEntries)
	c.loads = memo.New[lookupKey, map[Name]*Table](c.lookups, 0)
	c.contents = memo.New[lookupKey, map[Name]*Contents](c.lookups, 0)
	c.accesses = memo.New[lookupKey, Access](c.lookups, maxViews)
	// lru.New fails only for a size below one.
	c.views, _ = lru.New[loginKey, *View](maxViews)
	c.tables, _ = lru.New[tableKey, *cachedTable](maxEntries)
	c.found, _ = lru.New[string, struct{}](maxEntries)
	c.profiles, _ = lru.New[[sha256.Size]byte, map[string]Setting](maxProfiles)
	c.SetAccount(account)
	return c
}

// Now is the source of every time that is given to the catalog, or compared with one of its own.
func (c *Catalog) Now() time.Time { return c.lookups.Now() }

// Lookups is the group for other packages' memos. It is closed with the catalog.
func (c *Catalog) Lookups() *memo.Group { return c.lookups }

// Invalidate retires every answer whose lookup has begun by now.
func (c *Catalog) Invalidate() {
	now := c.Now()
	c.invalidated.advance(now)
	c.rightsChanged.advance(now)
}

// OnTable has each new or changed definition shown to notice, which must not block.
func (c *Catalog) OnTable(notice func(*Table)) { c.onTable.Store(&notice) }

// Knows does no I/O. It reports whether a lookup has found a table, written as by [Name.String].
func (c *Catalog) Knows(name string) bool { return c.found.Contains(name) }

// Close ends the running lookups and closes every connection.
func (c *Catalog) Close() {
	c.lookups.Close()
	c.connections.close()
}

// since returns when a lookup must have begun, if its answer lasts for life.
func (c *Catalog) since(life time.Duration) time.Time {
	if c.snapshot.Load() != nil {
		return time.Time{}
	}
	return latest(c.Now().Add(-life), c.invalidated.get())
}

// identity is a login with what has been learnt as that login.
type identity struct {
	catalog     *Catalog
	login       statement.Login
	isAccount   bool
	own         *View // for the lookups that all of its users share
	definitions definitions
	profile     atomic.Pointer[Server]       // the last one read, however old
	refused     atomic.Pointer[accountError] // the account's last login, if it failed
	// feeders and lastGrants are the last that were read. ownRightsChanged is when the grants were found to differ.
	feeders          atomic.Pointer[Feeders]
	lastGrants       atomic.Pointer[grants]
	ownRightsChanged moment
}

// View is the catalog as one login sees it. The server's errors are *ch.Exception.
type View struct {
	*identity
	// slots are those of the caller for whom the view asks, also when it asks as the account.
	slots      *slots
	privileged atomic.Pointer[View]
	wanted     wanted
}

// Login is the one that the view asks as.
func (v *View) Login() statement.Login { return v.login }

func (c *Catalog) newView(login statement.Login) *View {
	view := &View{identity: &identity{catalog: c, login: login}, slots: new(slots)}
	view.own = view
	return view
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
	view := c.newView(login)
	if first, ok, _ := c.views.PeekOrAdd(key, view); ok {
		return first
	}
	return view
}

// Privileged returns the catalog account's view, or v itself if there is no
// such account. What only that view shows must not reach v's caller.
func (v *View) Privileged() *View {
	account := v.catalog.account.Load()
	if account == nil || account == v.identity {
		return v
	}
	for {
		last := v.privileged.Load()
		if last != nil && last.identity == account {
			return last
		}
		v.privileged.CompareAndSwap(last, &View{identity: account, slots: v.slots})
	}
}
