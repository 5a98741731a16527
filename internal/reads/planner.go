// Package reads plans the statements that read tables. It answers the
// questions of package rewrite from the catalog and the server, has the table
// finder checked, chooses among the exact forms, and remembers the outcome for
// every statement of the same shape.
package reads

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// The caches keep statements, so these bound their memory.
const (
	maxShapes      = 2048
	maxVariants    = 4 // of one shape, for other settings or deciding literals
	maxCachedBytes = 16 << 10
)

// Planner is safe for concurrent use. It starts nothing, and needs no closing.
type Planner struct {
	catalog    *catalog.Catalog
	thresholds Thresholds
	seed       maphash.Seed
	// epoch retires what was learnt before a Reset, also by plans then under way.
	epoch     atomic.Uint64
	plans     *lru.Cache[shape, []*variant]
	answers   *lru.Cache[question, answer]
	estimates *lru.Cache[offerKey, *estimate]
}

// shape is a statement less its literals, with who sends it and where.
type shape struct {
	view          *catalog.View
	who, database string
	tokens        uint64 // a hash, whose collisions rewrite.Result.Apply catches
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
		plans: newCache[shape, []*variant](), answers: newCache[question, answer](), estimates: newCache[offerKey, *estimate](),
	}
}

func newCache[K comparable, V any]() *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](maxShapes) // fails only for a size below 1
	return cache
}

// Reset forgets the plans, and what the server said of grants and row policies.
func (p *Planner) Reset() { p.epoch.Add(1) }

// Plan says what to send in a statement's place. An error is a
// *statement.Refusal, the server's own, or a failure to reach it.
func (p *Planner) Plan(ctx context.Context, stmt *statement.Statement, text *sqltext.Text, who policy.Identity) (*Plan, error) {
	e, err := p.open(ctx, stmt, who)
	if err != nil {
		return nil, err
	}
	e.shape = shape{e.view, who.Key(), e.database, p.hash(text)}
	variants, _ := p.plans.Get(e.shape)
	for _, v := range variants {
		if !v.basis.holds(e) {
			continue
		}
		if sql, ok := v.result.Apply(stmt.SQL); ok {
			plan := v.plan
			plan.SQL, plan.Path = sql, Cached
			return &plan, nil
		}
	}
	v, err := e.plan(text)
	if err != nil {
		return nil, err
	}
	if !v.basis.fleeting && len(stmt.SQL) <= maxCachedBytes && len(v.result.SQL) <= 4*maxCachedBytes {
		p.plans.Add(e.shape, slices.Concat([]*variant{v}, variants[:min(len(variants), maxVariants-1)]))
	}
	return new(v.plan), nil
}

func (p *Planner) hash(text *sqltext.Text) uint64 {
	var h maphash.Hash
	h.SetSeed(p.seed)
	for _, token := range text.Tokens {
		_ = h.WriteByte(byte(token.Kind)) // a Hash never fails
		if token.Kind != sqltext.String && token.Kind != sqltext.Number {
			_, _ = h.WriteString(text.Source(token))
		}
	}
	return h.Sum64()
}

func (e *environment) plan(text *sqltext.Text) (*variant, error) {
	result, err := rewrite.Exact(e.request())
	refusal, refused := errors.AsType[*rewrite.Refusal](err)
	switch {
	case err != nil && !refused:
		return nil, err
	case refused && (e.who.AlwaysEventual() || e.isSyntaxError(text)):
		return untouched(text, ByServer), nil
	case refused:
		return nil, asStatementRefusal(refusal)
	}
	path, err := e.confirm(text, result)
	switch {
	case errors.Is(err, errSyntax):
		return untouched(text, path), nil
	case err != nil:
		return nil, err
	}
	return &variant{result: result, plan: newPlan(result, path, e.basis.estimates), basis: e.basis}, nil
}

// untouched leaves a statement to the server, which will say what is wrong with it.
func untouched(text *sqltext.Text, path Path) *variant {
	return &variant{plan: Plan{SQL: text.SQL, Path: path}, basis: basis{fleeting: true}}
}

func asStatementRefusal(r *rewrite.Refusal) *statement.Refusal {
	refusal := &statement.Refusal{Reason: r.Reason, Cause: "cannot be read exactly: " + r.Cause, Remedy: r.Remedy + ", or set `unsupported: pass` in the policy"}
	if r.Table == (rewrite.Name{}) {
		refusal.Cause = "the statement " + refusal.Cause
	} else {
		refusal.Table = r.Table.String()
	}
	return refusal
}

// Plan is what to send, and why. Its slices are shared and must not be modified.
type Plan struct {
	SQL string
	// Settings are added to the request's, and win over those of the same name.
	Settings []statement.Setting
	// Tables has every table that the statement reads, eventual ones too.
	Tables []Table
	// Window is how old an answer may be. It is zero unless every table has a
	// window, and the answer is whole and depends on nothing else.
	Window time.Duration
	Path   Path

	estimates []*estimate
}

// Path is what settled which tables a statement reads. It is a metric label.
type Path string

// The paths, from the cheapest to the dearest.
const (
	Cached   Path = "cached" // an earlier statement of the same shape
	ByFinder Path = "finder" // alone, for a statement that needs nothing or is too large for the parser
	ByParser Path = "parser" // which agreed with the finder
	ByServer Path = "server" // because the parser failed or disagreed, or the finder was in doubt
)

// Table tells what was done about one table.
type Table struct {
	Name      string // database.table
	Caller    string
	Freshness string
	Line      int // of the rule; 0 for a default or a hint
	// Strategy and Form are empty if the reference was left as it was.
	Strategy, Form string
	Reason         string
	// Unsupported is the reason of a refusal that the rule waived.
	Unsupported string
}

func newPlan(result *rewrite.Result, path Path, estimates []*estimate) Plan {
	plan := Plan{SQL: result.SQL, Path: path, estimates: estimates}
	for _, setting := range result.Settings {
		plan.Settings = append(plan.Settings, statement.Setting(setting))
	}
	strictest, reusable := policy.Eventual, !result.Volatile
	for _, read := range result.Reads {
		table := Table{
			Name: read.Table.String(), Caller: read.Rule.Caller, Freshness: read.Rule.Freshness.String(), Line: read.Rule.Line,
			Strategy: string(read.Strategy), Form: string(read.Form), Reason: read.Reason,
		}
		if read.Passed != nil {
			table.Unsupported = read.Passed.Reason
		}
		if !slices.Contains(plan.Tables, table) {
			plan.Tables = append(plan.Tables, table)
		}
		strictest = min(strictest, read.Rule.Freshness)
		reusable = reusable && read.Passed == nil && !read.Rule.Freshness.Eventual()
	}
	if reusable {
		plan.Window = strictest.Window()
	}
	return plan
}

// Observe takes what running the plan cost, which decides when its form is chosen anew.
func (p *Plan) Observe(elapsed time.Duration, rowsRead uint64) {
	for _, e := range p.estimates {
		e.observe(elapsed, rowsRead)
	}
}
