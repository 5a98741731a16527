package reads

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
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
	// estimatesEnd is set by the first estimate, and bounds them all.
	estimatesEnd time.Time
	// basis grows with every answer given to the rewrite.
	basis basis
	// unfiltered are the tables and views on which the caller is known to have no row policy.
	unfiltered map[catalog.Name]bool
	// unanswered is a question about a view that the server could not be asked. A plan may do without.
	unanswered error
}

func (p *Planner) open(ctx context.Context, stmt *statement.Statement, who policy.Identity) (*environment, error) {
	state, err := stmt.Context(ctx)
	if err != nil {
		return nil, err
	}
	e := &environment{
		Planner: p, ctx: ctx, stmt: stmt, who: who,
		view: p.catalog.For(state.Login), settings: state.Settings, temporary: state.TemporaryTables,
	}
	if e.server, err = e.view.Server(ctx); err != nil {
		return nil, err
	}
	e.database = cmp.Or(state.Database, e.server.Database)
	e.basis = basis{server: e.server, temporary: e.temporary}
	implied, err := e.expandProfile()
	if err != nil {
		return nil, err
	}
	e.joinFilters(state.SessionSettings, implied)
	return e, nil
}

// joinFilters has the setting `filter` stand for all conditions that the server, since 26.8, puts around an HTTP request's query:
//
//	GET /?query=SELECT+*+FROM+t&filter=a>1&filter=b<2&c=3 -- c only with http_allow_filters_as_unrecognized_url_parameters
//
// They add to a filter of the session, of a profile that the request names, or of the user's profile.
func (e *environment) joinFilters(session, namedProfile map[string]string) {
	const filter = "filter"
	profile, known := e.server.Settings[filter]
	if !known || e.stmt.Protocol != statement.HTTP {
		return
	}
	takesOthers := !isNeutral(e.setting("http_allow_filters_as_unrecognized_url_parameters").Value)
	var conditions []string
	for _, given := range e.stmt.Settings {
		if _, isSetting := e.server.Settings[given.Name]; given.Name == filter {
			conditions = append(conditions, given.Value)
		} else if takesOthers && !isSetting {
			conditions = append(conditions, given.Name+" = "+given.Value)
		}
	}
	if conditions != nil {
		conditions = append(conditions, cmp.Or(namedProfile[filter], "1"), cmp.Or(session[filter], profile.Value, "1"))
		e.settings[filter] = "(" + strings.Join(conditions, "\n) AND (") + "\n)"
	}
}

func (e *environment) request() rewrite.Request {
	e.basis.settings = map[string]rewrite.Setting{}
	e.basis.off = e.off.Load()
	e.basis.rights.probes, e.unfiltered = map[string]probe{}, map[catalog.Name]bool{}
	e.basis.params = map[string]param{}
	e.basis.visible, e.basis.hidden = map[catalog.Name]*catalog.Table{}, map[catalog.Name]*catalog.Table{}
	request := rewrite.Request{
		SQL: e.stmt.SQL, Database: e.database, Temporary: e.temporary,
		Rule: e.rule, Table: e.tables(), Matching: e.matching, Feeders: e.feeders, Examine: e.examine, Function: e.function, Param: e.param,
		Setting: func(name string) rewrite.Setting {
			e.basis.settings[name] = e.setting(name)
			return e.basis.settings[name]
		},
		Shards: e.shards, Describe: e.describe, Rationed: e.isRationed, Lookup: e.lookUpRows,
		Cheaper: e.cheaper, Rows: e.rows, FormOff: e.basis.off.has,
	}
	if e.offline {
		request.Describe, request.Rationed, request.Lookup, request.Cheaper = nil, nil, nil, nil
	}
	return request
}

