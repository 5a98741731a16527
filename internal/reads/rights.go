package reads

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
)

// rights are the server's answers on what the caller may read, as a plan was made on them.
type rights struct {
	// asked is when the oldest was asked for. It is zero if there are none.
	asked time.Time
	// probes are the descriptions that show row policies, by their query.
	probes map[string]probe
	// granted is set for a plan whose answers may be kept.
	granted *catalog.Rights
}

type probe struct {
	explanation
	found *described
}

// restOnRights notes that the plan lasts only while the caller's rights are those of that time.
func (e *environment) restOnRights(asked time.Time) {
	if r := &e.basis.rights; r.asked.IsZero() || asked.Before(r.asked) {
		r.asked = asked
	}
}

// current is true if no answer is older than [catalog.MaxAge], or than a change that the catalog has seen.
func (r *rights) current(ctx context.Context, view *catalog.View) bool {
	if r.granted != nil {
		if granted, err := view.Rights(ctx, time.Time{}); err != nil || granted != *r.granted {
			return false
		}
	}
	return r.asked.IsZero() || r.asked.After(view.RightsSince(ctx, catalog.MaxAge))
}

// learnRights makes the plan rest on all of the caller's grants and row policies, which a
// kept answer needs since the server does not see the read. It returns why they cannot be followed, if so.
func (e *environment) learnRights() Unkept {
	granted, err := e.view.Rights(e.ctx, time.Time{})
	switch {
	case err != nil:
		e.basis.uncacheable = true
		return RightsUnknown
	case granted.CoverRowPolicies:
	case e.view.Quota(e.ctx) != (catalog.Quota{}) && !e.explainsUncounted():
		e.expireBy(e.catalog.Now().Add(catalog.MaxAge))
		return OverQuota
	case !e.probeRowPolicies():
		e.expireBy(e.catalog.Now().Add(catalog.MaxAge))
		return RightsUnknown
	}
	e.basis.rights.granted = &granted
	return ""
}

// probeRowPolicies describes each table that the caller can see, and those that it is sure to be granted in one query.
func (e *environment) probeRowPolicies() (known bool) {
	probe := func(queries ...string) bool {
		_, err := e.describe(strings.Join(queries, " UNION ALL "))
		// The caller need not be granted the tables beneath a view with a definer.
		return err == nil || isDenied(err)
	}
	var together []string
	for _, name := range e.basis.reach.Names {
		table, query := e.basis.visible[name], "SELECT 1 FROM "+name.SQL()
		switch {
		case table == nil, e.unfiltered[name], len(table.Columns) == 0: // a parameterized view lists none
		case engine.Of(table.Engine).MergeTree && e.view.MayRead(e.ctx, name):
			together = append(together, query)
		case !probe(query):
			return false
		}
	}
	const perQuery = 200
	for some := range slices.Chunk(together, perQuery) {
		if !probe(some...) {
			return false
		}
	}
	return true
}

// validator is equal for two plans only if the caller may read the same rows under both.
func (r *rights) validator() answers.Validator {
	text := slices.Clone(r.granted.Digest[:])
	for _, query := range slices.Sorted(maps.Keys(r.probes)) {
		if conditions := r.probes[query].found.conditions(); len(conditions) > 0 {
			text = fmt.Appendf(text, "%q %q", query, conditions)
		}
	}
	return sha256.Sum256(text)
}

// RightsHold asks the server whether the caller's grants and row policies are still those of
// [Plan.Validator], by lookups that began after the read was planned. Concurrent reads share them.
func (p *Plan) RightsHold(ctx context.Context) bool {
	r := &p.basis.rights
	granted, err := p.view.Rights(ctx, p.began)
	if err != nil || granted != *r.granted {
		return false
	}
	if granted.CoverRowPolicies {
		return r.current(ctx, p.view)
	}
	for _, probe := range r.probes {
		found, err := probe.get(ctx, p.began)
		if err != nil || (found.rejection == nil) != (probe.found.rejection == nil) || !slices.Equal(found.conditions(), probe.found.conditions()) {
			return false
		}
	}
	return true
}
