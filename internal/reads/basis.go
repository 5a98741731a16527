package reads

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/rewrite"
)

// basis is what a plan rests on. The catalog keeps an answer's pointer while
// it is unchanged, so checking seldom takes I/O.
type basis struct {
	off *shortcutsOff
	definitions
	server    *catalog.Server
	temporary []string
	settings  map[string]rewrite.Setting
	params    map[string]param
	estimates []*estimate
	rights    rights
	lineage   lineage
	// expires is set if the plan rests on something else that the catalog does not follow.
	expires time.Time
	// uncacheable is set if the plan must not be cached: a table that was missing may be there next time.
	uncacheable bool
}

type param struct {
	value string
	ok    bool
}

// definitions are the catalog's answers that DDL can change.
type definitions struct {
	// visible and hidden are the tables as the caller and as the catalog account were told of them; nil if missing.
	visible, hidden map[catalog.Name]*catalog.Table
	listings        []listing
	functions       *catalog.Functions
	reach           catalog.Reach
}

type listing struct {
	pattern    catalog.Pattern
	privileged bool
	found      *catalog.Listing
}

func (b *basis) holds(e *environment) bool {
	if b.server != e.server || b.off != e.off.Load() || !slices.Equal(b.temporary, e.temporary) ||
		!b.expires.IsZero() && e.catalog.Now().After(b.expires) || slices.ContainsFunc(b.estimates, (*estimate).due) ||
		!b.rights.current(e.ctx, e.view) {
		return false
	}
	for name, setting := range b.settings {
		if e.setting(name) != setting {
			return false
		}
	}
	for name, was := range b.params {
		if value, ok, err := e.stmt.Param(e.ctx, name); err != nil || (param{value, ok}) != was {
			return false
		}
	}
	if same, _ := b.lineage.unchanged(e.ctx, time.Time{}); !same {
		return false
	}
	same, _ := b.unchanged(e.ctx, e.view, time.Time{})
	return same
}

// unchanged compares with what the catalog has confirmed after since. With an error it is false.
func (d *definitions) unchanged(ctx context.Context, view *catalog.View, since time.Time) (bool, error) {
	if same, err := sameTables(ctx, view, d.visible, since); !same {
		return false, err
	}
	if same, err := sameTables(ctx, view.Privileged(), d.hidden, since); !same {
		return false, err
	}
	for _, l := range d.listings {
		asked := view
		if l.privileged {
			asked = view.Privileged()
		}
		if found, err := asked.MatchingSince(ctx, l.pattern, since); err != nil || !slices.Equal(found.Names, l.found.Names) {
			return false, err
		}
	}
	if d.functions == nil {
		return true, nil
	}
	functions, err := view.FunctionsSince(ctx, since)
	return functions == d.functions, err
}

func sameTables(ctx context.Context, view *catalog.View, known map[catalog.Name]*catalog.Table, since time.Time) (bool, error) {
	if len(known) == 0 {
		return true, nil
	}
	found, err := view.TablesSince(ctx, slices.Collect(maps.Keys(known)), since)
	for name, table := range known {
		if found[name] != table {
			return false, err
		}
	}
	return err == nil, err
}

// ErrOvertaken is the refusal of a read whose tables were redefined after it was planned.
var ErrOvertaken error = statement.SchemaChanged.Because(
	"DDL changed a table of this statement while it was on its way, so its answer might not be exact")

// Confirm is called once the server has begun to answer, and so has opened the tables. It returns
// [ErrOvertaken] unless they are sure to be those that were planned for. It asks the server only
// if DDL on them has overlapped the statement, and never through the client's session.
func (p *Plan) Confirm(ctx context.Context) error {
	overlaps := func() int { return p.catalog.Overlaps(ctx, p.basis.reach, p.began) }
	confirmed := true
	if n := overlaps(); n > 1 {
		confirmed = false
	} else if n == 1 {
		same, _ := p.basis.unchanged(ctx, p.view, p.catalog.Now())
		// More DDL can come during the comparison, and undo the first.
		confirmed = same && overlaps() <= 1
	}
	if confirmed {
		return nil
	}
	return cmp.Or(ctx.Err(), ErrOvertaken)
}

// Outdated asks the server whether DDL past this instance has changed the tables that the plan
// was made for. If so, the catalog has the new definitions afterwards. It is false if that cannot be told.
func (p *Plan) Outdated(ctx context.Context) bool {
	tables := p.basis.definitions
	tables.functions = nil // listing them costs the server more than most reads
	same, err := tables.unchanged(ctx, p.view, p.began)
	return !same && err == nil
}

// Began returns a time of the catalog's clock, after the statement arrived and before it was planned.
func (p *Plan) Began() time.Time { return p.began }

// Reach lists every table that the plan leads to, views and hidden ones too. It must not be shown to the caller.
func (p *Plan) Reach() []catalog.Name { return p.basis.reach.Names }

// ServerVersion is that of the server which the plan was made for.
func (p *Plan) ServerVersion() string { return p.basis.server.Version }

// Definition returns the CREATE statement of one of the plan's tables, or "". It must not be shown to the caller.
func (p *Plan) Definition(name catalog.Name) string {
	return cmp.Or(p.basis.visible[name], p.basis.hidden[name], &catalog.Table{}).Definition
}

// OldestAnswer returns when the query of a kept answer must have been sent, for that answer to serve this read.
func (p *Plan) OldestAnswer() time.Time {
	return p.catalog.ChangedAt(p.basis.reach, p.catalog.Now().Add(-p.Window))
}