func (e *environment) setting(name string) rewrite.Setting {
	profile, known := e.server.Settings[name]
	value, given := e.settings[name]
	// The server ignores the value of an obsolete setting.
	if !given || profile.Obsolete {
		value = profile.Value
	}
	// A session or a request can make itself read-only.
	restricted := e.settings["readonly"] == "1" && e.server.Settings["readonly"].Value != "1"
	return rewrite.Setting{Value: value, Unknown: !known, Fixed: profile.Readonly || restricted}
}

func (e *environment) rule(database, table string) policy.Read {
	rule := e.who.Read(database, table)
	if e.plainest {
		rule.Strategy, rule.KeysStayInPartition = policy.StrategyAuto, false
	}
	return rule
}

func (e *environment) tables() func(rewrite.Name) (*rewrite.Table, error) {
	known := map[rewrite.Name]*rewrite.Table{}
	return func(name rewrite.Name) (*rewrite.Table, error) {
		if table, asked := known[name]; asked {
			return table, nil
		}
		if err := e.lookUp([]catalog.Name{name}); err != nil {
			return nil, err
		}
		if table := e.basis.visible[name]; table != nil {
			known[name] = table
		} else if table := e.basis.hidden[name]; table != nil {
			known[name] = table.AsHidden()
		}
		return known[name], nil
	}
}

// lookUp adds tables to the basis. It falls back on the catalog account for what the caller cannot see.
func (e *environment) lookUp(names []catalog.Name) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name catalog.Name) bool {
		_, visible := e.basis.visible[name]
		_, hidden := e.basis.hidden[name]
		return visible || hidden
	})
	if len(names) == 0 {
		return nil
	}
	asked := e.catalog.Now()
	visible, err := e.view.TablesSince(e.ctx, names, time.Time{})
	if err != nil {
		return err
	}
	var hidden map[catalog.Name]*catalog.Table
	unseen := slices.DeleteFunc(slices.Clone(names), func(name catalog.Name) bool { return visible[name] != nil })
	if account := e.view.Privileged(); account != e.view && len(unseen) > 0 {
		if hidden, err = account.TablesSince(e.ctx, unseen, time.Time{}); err != nil {
			return err
		}
	}
	e.basis.reach.Names = append(e.basis.reach.Names, names...)
	for _, name := range names {
		if hidden[name] != nil {
			e.basis.hidden[name] = hidden[name]
			e.restOnRights(asked)
		} else {
			e.basis.visible[name] = visible[name]
			e.basis.uncacheable = e.basis.uncacheable || visible[name] == nil
		}
	}
	return nil
}

func (e *environment) expireBy(deadline time.Time) {
	if e.basis.expires.IsZero() || deadline.Before(e.basis.expires) {
		e.basis.expires = deadline
	}
}

// matching lists what the catalog account sees as well, which a definer may read. It loads them all at once.
func (e *environment) matching(pattern rewrite.Pattern) ([]rewrite.Name, error) {
	var all []catalog.Name
	for _, view := range slices.Compact([]*catalog.View{e.view, e.view.Privileged()}) {
		found, err := view.Matching(e.ctx, pattern)
		if catalog.AccountFailed(err) && e.view.SeesAllOf(e.ctx, pattern) {
			e.basis.uncacheable = true
			continue
		}
		if err != nil {
			return nil, err
		}
		e.basis.listings = append(e.basis.listings, listing{pattern, view != e.view, found})
		all = append(all, found.Names...)
	}
	e.basis.reach.Patterns = append(e.basis.reach.Patterns, pattern.Matcher())
	slices.SortFunc(all, catalog.Name.Compare)
	all = slices.Compact(all)
	return all, e.lookUp(all)
}

func (e *environment) function(name string) (_ string, err error) {
	if e.basis.functions == nil {
		if e.basis.functions, err = e.view.Functions(e.ctx); err != nil {
			return "", err
		}
	}
	return e.basis.functions.Definitions[name], nil
}

func (e *environment) param(name string) (string, bool, error) {
	value, ok, err := e.stmt.Param(e.ctx, name)
	e.basis.params[name] = param{value, ok}
	return value, ok, err
}
