package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// status is all that the page shows.
type status struct {
	Version  string
	Now      time.Time
	NotReady []string
	DryRun   bool
	// Trusted is set for a viewer on this host or logged in. Any other learns
	// no table's name that /metrics does not give away, and sees no statement.
	Trusted   bool
	Total     traffic
	Inserts   insertTotals
	Warnings  []string
	Upstreams []upstreamRow
	Callers   []traffic
	Tables    []tableRow
	Drops     drops.Report
	Filter    string
	Recent    []pipeline.Record
}

type upstreamRow struct {
	*pool.Upstream
	Replica replicas.Status
}

// traffic is the statements of one caller, or of all.
type traffic struct {
	Name                                       string
	All, Untouched, Rewritten, Cached, Refused float64
	Plain, Exact                               *latency // of untouched and of rewritten statements
}

type insertTotals struct{ All, Deduplicated, Unprotected float64 }

// tableRow is a table, or a pattern that stands for its tables without a row of their own.
type tableRow struct {
	Name       string
	Pattern    bool
	Freshness  []policy.Freshness // in the order of status.Callers
	Token      policy.Token
	Strategies []string
	Rewrites   float64
	MeanTime   time.Duration
	MeanRows   float64
	Inserts    float64
}

func (c *Config) status(current *policy.Policy, trusted bool, words string) (*status, error) {
	all, err := gather(c.Metrics)
	if err != nil {
		return nil, err
	}
	queries, durations := all["queries_total"], all["query_duration_seconds"]
	s := &status{
		Version: c.Version, Now: time.Now(), NotReady: c.notReady(), DryRun: current.DryRun, Trusted: trusted,
		Total:    trafficOf("", queries, durations),
		Inserts:  insertTotals{all["inserts_total"].sum(), all["inserts_deduplicated_total"].sum(), all["inserts_unprotected_total"].sum()},
		Drops:    c.Drops(),
		Warnings: slices.Concat(c.policyWarnings(current, trusted), trafficWarnings(all)),
	}
	for _, upstream := range c.Cluster.Upstreams() {
		s.Upstreams = append(s.Upstreams, upstreamRow{upstream, c.Replica(upstream)})
	}
	callers := current.Callers()
	queriesBy, durationsBy := queries.by("caller"), durations.by("caller")
	for _, who := range callers {
		s.Callers = append(s.Callers, trafficOf(who.Name(), queriesBy[who.Name()], durationsBy[who.Name()]))
	}
	s.Tables = tableRows(current, callers, all, trusted)
	if trusted {
		s.Filter, s.Recent = words, filter(c.Recent(), words)
	}
	return s, nil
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

// tableRows never asks the catalog: the viewer has no ClickHouse login to ask it with.
func tableRows(current *policy.Policy, callers []policy.Identity, all samples, trusted bool) []tableRow {
	rewrites, inserts := all["rewrites_total"].by("table"), all["inserts_total"].by("table")
	spent, read := all["rewrite_seconds_total"].by("table"), all["rewrite_read_rows_total"].by("table")
	names := slices.Concat(slices.Collect(maps.Keys(rewrites)), slices.Collect(maps.Keys(inserts)))
	if trusted {
		for _, rule := range current.Rules() {
			names = append(names, rule.String())
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(starsLast(a), starsLast(b)) })
	var rows []tableRow
	for _, name := range slices.Compact(names) {
		database, table, ok := strings.Cut(name, ".")
		if !ok {
			continue // inserts whose table is not known
		}
		row := tableRow{
			Name: name, Pattern: strings.Contains(name, "*"), Token: current.Insert(database, table).Token,
			Strategies: rewrites[name].values("strategy"), Rewrites: rewrites[name].sum(), Inserts: inserts[name].sum(),
		}
		if row.Rewrites > 0 {
			row.MeanTime, row.MeanRows = seconds(spent[name].sum()/row.Rewrites), read[name].sum()/row.Rewrites
		}
		for _, who := range callers {
			row.Freshness = append(row.Freshness, who.Read(database, table).Freshness)
		}
		rows = append(rows, row)
	}
	return rows
}

// starsLast is a sort key that puts a pattern after the tables that it takes in.
func starsLast(name string) string { return strings.ReplaceAll(name, "*", "\xff") }

// policyWarnings may quote the policy file, so only a trusted viewer gets their text.
func (c *Config) policyWarnings(current *policy.Policy, trusted bool) []string {
	var warnings []string
	if err := c.ReloadError(); err != nil {
		warning := "The last reload failed, and the old policy stays."
		if trusted {
			warning += "\n" + err.Error()
		}
		warnings = append(warnings, warning)
	}
	if trusted {
		warnings = append(warnings, current.Warnings()...)
	}
	return warnings
}

func trafficWarnings(all samples) []string {
	var warnings []string
	for _, kind := range []struct{ metric, what string }{
		{"unsupported_passed_total", "Exact reads let through unchanged"},
		{"latest_unchecked_total", "Reads served without a check that the replica is in step"},
		{"refusals_total", "Statements refused"},
		{"inserts_outcome_unknown_total", "Inserts with an unknown outcome"},
		{"inserts_unprotected_total", "Inserts unprotected against a retry"},
	} {
		tables := all[kind.metric].by("table")
		for _, table := range slices.Sorted(maps.Keys(tables)) {
			warning := kind.what + ": " + formatCount(tables[table].sum())
			if table != "" {
				warning += " on " + table
			}
			if reasons := tables[table].values("reason"); len(reasons) > 0 {
				warning += " (" + strings.Join(reasons, ", ") + ")"
			}
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
