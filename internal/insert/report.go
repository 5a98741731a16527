package insert

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// origin is where an insert's token came from. It is a metric label.
type origin string

const (
	injectedToken origin = "injected"
	clientToken   origin = "client"
	noToken       origin = "none"
)

type loggedHazard struct {
	table  string
	reason Reason
	blamed catalog.Name
}

// Outcome is how an insert ended.
type Outcome struct {
	// Upstream took the insert under QueryID. It is nil if none did.
	Upstream *pool.Upstream
	QueryID  string
	Failed   bool
	// Deduplicated tells that the reply showed blocks dropped as repeats.
	Deduplicated bool
}

// Finish counts the insert, unless it ended before anything was sent, and logs
// each hazard the first time that it is met.
func (p *Plan) Finish(outcome Outcome) {
	if p.verdict.origin == "" {
		return
	}
	m := p.planner.metrics
	m.Inserts.WithLabelValues(p.Table, string(p.verdict.origin)).Inc()
	if p.last.Upstream != nil {
		outcome.Upstream, outcome.QueryID = p.last.Upstream, p.last.QueryID
	}
	p.watchForDrop(outcome)
	if !outcome.Failed || p.verdict.unknown {
		p.reportHazards()
	}
}

// Hazards returns the ways in which the insert was unprotected, each with its cause and
// remedy. One that cost the insert its token comes first. The texts hold none of its data.
func (p *Plan) Hazards() []Hazard {
	hazards := slices.Clone(p.verdict.hazards)
	if i := slices.IndexFunc(hazards, func(h Hazard) bool { return h.Unsafe }); i > 0 {
		hazards[0], hazards[i] = hazards[i], hazards[0]
	}
	if p.verdict.inDoubt {
		hazards = append(hazards, Hazard{
			Reason: removalsUnknown, Cause: "the server did not tell in time whether rows were removed",
			Remedy: "Find out why system.mutations or system.query_log is slow or fails: the proxy's log has the error",
		})
	}
	return hazards
}

// reportHazards counts an insert once, however many hazards it has.
func (p *Plan) reportHazards() {
	hazards := p.Hazards()
	if len(hazards) == 0 {
		return
	}
	p.planner.metrics.InsertsUnprotected.WithLabelValues(p.Table, string(hazards[0].Reason)).Inc()
	for _, hazard := range hazards {
		if known, _ := p.planner.logged.ContainsOrAdd(loggedHazard{p.Table, hazard.Reason, hazard.Table}, struct{}{}); known {
			continue
		}
		p.planner.log.Warn("a retried insert may be stored twice",
			"table", p.Table, "reason", string(hazard.Reason), "cause", hazard.describe(), "remedy", hazard.Remedy)
	}
}

func (p *Plan) watchForDrop(outcome Outcome) {
	if outcome.Failed && !outcome.Deduplicated || p.graph == nil {
		return
	}
	insert := drops.Insert{
		Table: p.Table, User: p.stmt.Login.User, QueryID: outcome.QueryID, Log: drops.Log{Upstream: outcome.Upstream, Cluster: p.graph.logCluster()},
		Began: p.began, QueuedFor: p.settings.queueDelay(), View: p.view, Tables: len(p.graph.windowed()),
		Dropped: outcome.Deduplicated, BlindSpot: p.settings.blindSpot(p.graph),
	}
	insert.Cause, insert.Remedy = p.whyDropped()
	if p.settings.isOn("max_concurrent_queries_for_user") && p.view == p.ownView {
		insert.View = nil // a query of the proxy's could make the user's next one fail
	}
	if insert.Tables > 0 || p.graph.isPartlyHidden() {
		p.planner.drops.Watch(insert)
	}
}

// whyDropped tells what it means if the server drops the insert.
func (p *Plan) whyDropped() (cause, remedy string) {
	const ifMeant = "If the repeat was meant, "
	switch {
	case p.verdict.origin == clientToken:
		return "an earlier insert had the same token of the client's", ifMeant + "give each batch a token of its own"
	case p.verdict.origin == noToken:
		return "it had no token, and an earlier insert had the same values", ifMeant + "send it with an " + token.Setting + " of its own"
	case p.verdict.known || p.last.Replay:
		return "it repeated an attempt whose success had not arrived", "None is needed: its rows are stored once"
	}
	return "an earlier insert had the same user, statement and data", ifMeant + "set `token: request` for this table"
}

// logCluster names the servers that may log the insert, or is empty if that is only the upstream.
func (g *Graph) logCluster() string {
	if i := slices.IndexFunc(g.tables, func(table *catalog.Table) bool { return table.Cluster != "" }); g.distributed && i >= 0 {
		return g.tables[i].Cluster
	}
	// In ClickHouse Cloud one address hides all replicas, and each has logs of its own.
	if slices.ContainsFunc(g.Stores, func(store Store) bool { return engine.Of(store.Table.Engine).Shared }) {
		return "default"
	}
	return ""
}

// blindSpot returns why the query log will not tell whether the insert was dropped, or nil.
func (s settings) blindSpot(graph *Graph) *drops.BlindSpot {
	var name string
	switch {
	case s.mayQueue(graph) && !s.server.AtLeast(26, 3):
		return &drops.BlindSpot{
			Reason: drops.NotCounted, Cause: "this version of ClickHouse does not count the queued inserts that it drops",
			Remedy: "Upgrade to 26.3 or later, or set async_insert = 0",
		}
	case !s.isOn("log_queries"):
		name = "log_queries"
	case !s.isOn("log_profile_events"):
		name = "log_profile_events"
	case s.isOn("log_queries_min_query_duration_ms"):
		name = "log_queries_min_query_duration_ms"
	case strings.HasPrefix(s.value("log_queries_probability"), "0"):
		name = "log_queries_probability"
	case strings.HasPrefix(s.value("log_queries_min_type"), "EXCEPTION"):
		name = "log_queries_min_type"
	default:
		return nil
	}
	return &drops.BlindSpot{
		Reason: drops.NotLogged, Cause: name + " keeps inserts out of system.query_log", Remedy: "Leave " + name + " at its default for writers",
	}
}

// queueDelay is how long after its reply an insert may still wait in the queue.
func (s settings) queueDelay() time.Duration {
	if s.isOn("wait_for_async_insert") {
		return 0
	}
	longest := max(systables.Number(s.value("async_insert_busy_timeout_max_ms")), systables.Number(s.value("async_insert_busy_timeout_ms")))
	return time.Duration(min(longest, time.Minute.Milliseconds())) * time.Millisecond
}

func (p *Plan) reasons() []string {
	var reasons []string
	for _, hazard := range p.verdict.hazards {
		reasons = append(reasons, string(hazard.Reason))
	}
	slices.Sort(reasons)
	return slices.Compact(reasons)
}

// Summary tells in one line what was decided.
func (p *Plan) Summary() string {
	summary := "no token"
	switch p.verdict.origin {
	case clientToken:
		summary = "the client's own token"
	case injectedToken, "":
		summary = "token: " + string(p.rule.Token)
	}
	if p.rule.Line != 0 {
		summary += fmt.Sprintf(" (line %d)", p.rule.Line)
	}
	if len(p.verdict.hazards) > 0 {
		summary += "; unprotected: " + strings.Join(p.reasons(), ", ")
	}
	return summary
}
