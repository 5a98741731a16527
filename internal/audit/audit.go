// Package audit compares a policy with a live server, for `doctor`, and drafts
// a policy from one, for `init`. It asks the same planners as the proxy, and
// changes nothing on the server.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Options say what to audit, and as whom.
type Options struct {
	Policy  *policy.Policy
	Cluster *pool.Cluster
	Login   statement.Login
	// MeasureFor is the time in which each table's duplicates must be counted. Zero counts none.
	MeasureFor time.Duration
}

type audit struct {
	policy  *policy.Policy
	rules   []policy.Rule
	callers []policy.Identity
	login   statement.Login
	view    *catalog.View
	planner *reads.Planner

	server    *catalog.Server
	tables    []*catalog.Table
	byName    map[catalog.Name]*catalog.Table
	feeders   map[catalog.Name][]*catalog.Table // the materialized views that write to a table
	peakParts map[catalog.Name]int

	found findings
	// rebuilds holds, for a table, the index in found of the fix that replaces it.
	rebuilds map[string]int
}

// Run returns an error only if the audit could not be made.
func Run(ctx context.Context, options Options) (*Report, error) {
	tables := catalog.New(options.Cluster, policy.Account{})
	defer tables.Close()
	a := &audit{
		policy: options.Policy, rules: options.Policy.Rules(), callers: options.Policy.Callers(),
		login: options.Login, view: tables.For(options.Login), planner: reads.NewPlanner(tables, reads.DefaultThresholds()),
		feeders: map[catalog.Name][]*catalog.Table{}, peakParts: map[catalog.Name]int{},
		found: findings{}, rebuilds: map[string]int{},
	}
	if err := a.readServer(ctx); err != nil {
		return nil, err
	}
	a.checkPolicy()
	a.checkUpstreams(ctx, options.Cluster)
	a.checkCatalogAccount(ctx, tables)
	if err := a.checkProfiles(ctx); err != nil {
		return nil, err
	}
	for _, table := range a.tables {
		if err := a.checkTable(ctx, table); err != nil {
			return nil, fmt.Errorf("%s: %w", printable(table.ID().String()), err)
		}
	}
	report := a.report()
	if options.MeasureFor > 0 {
		report.Duplicates = a.measure(ctx, options.MeasureFor)
	}
	return report, ctx.Err()
}

func (a *audit) readServer(ctx context.Context) (err error) {
	if a.server, err = a.view.Server(ctx); err != nil {
		return err
	}
	if a.tables, err = a.view.Tables(ctx); err != nil {
		return err
	}
	a.byName = indexByName(a.tables)
	for _, table := range a.tables {
		if table.Engine == "MaterializedView" {
			a.feeders[table.Target] = append(a.feeders[table.Target], table)
		}
	}
	return a.readPeakParts(ctx)
}

func indexByName(tables []*catalog.Table) map[catalog.Name]*catalog.Table {
	byName := make(map[catalog.Name]*catalog.Table, len(tables))
	for _, table := range tables {
		byName[table.ID()] = table
	}
	return byName
}

func (a *audit) checkTable(ctx context.Context, table *catalog.Table) error {
	a.checkRuleFits(table)
	a.checkReplication(table)
	for _, check := range []func(context.Context, *catalog.Table) error{a.checkVersion, a.checkShards, a.checkInserts, a.checkReads} {
		if err := check(ctx, table); err != nil {
			return err
		}
	}
	a.checkPartitions(table)
	return nil
}

// ask gives no rows, and notes the gap, if the server lacks a system table or this login may not read it.
func (a *audit) ask(ctx context.Context, topic, source string, query catalog.Query) ([][]string, error) {
	rows, err := a.view.Ask(ctx, query)
	if exception, ok := ch.AsException(err); ok {
		a.found.add(Finding{
			ID: notChecked, Severity: Note, Problem: fmt.Sprintf("%s, since reading %s gave %s", topic, source, exception.Code),
			Fix: Fix{Advice: "Turn on what is missing, or run doctor as a user who may read it."},
		})
		return nil, nil
	}
	return rows, err
}

func (a *audit) checkUpstreams(ctx context.Context, cluster *pool.Cluster) {
	cluster.Check(ctx)
	for _, upstream := range cluster.Upstreams() {
		if !upstream.Up() {
			a.found.add(Finding{
				ID: upstreamDown, Severity: Error, Problem: "the upstream " + upstream.Name() + " fails its health check",
				Fix: Fix{Advice: "Start it, or correct its `native` and `http` under upstreams."},
			})
		}
	}
}

// checkCatalogAccount leaves a working account in place, so that reads are planned as the proxy would plan them.
func (a *audit) checkCatalogAccount(ctx context.Context, tables *catalog.Catalog) {
	account := a.policy.Catalog
	if account.User == "" {
		return
	}
	if _, set := os.LookupEnv(account.PasswordEnv); !set && account.PasswordEnv != "" {
		a.found.add(Finding{
			ID: notChecked, Severity: Note, Problem: "the catalog account, since " + account.PasswordEnv + " is not set",
			Fix: Fix{Advice: "Run doctor with the proxy's environment."},
		})
		return
	}
	tables.SetAccount(account)
	if _, err := a.view.Privileged().Server(ctx); err != nil {
		tables.SetAccount(policy.Account{})
		a.found.add(Finding{
			ID: catalogLogin, Severity: Error, Problem: fmt.Sprintf("the catalog account %s does not work: %s", account.User, summary(err)),
			Fix: Fix{Advice: "Correct `catalog` in the policy, or the password in its variable."},
		})
	}
}

// summary is an error's first line, without the wrapping around a server's exception.
func summary(err error) string {
	_, message := statement.Exception(err)
	line, _, _ := strings.Cut(message, "\n")
	return line
}

func (a *audit) report() *Report {
	a.carryWindows()
	slices.SortStableFunc(a.found, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(severities, x.Severity), slices.Index(severities, y.Severity)), cmp.Compare(x.ID, y.ID))
	})
	return &Report{
		OK:            !slices.ContainsFunc(a.found, func(f Finding) bool { return f.Severity == Error }),
		ServerVersion: a.server.Version,
		Tables:        len(a.tables),
		Findings:      a.found,
	}
}
