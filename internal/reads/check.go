package reads

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// checkPatience is how long a read waits for a check, before it runs without one.
const checkPatience = 5 * time.Second

// State is what a check has found on one server. It must not be modified.
type State struct {
	// Digest is equal for two checks of a read only if it gives the same answer at both.
	Digest answers.Validator
	// Basis is Digest without the parts and the SQL: the definitions, and the caller's rights and profile.
	Basis answers.Validator
	// Contents have an entry for each of the dependencies.
	Contents map[catalog.Name]*catalog.Contents
}

// Check asks a server for the state of the dependencies, by lookups that began after since. The
// caller's concurrent reads share them. An error is an *Unkeepable, or a failure of the server.
func (d *Dependencies) Check(ctx context.Context, upstream *pool.Upstream, since time.Time) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, d.plan.catalog.Lookups().Patience(checkPatience))
	defer cancel()
	askers, err := d.askers(ctx)
	if err != nil {
		return nil, err
	}
	access, err := d.checkAccess(ctx, askers.access, upstream, since)
	if err != nil {
		return nil, err
	}
	names := make([]catalog.Name, len(d.Tables))
	for i, table := range d.Tables {
		names[i] = table.Name
	}
	found, err := askers.parts.Contents(ctx, upstream, names, since)
	if err != nil {
		return nil, err
	}
	state := &State{Contents: make(map[catalog.Name]*catalog.Contents, len(names))}
	server := d.plan.basis.server
	basis := fmt.Appendf(access[:], "%q %q %q", server.Version, server.Timezone, d.plan.database)
	parts := fmt.Appendf(nil, "%q %q", d.plan.SQL, d.plan.Settings)
	for _, table := range d.Tables {
		contents := found[table.Name]
		switch {
		case contents == nil || contents.Definition != table.Definition:
			return nil, unkeepable(Changing, "the definition of %s has just changed, or differs between servers", d.plan.shown(table))
		case !table.Traits().MergeTree:
		case !contents.Settled:
			return nil, unkeepable(Changing, "%s has a pending mutation, or its parts cannot be listed", d.plan.shown(table))
		default:
			parts = append(parts, contents.Digest[:]...)
		}
		state.Contents[table.Name], basis = contents, fmt.Appendf(basis, "%q", table.Definition)
	}
	state.Basis = sha256.Sum256(basis)
	state.Digest = sha256.Sum256(append(parts, state.Basis[:]...))
	return state, d.checkDefaults(ctx, askers.parts, upstream, state)
}

// askers are the logins that make a check: the catalog account, or else the caller.
type askers struct {
	parts *catalog.View
	// access may run SHOW ACCESS. If it is nil, the caller asks for its own rights.
	access *catalog.View
}

func (d *Dependencies) askers(ctx context.Context) (askers, error) {
	caller := d.plan.view
	first := func(may func(*catalog.View) bool) *catalog.View {
		for _, view := range []*catalog.View{caller.Privileged(), caller} {
			if may(view) {
				return view
			}
		}
		return nil
	}
	needed := []catalog.Name{catalog.SystemParts}
	if len(d.defaults) > 0 {
		needed = append(needed, catalog.SystemPartsColumns)
	}
	chosen := askers{access: first(func(view *catalog.View) bool { return view.MayShowAccess(ctx) })}
	chosen.parts = first(func(view *catalog.View) bool {
		return !slices.ContainsFunc(needed, func(table catalog.Name) bool { return !view.MayRead(ctx, table) })
	})
	switch {
	case chosen.parts == nil:
		return askers{}, unkeepable(NoGrant, "the check needs SELECT ON %s, for the catalog account or for this user", joinNames(needed))
	case (chosen.parts == caller || chosen.access == caller || chosen.access == nil) && d.plan.isLimited(ctx):
		return askers{}, unkeepable(OverQuota, "the check would count against this user's quota or limits, "+
			"unless a catalog account has SHOW ACCESS and SELECT ON %s", joinNames(needed))
	}
	return chosen, nil
}

