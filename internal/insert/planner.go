// Package insert decides how an INSERT is protected against its own retry.
//
// A token makes ClickHouse ignore the data, so the package follows one rule:
// when unsure, risk a duplicate rather than a loss. A listener asks for a
// [Plan], and lends it a [Carrier]: [Plan.Run] holds the data, derives the token,
// and knows when to send again.
package insert

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/insert/removals"
	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

const (
	// maxLogged is how many hazards are remembered as logged.
	maxLogged   = 16384
	maxProfiles = 256
	planTimeout = time.Minute
)

// Planner is safe for concurrent use.
type Planner struct {
	catalog *catalog.Catalog
	spools  *spool.Store
	metrics *metrics.Metrics
	log     *slog.Logger
	logged  *lru.Cache[loggedHazard, struct{}]

	profiles     *lru.Cache[*catalog.Server, map[string]string] // see Plan.identifying
	mispredicted *lru.Cache[*catalog.Table, struct{}]           // see Plan.Header
	streams      *streams
	retries      *retries
	removals     *removals.Tracker
	drops        *drops.Watcher
}

// NewPlanner returns a planner, which needs no closing.
func NewPlanner(c *catalog.Catalog, spools *spool.Store, m *metrics.Metrics, log *slog.Logger) *Planner {
	return &Planner{
		catalog: c, spools: spools, metrics: m, log: log, logged: newLRU[loggedHazard, struct{}](maxLogged),
		profiles: newLRU[*catalog.Server, map[string]string](maxProfiles), mispredicted: newLRU[*catalog.Table, struct{}](maxMispredicted),
		streams: newStreams(c.Lookups()), retries: newRetries(c.Now), removals: removals.NewTracker(c, log), drops: drops.NewWatcher(m, log),
	}
}

// Watch looks for the inserts that the server dropped, until ctx ends.
func (p *Planner) Watch(ctx context.Context) { p.drops.Run(ctx) }

// Drops returns what Watch has found since the start.
func (p *Planner) Drops() drops.Report { return p.drops.Report() }

func newLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only for a size below one
	return cache
}

// Plan decides about a statement of kind Insert. It fails if the catalog is
// out of reach, since an attempt without a token would not match its retry.
func (p *Planner) Plan(ctx context.Context, stmt *statement.Statement, text *sqltext.Text, current *policy.Policy) (*Plan, error) {
	plan := &Plan{
		planner: p, began: time.Now(), planned: p.catalog.Now(), stmt: stmt, text: text, limits: current.Spool, verdict: verdict{origin: noToken},
	}
	if plan.text.Insert.Function != "" {
		plan.verdict.hazards = []Hazard{{
			Reason: tableFunction, Cause: "an insert into a table function gets no token", Remedy: "Write to a table instead",
		}}
		return plan, nil
	}
	if stmt.Protocol == statement.HTTP && !plan.text.Insert.Select {
		// A client that has left may have sent its whole request, which ClickHouse would store.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), planTimeout)
		defer cancel()
	}
	err := plan.decide(ctx, text, current)
	if catalog.Forbidden(err) {
		return plan, plan.withoutCatalog(err, current)
	}
	if err != nil {
		return nil, err
	}
	plan.inStream = plan.Held && p.streams.flows(plan.name, plan.planned)
	return plan, nil
}

// withoutCatalog lets the insert go as it came, unless the policy wants a quorum for it.
func (p *Plan) withoutCatalog(cause error, current *policy.Policy) error {
	if p.Settings == nil && current.Insert(p.name.Database, p.name.Table).Quorum != "" {
		return cause
	}
	p.verdict.hazards = []Hazard{{
		Reason: Hidden, Cause: "the user's grants or profile keep the proxy from reading the catalog",
		Remedy: "Give the policy a `catalog` account",
	}}
	return nil
}

