//go:build cluster

package doctor_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/tools/doctor"
)

// faultsIn leaves out what the server's missing logs add to a report.
func faultsIn(report *doctor.Report) *doctor.Report {
	report.Findings = slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool {
		return f.ID == "not_checked" || strings.HasSuffix(f.Table, "_swap")
	})
	return report
}

func TestOnReplicas(t *testing.T) {
	pair := chtest.NewReplicas(t, chtest.Options{})
	for name, test := range map[string]func(*testing.T, *chtest.Replicas){
		"fixes reach every replica and keep every row": fixesOnReplicas,
		"a check that no login may make is reported":   latestUnchecked,
		"queued inserts count against the window":      queuedInserts,
	} {
		t.Run(name, func(t *testing.T) {
			pair.MustOnBoth(t, "DROP DATABASE IF EXISTS d SYNC", "CREATE DATABASE d")
			test(t, pair)
		})
	}
}

func fixesOnReplicas(t *testing.T, pair *chtest.Replicas) {
	pair.MustOnBoth(t,
		"CREATE TABLE d.brief (k UInt8) ENGINE ReplicatedMergeTree ORDER BY k SETTINGS replicated_deduplication_window_seconds = 60",
		"CREATE TABLE d.r (k UInt8, s String) ENGINE ReplicatedReplacingMergeTree ORDER BY k SETTINGS replicated_deduplication_window = 0")
	pair.First.Must(t, "INSERT INTO d.r VALUES (1, 'old')", "INSERT INTO d.r VALUES (1, 'new')")
	pair.Second.Must(t, "INSERT INTO d.r VALUES (2, 'second')")
	report := faultsIn(examine(t, pair.First.Server, allExact))
	requireFindings(t, report, "warning no_version d.r", "warning no_window d.r", "warning short_window d.brief",
		"warning no_quorum d.brief", "warning no_quorum d.r")
	rules := allExact
	for _, f := range report.Findings {
		for _, sql := range f.Fix.SQL {
			pair.First.Must(t, sql)
			pair.MustOnBoth(t)
		}
		rules = f.Fix.YAML + "\n" + rules
	}

	// An insert past the proxy and a merge are what a read under select_sequential_consistency would lose.
	proxytest.Start(t, "tables:\n"+rules, pair.First.Endpoint).Must(t, "INSERT INTO d.r VALUES (3, 'through', 1)")
	pair.First.Must(t, "INSERT INTO d.r VALUES (4, 'past', 1)", "OPTIMIZE TABLE d.r FINAL")
	for _, replica := range pair.Both() {
		requireFindings(t, faultsIn(examine(t, replica.Server, rules)), "note latest_unchecked d.brief", "note latest_unchecked d.r")
		got := proxytest.Start(t, "tables:\n"+rules, replica.Endpoint).Must(t, "SELECT s FROM d.r ORDER BY k")
		if got != "new\nsecond\nthrough\npast" {
			t.Errorf("%s has %q", replica.Native, got)
		}
	}
}

func latestUnchecked(t *testing.T, pair *chtest.Replicas) {
	pair.MustOnBoth(t, "CREATE TABLE d.t (k UInt8) ENGINE ReplicatedMergeTree ORDER BY k",
		"CREATE USER account", "GRANT SELECT ON *.* TO account")
	asViewer := func(rule string) *doctor.Report {
		options := optionsFor(t, "catalog: {user: account}\ntables: {match: 'd.*', freshness: exact, "+rule+"}", pair.First.Native)
		options.Login, options.SkipInserts = statement.Login{User: "viewer", Password: "viewer"}, true
		return faultsIn(mustRun(t, options))
	}
	requireFindings(t, asViewer("quorum: auto"), "warning latest_unchecked d.t")
	report := asViewer("consistency: latest")
	requireFindings(t, report, "error latest_unchecked d.t")
	pair.MustOnBoth(t, report.Findings[0].Fix.SQL...)
	requireFindings(t, asViewer("consistency: latest"))
}

func queuedInserts(t *testing.T, pair *chtest.Replicas) {
	pair.MustOnBoth(t, "CREATE TABLE d.t (k UInt8) ENGINE ReplicatedMergeTree ORDER BY k SETTINGS replicated_deduplication_window = 5")
	queued := url.Values{"async_insert": {"1"}, "wait_for_async_insert": {"0"}}
	for k := range 6 {
		if _, err := pair.First.Post(t.Context(), "default", queued, fmt.Sprintf("INSERT INTO d.t VALUES (%d)", k)); err != nil {
			t.Fatal(err)
		}
	}
	chtest.Eventually(t, "the inserts are logged", func() bool {
		return pair.First.Must(t, "SYSTEM FLUSH LOGS", "SELECT count() FROM system.asynchronous_insert_log WHERE table = 't'") == "6"
	})
	// This server has no part log, so only the queue's own log can show the rate.
	requireFindings(t, faultsIn(examine(t, pair.First.Server, "- {match: d.t, quorum: auto}")), "warning short_window d.t")
}