func joinNames(names []catalog.Name) string {
	var texts []string
	for _, name := range names {
		texts = append(texts, name.String())
	}
	return strings.Join(texts, " and ")
}

// IsLimited reports whether a query of the proxy's own could take the place of one of the caller's. settings are the request's.
func IsLimited(ctx context.Context, caller *catalog.View, server *catalog.Server, settings map[string]string) bool {
	isSet := func(name string) bool { return !isNeutral(cmp.Or(settings[name], server.Settings[name].Value)) }
	return isSet("max_concurrent_queries_for_user") || isSet("max_sessions_for_user") || caller.Quota(ctx) != (catalog.Quota{})
}

func (p *Plan) isLimited(ctx context.Context) bool {
	return IsLimited(ctx, p.view, p.basis.server, p.settings)
}

// checkAccess also judges the row policies.
func (d *Dependencies) checkAccess(ctx context.Context, asker *catalog.View, upstream *pool.Upstream, since time.Time) (catalog.Access, error) {
	p := d.plan
	hasDefiner := slices.ContainsFunc(d.Tables, func(table *catalog.Table) bool { return table.Declared().Definer })
	if asker == nil {
		return d.checkOwnAccess(ctx, upstream, since, hasDefiner)
	}
	access, err := asker.AllAccess(ctx, upstream, since)
	if err != nil {
		return access, err
	}
	policies, err := asker.RowPoliciesUnder(ctx, upstream, access)
	if err != nil {
		return access, err
	}
	for _, table := range d.Tables {
		for _, policy := range policies.On(table.Name) {
			if !hasDefiner && !policy.AppliesTo(p.user, p.basis.server.Roles()) {
				continue
			}
			uses := p.newUsage()
			err := uses.addExpression(policy.Filter, table, "")
			if defaults, columnErr := uses.driftingDefaults(table); err != nil || columnErr != nil || len(defaults) > 0 {
				return access, unkeepable(Volatile, "a row policy on %s depends on more than its rows", p.shown(table))
			}
		}
	}
	return access, nil
}

// checkOwnAccess can show only that there is no row policy: a plan has the values that a policy worked out, and not its text.
func (d *Dependencies) checkOwnAccess(ctx context.Context, upstream *pool.Upstream, since time.Time, hasDefiner bool) (catalog.Access, error) {
	const remedy = "needs SHOW ACCESS, for the catalog account or for this user"
	p := d.plan
	if hasDefiner {
		return catalog.Access{}, unkeepable(NoGrant, "the check of a view's definer %s", remedy)
	}
	var probes []string
	for _, table := range d.Tables {
		if len(table.Columns) == 0 {
			return catalog.Access{}, unkeepable(NoGrant, "the check of a parameterized view %s", remedy)
		}
		if !table.Name.IsInner() {
			probes = append(probes, "SELECT 1 FROM "+table.Name.SQL())
		}
	}
	access, err := p.view.OwnAccess(ctx, upstream, since)
	if err != nil {
		return access, err
	}
	probe := explanation{catalog: p.catalog, view: p.view, profile: p.basis.server, upstream: upstream, query: strings.Join(probes, " UNION ALL ")}
	found, err := probe.get(ctx, since)
	if err == nil && !found.unfiltered() {
		err = unkeepable(NoGrant, "the check of this user's row policies %s", remedy)
	}
	return access, err
}

func (d *Dependencies) checkDefaults(ctx context.Context, asker *catalog.View, upstream *pool.Upstream, state *State) error {
	for _, c := range d.defaults {
		stored, err := asker.StoredInAll(ctx, upstream, c.table.Name, state.Contents[c.table.Name], c.column)
		if err != nil {
			return err
		}
		if !stored {
			return unkeepable(Volatile, "some parts of %s lack a column whose default is not deterministic", d.plan.shown(c.table))
		}
	}
	return nil
}
