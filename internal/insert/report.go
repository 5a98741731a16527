package insert

import (
	"fmt"
	"slices"
	"strings"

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
	for _, reason := range p.reasons() {
		m.InsertsUnprotected.WithLabelValues(p.Table, reason).Inc()
	}
	for _, hazard := range p.verdict.hazards {
		if known, _ := p.planner.logged.ContainsOrAdd(loggedHazard{p.Table, hazard.Reason, hazard.Table}, struct{}{}); known {
			continue
		}
		p.planner.log.Warn("a retried insert may be stored twice",
			"table", p.Table, "reason", string(hazard.Reason), "cause", hazard.describe(), "remedy", hazard.Remedy)
	}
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
