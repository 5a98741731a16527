package catalog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

const (
	// maxChanges are remembered. One that is forgotten counts as having changed everything.
	maxChanges = 2048
	// overlapPatience is how long a read waits to learn whether the changes under way have run.
	overlapPatience = time.Second
)

// Change is a statement on its way through this instance that may change tables, functions or rights.
type Change struct {
	scope
	catalog *Catalog
	done    chan struct{} // closed by End
	ended   time.Time
}

// changeLog is the changes that are under way, and those that may have run.
type changeLog struct {
	lastRedefinition moment

	mu        sync.RWMutex // guards all below
	running   []*Change
	ended     []*Change // in order of their end
	forgotten time.Time // when the last one ended that is no longer listed
}

// Begin is called before a statement whose kind ChangesSchema is sent. The caller must End it.
func (c *Catalog) Begin(ctx context.Context, stmt *statement.Statement, text *sqltext.Text) *Change {
	change := &Change{scope: c.scopeOf(ctx, stmt, text), catalog: c, done: make(chan struct{})}
	log := &c.changes
	log.mu.Lock()
	defer log.mu.Unlock()
	log.running = append(log.running, change)
	return change
}

var (
	// beforeRunning are the errors with which a server turns a statement away whole.
	beforeRunning = []proto.Error{
		proto.ErrAuthenticationFailed, proto.ErrRequiredPassword, proto.ErrWrongPassword, proto.ErrUnknownUser, proto.ErrIPAddressNotAllowed,
		proto.ErrSyntaxError, proto.ErrReadonly, proto.ErrQueryIsProhibited, proto.ErrUnknownSetting, proto.ErrSettingConstraintViolation,
		proto.ErrUnknownQueryParameter, proto.ErrBadQueryParameter, proto.ErrTooDeepAst, proto.ErrTooBigAst, proto.ErrQuotaExpired,
		proto.ErrTooManySimultaneousQueries, proto.ErrQueryWithSameIDIsAlreadyRunning, proto.ErrClusterDoesntExist,
	}
	// beforeAStep are those with which it turns one step away. It checks the grants of all steps first, except with PARALLEL WITH.
	beforeAStep = []proto.Error{
		proto.ErrAccessDenied, proto.ErrUnknownDatabase, proto.ErrUnknownTable, proto.ErrDatabaseAlreadyExists, proto.ErrTableAlreadyExists,
		proto.ErrUnknownStorage, proto.ErrUnknownType, proto.ErrUnknownIdentifier, proto.ErrUnknownFunction, proto.ErrDuplicateColumn,
		proto.ErrNotFoundColumnInBlock, proto.ErrNotImplemented, proto.ErrSupportIsDisabled,
	}
)

// End retires what was known of the statement's tables, unless it is sure to have done nothing.
// code is that of the server's exception, or 0. A statement that failed may have done a part of its work.
func (change *Change) End(sent bool, code proto.Error) {
	c, log := change.catalog, &change.catalog.changes
	defer close(change.done)
	log.mu.Lock()
	defer log.mu.Unlock()
	log.running = slices.DeleteFunc(log.running, func(other *Change) bool { return other == change })
	rejected := slices.Contains(beforeRunning, code) || slices.Contains(beforeAStep, code) && !change.steps ||
		code == proto.ErrAccessDenied && !change.parallel
	if !sent || rejected || len(change.tables) == 0 {
		return
	}
	change.harmless = change.harmless || code != 0 && !change.steps
	change.ended = c.Now()
	if log.ended = append(log.ended, change); len(log.ended) > maxChanges {
		log.forgotten, log.ended = log.ended[0].ended, log.ended[1:]
	}
	if change.redefines {
		log.lastRedefinition.advance(change.ended)
	}
	if change.rights {
		c.rightsChanged.advance(change.ended)
	}
	if change.server {
		c.invalidated.advance(change.ended)
	}
}

// after returns the changes that ended after a time. The caller holds mu.
func (log *changeLog) after(since time.Time) []*Change {
	first, _ := slices.BinarySearchFunc(log.ended, since, func(change *Change, since time.Time) int { return change.ended.Compare(since) })
	return log.ended[first:]
}

// redefined reports whether a definition from before since may be out of date.
func (log *changeLog) redefined(table *Table, since time.Time) bool {
	if log.lastRedefinition.get().Before(since) {
		return false
	}
	log.mu.RLock()
	defer log.mu.RUnlock()
	return log.forgotten.After(since) || slices.ContainsFunc(log.after(since), func(change *Change) bool {
		return change.redefines &&
			(change.tables.has(table.Name) || change.sources.has(table.Name) || slices.ContainsFunc(table.Dependents, change.tables.has))
	})
}

// Reach is the tables that something depends on, whether they exist or not.
type Reach struct {
	Names    []Name
	Patterns []func(Name) bool // from Pattern.Matcher
}

func (r Reach) meets(change *Change) bool {
	for _, matches := range r.Patterns {
		for name := range change.tables {
			if matches(name) {
				return true
			}
		}
	}
	return slices.ContainsFunc(r.Names, change.tables.has)
}

// ChangedAt returns when the last statement through this instance ended that may
// have changed the tables or their rows, inserts apart. If that was before since, it returns since.
func (c *Catalog) ChangedAt(reach Reach, since time.Time) time.Time {
	log := &c.changes
	log.mu.RLock()
	defer log.mu.RUnlock()
	for _, change := range slices.Backward(log.after(since)) {
		if reach.meets(change) {
			return change.ended
		}
	}
	return latest(since, log.forgotten)
}

// Overlaps counts the statements that may have redefined the tables after since. After
// one, the definitions tell whether it did. Two can undo each other, as EXCHANGE does.
func (c *Catalog) Overlaps(ctx context.Context, reach Reach, since time.Time) int {
	ended, running := c.changes.overlapping(reach, since)
	if ended+len(running) < 2 {
		return ended + len(running)
	}
	ctx, cancel := context.WithTimeout(ctx, overlapPatience)
	defer cancel()
	for _, change := range running {
		select {
		case <-change.done:
		case <-ctx.Done():
		}
	}
	// Those that go on are waiting for mutations or copying rows, and would keep every read out.
	ended, running = c.changes.overlapping(reach, since)
	return ended + min(len(running), 1)
}

func (log *changeLog) overlapping(reach Reach, since time.Time) (ended int, running []*Change) {
	log.mu.RLock()
	defer log.mu.RUnlock()
	if log.forgotten.After(since) && log.lastRedefinition.get().After(since) {
		ended = 1
	}
	harmless := false
	for _, change := range log.after(since) {
		if change.redefines && reach.meets(change) {
			if harmless = harmless || change.harmless; !change.harmless {
				ended++
			}
		}
	}
	for _, change := range log.running {
		if change.redefines && reach.meets(change) {
			if harmless = harmless || change.harmless; !change.harmless {
				running = append(running, change)
			}
		}
	}
	if harmless && ended+len(running) == 0 {
		ended = 1
	}
	return ended, running
}
