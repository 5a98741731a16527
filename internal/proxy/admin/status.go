package admin

import (
	"cmp"
	"slices"
	"time"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/pool"
)

// status is all that the page shows.
type status struct {
	view
	Version  string
	Now      time.Time
	NotReady []string
	Policy   PolicyState

	Total    traffic
	Inserts  insertTotals
	Warnings []warning
	Problems []problemGroup
	Answers  answerTotals

	Audits   list[audit.Tally]
	Skipped  []labelled // by the audit
	Findings list[doctor.Finding]
	// FindingsTime is zero unless the audit has run doctor.
	FindingsTime time.Time
	Shapes       list[journal.Shape]
	Tables       list[tableRow]
	Callers      list[traffic]
	Upstreams    []upstreamRow
	Drops        list[dropRow]
	Rules        list[ruleRow]
	Lookup       *lookup
	Recent       list[pipeline.Record]
}

type upstreamRow struct {
	*pool.Upstream
	DeadPorts []string
	Replica   replicas.Status
}

// traffic is the statements of one caller, or of all.
type traffic struct {
	Name                                       string
	All, Untouched, Rewritten, Cached, Refused float64
	Plain, Exact                               *latency // of untouched and of rewritten statements
}

type insertTotals struct {
	All, Deduplicated, Unprotected float64
	// DropsUnknown tells that the server may have dropped more.
	DropsUnknown bool
}

// answerTotals tell where the answers to reads came from, and why others could not be kept.
type answerTotals struct {
	Answers, Megabytes float64
	Lookups, Unkept    []labelled
}

// dropRow is the latest dropped inserts of one table and cause.
type dropRow struct {
	drops.Drop // the newest
	QueryIDs   []string
}

func (c *Config) status(current PolicyState, v view) (*status, error) {
	all, err := gather(c.Metrics, current.Baseline)
	if err != nil {
		return nil, err
	}
	queries, durations, dropped := all["queries_total"], all["query_duration_seconds"], c.Drops()
	s := &status{
		view: v, Version: c.Version, Now: time.Now(), NotReady: c.notReady(), Policy: current,
		Total: trafficOf("", queries, durations),
		Inserts: insertTotals{
			all["inserts_total"].sum(), all["inserts_deduplicated_total"].sum(), all["inserts_unprotected_total"].sum(), dropped.Unchecked > 0,
		},
		Answers: answerTotals{
			all["cache_answers"].sum(), all["cache_bytes"].sum() / 1e6,
			all["cache_lookups_total"].sums("result"), all["cache_unkept_total"].sums("reason"),
		},
		Callers: pick(v, "callers", "caller", callerRows(queries, durations)),
	}
	for _, upstream := range c.Cluster.Upstreams() {
		s.Upstreams = append(s.Upstreams, upstreamRow{upstream, deadPorts(upstream), c.Replica(upstream)})
	}
	audited := c.Audit()
	s.Audits, s.Skipped = pick(v, "audit", "tally", audited.Tallies), all["audits_skipped_total"].sums("reason")
	s.Warnings = slices.Concat(auditWarnings(audited), c.faultWarnings(), upstreamWarnings(s.Upstreams), policyWarnings(current, v), dropWarnings(dropped))
	s.Problems = problemGroups(c.Metrics.Problems.Groups(s.Now), v)
	rules := newRuleBook(current.Policy)
	s.Tables = pick(v, "tables", "table", tableRows(rules, all, v.Trusted))
	if v.Trusted {
		s.Findings, s.FindingsTime = pick(v, "findings", "finding", audited.Findings), audited.FindingsTime
		s.Shapes = pick(v, "shapes", "shape", c.Shapes())
		s.Drops = pick(v, "drops", "drop", dropRows(dropped.Recent))
		s.Rules = pick(v, "rules", "rule", rules.rows())
		s.Recent = pick(v, "recent", "statement", c.Recent())
		s.Lookup = rules.lookUp(v.Table, v.Caller)
	}
	return s, nil
}

// callerRows has the callers who have sent a statement, the busiest first.
func callerRows(queries, durations series) (rows []traffic) {
	times := durations.by("caller")
	for name, own := range queries.by("caller") {
		rows = append(rows, trafficOf(name, own, times[name]))
	}
	slices.SortFunc(rows, func(a, b traffic) int { return cmp.Or(cmp.Compare(b.All, a.All), cmp.Compare(a.Name, b.Name)) })
	return rows
}

func trafficOf(name string, queries, durations series) traffic {
	counts, times := queries.by("outcome"), durations.by("outcome")
	count := func(outcome pipeline.Outcome) float64 { return counts[string(outcome)].sum() }
	return traffic{
		Name: name, All: queries.sum(),
		Untouched: count(pipeline.Untouched), Rewritten: count(pipeline.Rewritten),
		Cached: count(pipeline.Cached), Refused: count(pipeline.Refused),
		Plain: times[string(pipeline.Untouched)].latency(), Exact: times[string(pipeline.Rewritten)].latency(),
	}
}

func dropRows(recent []drops.Drop) (rows []dropRow) {
	for _, drop := range recent {
		at := slices.IndexFunc(rows, func(row dropRow) bool {
			return row.Table == drop.Table && row.User == drop.User && row.Cause == drop.Cause
		})
		if at < 0 {
			at, rows = len(rows), append(rows, dropRow{Drop: drop})
		}
		rows[at].QueryIDs = append(rows[at].QueryIDs, drop.QueryID)
	}
	return rows
}
