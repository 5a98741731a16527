package reads

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// environment is what one statement is planned against.
type environment struct {
	*Planner
	ctx  context.Context
	stmt *statement.Statement
	who  policy.Identity

	view      *catalog.View
	server    *catalog.Server
	database  string
	settings  map[string]string // those of the session and the request
	temporary []string
	shape     shape
	// basis grows with every answer given to the rewrite.
	basis basis
}

// basis is what a plan rests on. The catalog keeps an answer's pointer while
// it is unchanged, so checking takes no I/O.
type basis struct {
	epoch     uint64
	server    *catalog.Server
	temporary []string
	settings  map[string]rewrite.Setting
	checks    []func(*environment) bool
	estimates []*estimate
	// expires is set if the server was asked something that the catalog does not follow.
	expires time.Time
	// fleeting rules caching out: a table that was missing may be there next time.
	fleeting bool
}

func (p *Planner) open(ctx context.Context, stmt *statement.Statement, who policy.Identity) (*environment, error) {
	epoch := p.epoch.Load()
	state, err := stmt.Context(ctx)
	if err != nil {
		return nil, err
	}
	e := &environment{Planner: p, ctx: ctx, stmt: stmt, who: who, view: p.catalog.For(state.Login), settings: state.Settings, temporary: state.TemporaryTables}
	if e.server, err = e.view.Server(ctx); err != nil {
		return nil, err
	}
	e.database = cmp.Or(state.Database, e.server.Database)
	e.basis = basis{epoch: epoch, server: e.server, temporary: e.temporary}
	return e, e.expandProfile()
}

func (b *basis) holds(e *environment) bool {
	if b.epoch != e.basis.epoch || b.server != e.server || !slices.Equal(b.temporary, e.temporary) ||
		!b.expires.IsZero() && time.Now().After(b.expires) || slices.ContainsFunc(b.estimates, (*estimate).due) {
		return false
	}
	for name, setting := range b.settings {
		if e.setting(name) != setting {
			return false
		}
	}
	return !slices.ContainsFunc(b.checks, func(holds func(*environment) bool) bool { return !holds(e) })
}

// relyOn asks a question of the catalog, and has it asked again whenever the plan is reused.
func relyOn[T comparable](e *environment, ask func(*environment) (T, error)) (T, error) {
	first, err := ask(e)
	e.basis.checks = append(e.basis.checks, func(later *environment) bool {
		again, err := ask(later)
		return err == nil && again == first
	})
	return first, err
}

func (e *environment) request() rewrite.Request {
	e.basis.settings = map[string]rewrite.Setting{}
	return rewrite.Request{
		SQL: e.stmt.SQL, Database: e.database, Temporary: e.temporary,
		Rule: e.rules(), Table: e.tables(), Matching: e.matching, Function: e.functions(), Param: e.param,
		Setting: func(name string) rewrite.Setting {
			e.basis.settings[name] = e.setting(name)
			return e.basis.settings[name]
		},
		Shards: e.shards, Describe: e.describe, Cheaper: e.cheaper,
	}
}

func (e *environment) setting(name string) rewrite.Setting {
	profile, known := e.server.Settings[name]
	value, given := e.settings[name]
	if !given {
		value = profile.Value
	}
	// A session or a request can make itself read-only.
	restricted := e.settings["readonly"] == "1" && e.server.Settings["readonly"].Value != "1"
	return rewrite.Setting{Value: value, Unknown: !known, Fixed: profile.Readonly || restricted}
}

// rules has a rule looked up again on reuse, since the policy may have been reloaded.
func (e *environment) rules() func(database, table string) policy.Read {
	known := map[rewrite.Name]policy.Read{}
	return func(database, table string) policy.Read {
		name := rewrite.Name{Database: database, Table: table}
		rule, asked := known[name]
		if !asked {
			rule = e.who.Read(database, table)
			known[name] = rule
			e.basis.checks = append(e.basis.checks, func(later *environment) bool { return reflect.DeepEqual(later.who.Read(database, table), rule) })
		}
		return rule
	}
}

// tables falls back on the catalog account for what the caller cannot see.
func (e *environment) tables() func(rewrite.Name) (*rewrite.Table, error) {
	known := map[rewrite.Name]*rewrite.Table{}
	return func(name rewrite.Name) (*rewrite.Table, error) {
		if table, asked := known[name]; asked {
			return table, nil
		}
		table, err := e.view.Table(e.ctx, name.Database, name.Table)
		view := e.view
		if table == nil && err == nil && view.Privileged() != view {
			// Nothing tells when the caller is granted it, so the plan does not last.
			view = view.Privileged()
			e.expireBy(time.Now().Add(catalog.MaxAge))
			table, err = view.Table(e.ctx, name.Database, name.Table)
		}
		if known[name] = nil; table == nil {
			e.basis.fleeting = true
			return nil, err
		}
		e.basis.checks = append(e.basis.checks, func(later *environment) bool {
			again, _ := view.Table(later.ctx, name.Database, name.Table) // an error comes with nil
			return again == table
		})
		known[name] = shapeOf(table, view != e.view)
		return known[name], nil
	}
}

func (e *environment) expireBy(deadline time.Time) {
	if e.basis.expires.IsZero() || deadline.Before(e.basis.expires) {
		e.basis.expires = deadline
	}
}

func shapeOf(t *catalog.Table, hidden bool) *rewrite.Table {
	table := &rewrite.Table{
		Name: rewrite.Name(t.ID()), Engine: t.Engine, EngineArgs: t.EngineArgs,
		SortingKey: t.SortingKey, PartitionKey: t.PartitionKey, SamplingKey: t.SamplingKey,
		Definition: t.CreateQuery, Query: t.AsSelect,
		Target: rewrite.Name(t.Target), Cluster: t.Cluster, ShardingKey: t.ShardingKey, Children: (*rewrite.Pattern)(t.Children),
		Hidden: hidden,
	}
	for _, column := range t.Columns {
		table.Columns = append(table.Columns, rewrite.Column{Name: column.Name, Type: column.Type, Kind: column.DefaultKind})
	}
	return table
}

// matching lists what the catalog account sees as well, which a definer may read.
func (e *environment) matching(pattern rewrite.Pattern) ([]rewrite.Name, error) {
	var names []rewrite.Name
	for _, view := range slices.Compact([]*catalog.View{e.view, e.view.Privileged()}) {
		listing, err := relyOn(e, func(e *environment) (*catalog.Listing, error) { return view.Matching(e.ctx, catalog.Pattern(pattern)) })
		if err != nil {
			return nil, err
		}
		for _, name := range listing.Names {
			names = append(names, rewrite.Name(name))
		}
	}
	slices.SortFunc(names, func(a, b rewrite.Name) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Table, b.Table))
	})
	return slices.Compact(names), nil
}

func (e *environment) functions() func(string) (string, error) {
	var known *catalog.Functions
	return func(name string) (_ string, err error) {
		if known == nil {
			if known, err = relyOn(e, func(e *environment) (*catalog.Functions, error) { return e.view.Functions(e.ctx) }); err != nil {
				return "", err
			}
		}
		return known.Definitions[name], nil
	}
}

func (e *environment) param(name string) (string, bool, error) {
	type param struct {
		value string
		ok    bool
	}
	found, err := relyOn(e, func(e *environment) (p param, err error) {
		p.value, p.ok, err = e.stmt.Param(e.ctx, name)
		return p, err
	})
	return found.value, found.ok, err
}