func (p *Plan) decide(ctx context.Context, text *sqltext.Text, current *policy.Policy) error {
	table, err := p.resolve(ctx, text)
	// A read-only user gets the server's own refusal.
	if table == nil || p.settings.isOn("readonly") {
		return err
	}
	p.Table = metrics.Label(table.Name.String())
	if p.graph, err = survey(ctx, p.view, table, time.Time{}, listedFields(p.text.Insert, table).Supplies); err != nil {
		return err
	}
	p.rule = p.graph.rule(current)
	p.settings.insists = p.rule.Token != policy.TokenAuto
	p.Settings = p.quorumSettings()
	if err := p.mayAdd(p.Settings, quorumRemedy); err != nil {
		return err
	}
	// A native client sends FROM INFILE as blocks. Over HTTP only the server could read the file.
	hasData := !p.text.Insert.Select && (p.stmt.Protocol != statement.HTTP || !text.Insert.FromFile)
	switch {
	case p.settings.hasToken():
		p.verdict.origin, p.ClientToken = clientToken, p.settings.value(token.Setting)
		p.verdict.hazards = p.graph.visibleHazards()
		return p.guardClientToken(hasData && !current.DryRun && p.unreadableSettings() == nil)
	case p.rule.Token == policy.TokenOff || p.settings.optsOut():
	case p.text.Insert.Select && p.settings.deduplicatesSelect(text):
		p.verdict.hazards = p.graph.visibleHazards()
	case !hasData:
		p.verdict.hazards = []Hazard{{
			Reason: fromSelect, Cause: "the text of an INSERT ... SELECT does not identify its rows",
			Remedy: "End the SELECT with ORDER BY ALL (from 26.1), or have the client set " + token.Setting,
		}}
	default:
		return p.prepareHolding(current.DryRun)
	}
	return nil
}

// resolve learns the settings and finds the table. It returns nil for a
// temporary table, and for one that the server will say does not exist.
func (p *Plan) resolve(ctx context.Context, text *sqltext.Text) (*catalog.Table, error) {
	session, err := p.stmt.Context(ctx)
	if err != nil {
		return nil, err
	}
	if p.name, err = targetName(ctx, p.stmt, p.text.Insert); err != nil {
		return nil, err
	}
	if p.name.Database == "" && slices.Contains(session.TemporaryTables, p.name.Table) {
		return nil, nil
	}
	p.name.Database = cmp.Or(p.name.Database, session.Database)
	p.ownView = p.planner.catalog.For(session.Login)
	p.settings = settings{stmt: p.stmt, request: session.Settings, fixed: session.Fixed}
	if p.settings.server, err = p.ownView.Server(ctx); err != nil {
		return nil, err
	}
	if p.settings.text, err = textSettings(ctx, p.stmt, text); err != nil {
		return nil, err
	}
	p.name.Database = cmp.Or(p.name.Database, p.settings.server.Database)

	p.view = p.ownView.Privileged()
	table, err := p.view.Table(ctx, p.name.Database, p.name.Table)
	if p.view != p.ownView && table == nil && (err == nil || ch.IsException(err) || catalog.AccountFailed(err)) {
		// The account lacks a grant or cannot log in, which is not this client's error.
		p.view = p.ownView
		return p.view.Table(ctx, p.name.Database, p.name.Table)
	}
	return table, err
}

func targetName(ctx context.Context, stmt *statement.Statement, clause *sqltext.InsertClause) (catalog.Name, error) {
	var parts [2]string
	for i, name := range []sqltext.Name{clause.Database, clause.Table} {
		parts[i] = name.Text
		if name.Param {
			value, _, err := stmt.Param(ctx, name.Text)
			if err != nil {
				return catalog.Name{}, err
			}
			parts[i] = value
		}
	}
	return catalog.Name{Database: parts[0], Table: parts[1]}, nil
}

// rule lets a Distributed table or a view follow the table beneath it. Where
// rules set a mode for both, the more cautious one wins.
func (g *Graph) rule(current *policy.Policy) policy.Insert {
	rule := current.Insert(g.tables[0].Name.Database, g.tables[0].Name.Table)
	if g.beneath == nil {
		return rule
	}
	beneath := current.Insert(g.beneath.Name.Database, g.beneath.Name.Table)
	if beneath.Line != 0 && (rule.Line == 0 || beneath.Token.Looser(rule.Token)) {
		rule.Token, rule.Line = beneath.Token, beneath.Line
	}
	if beneath.Salt != "" {
		rule.Salt += "\x00" + beneath.Salt
	}
	rule.Quorum, rule.QuorumTimeout = cmp.Or(rule.Quorum, beneath.Quorum), cmp.Or(rule.QuorumTimeout, beneath.QuorumTimeout)
	return rule
}
