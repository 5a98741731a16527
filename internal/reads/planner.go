// Package reads plans the statements that read tables. It answers the
// questions of package rewrite from the catalog and the server, has the table
// finder checked, chooses among the exact forms, and remembers the outcome for
// every statement of the same shape.
package reads

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// Planner is safe for concurrent use. It starts nothing, and needs no closing.
type Planner struct {
	catalog    *catalog.Catalog
	thresholds Thresholds
	seed       maphash.Seed
	offline    bool
	plainest   bool
	plans      *planCache
	estimates  *memo.Memo[offerKey, *estimate]
	off        atomic.Pointer[shortcutsOff]
}

// shape is a statement less its literals, with who sends it and where.
type shape struct {
	view     *catalog.View
	who      policy.Identity // of one policy, so no plan outlives a reload
	database string
	tokens   uint64 // a hash, whose collisions rewrite.Result.Apply catches
}

// variant is a plan with all that it rests on. It is immutable.
type variant struct {
	result *rewrite.Result
	plan   Plan
	basis  basis
}

// NewPlanner returns a planner with nothing cached.
func NewPlanner(c *catalog.Catalog, thresholds Thresholds) *Planner {
	return &Planner{
		catalog: c, thresholds: thresholds, seed: maphash.MakeSeed(),
		plans: newPlanCache(), estimates: memo.New[offerKey, *estimate](c.Lookups(), maxShapes),
	}
}

// NewPlainPlanner returns a planner that takes the plainest exact form, whatever a rule prefers or promises.
func NewPlainPlanner(c *catalog.Catalog) *Planner {
	p := NewPlanner(c, Thresholds{})
	p.plainest = true
	return p
}

// NewOfflinePlanner returns a planner that asks only the catalog. It assumes that the caller may read
// everything and has no row policy, so its plans are for reports and must not be sent.
func NewOfflinePlanner(c *catalog.Catalog) *Planner {
	p := NewPlanner(c, Thresholds{})
	p.offline = true
	return p
}

// Charge counts the kept plans against a budget. Call it before the first plan.
func (p *Planner) Charge(budget *memory.Budget) { p.plans.hold = budget.Cache(p.plans.evict) }

// Reset frees the plans, which a new policy has no use for.
func (p *Planner) Reset() { p.plans.purge() }

// Plan says what to send in a statement's place. An error is a
// *statement.Refusal, the server's own, or a failure to reach it.
func (p *Planner) Plan(ctx context.Context, stmt *statement.Statement, text *sqltext.Text, who policy.Identity) (*Plan, error) {
	began := p.catalog.Now()
	e, err := p.open(ctx, stmt, who)
	if err != nil {
		return nil, err
	}
	e.shape = shape{e.view, who, e.database, text.Shape(p.seed)}
	for _, v := range p.plans.variants(e.shape) {
		// Some forms copy a filter, so a large statement is planned for itself.
		if len(stmt.SQL) > maxCachedBytes {
			break
		}
		if err := e.refreshGrants(v, began); err != nil {
			return nil, err
		}
		if !v.basis.holds(e) {
			continue
		}
		if sql, ok := v.result.Apply(stmt.SQL); ok {
			plan := e.issue(v, began)
			plan.SQL, plan.Path = sql, Cached
			return plan, nil
		}
	}
	v, err := e.plan(text)
	if err == nil {
		err = e.refreshGrants(v, began)
	}
	if err == nil && v.expands() && !v.basis.rights.current(ctx, e.view) {
		e.basis = basis{server: e.server, temporary: e.temporary}
		v, err = e.plan(text)
	}
	if err != nil {
		return nil, err
	}
	if !v.basis.uncacheable && len(stmt.SQL) <= maxCachedBytes && len(v.result.SQL) <= 4*maxCachedBytes {
		p.plans.add(e.shape, v)
	}
	return e.issue(v, began), nil
}

func (v *variant) expands() bool { return v.result != nil && v.result.Expanded }

// refreshGrants stands in for the server's check of a view that the plan's SQL no longer names.
// If the caller's grants have changed, no plan that rests on them holds afterwards.
func (e *environment) refreshGrants(v *variant, arrived time.Time) error {
	if !v.expands() || e.offline {
		return nil
	}
	return e.view.RefreshGrants(e.ctx, arrived)
}

// issue returns a variant's plan for one statement.
func (e *environment) issue(v *variant, began time.Time) *Plan {
	plan := v.plan
	plan.catalog, plan.view, plan.basis, plan.began = e.catalog, e.view, &v.basis, began
	plan.user, plan.database, plan.settings = e.stmt.Login.User, e.database, e.settings
	plan.Timezone = cmp.Or(e.setting("session_timezone").Value, e.server.Timezone)
	return &plan
}

func (e *environment) plan(text *sqltext.Text) (*variant, error) {
	result, err := rewrite.Exact(e.request())
	refusal, refused := errors.AsType[*rewrite.Refusal](err)
	switch {
	case err != nil && !refused:
		return nil, err
	case e.unanswered != nil && (refused || slices.ContainsFunc(result.Reads, func(r rewrite.Read) bool { return r.Passed != nil })):
		return nil, e.unanswered
	case refused && (e.who.AlwaysEventual() || e.isSyntaxError(text)):
		return untouched(text, ByServer), nil
	case refused:
		return nil, asStatementRefusal(refusal)
	}
	path, err := e.secondOpinion(text)
	if errors.Is(err, errSyntax) {
		return untouched(text, path), nil
	}
	plan := e.newPlan(result, path)
	if missed, ok := errors.AsType[*statement.Refusal](err); ok && missed.Reason == missedTable {
		if rule := e.rule(e.database, "*"); rule.PassUnsupported {
			plan.waive(rule, missed)
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	if text.Kind != sqltext.Select {
		plan.Window, plan.Keepable = 0, false
	} else if plan.Window > 0 && !e.offline {
		if plan.Unkept = e.learnRights(); plan.Unkept == "" {
			plan.Validator = e.basis.rights.validator()
		} else {
			plan.Window = 0
		}
	}
	// A table that the caller cannot see is left to the server, which would give its stored rows the moment it is granted.
	mayBeDenied := result.Volatile && len(e.basis.hidden) > 0
	e.basis.uncacheable = e.basis.uncacheable || e.unanswered != nil || mayBeDenied
	return &variant{result: result, plan: plan, basis: e.basis}, nil
}

// untouched leaves a statement to the server, which will say what is wrong with it.
func untouched(text *sqltext.Text, path Path) *variant {
	return &variant{plan: Plan{SQL: text.SQL, Path: path}, basis: basis{uncacheable: true}}
}

func asStatementRefusal(r *rewrite.Refusal) *statement.Refusal {
	refusal := &statement.Refusal{
		Reason: r.Reason, Cause: "cannot be read exactly: " + r.Cause, Remedy: r.Remedy + ", or set `unsupported: pass` in the policy",
	}
	if r.Table == (rewrite.Name{}) {
		refusal.Cause = "the statement " + refusal.Cause
	} else {
		refusal.Table = r.Table.String()
	}
	return refusal
}
