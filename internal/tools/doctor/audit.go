// Package doctor compares a policy with a live server, for `doctor`, and drafts
// a policy from one, for `init`. It asks the same planners as the proxy, and
// changes nothing on the server.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Options say what to audit, and as whom.
type Options struct {
	Policy  *policy.Policy
	Cluster *pool.Cluster
	Login   statement.Login
	// Tables are patterns for database.table, in which * is any text. With none, every table is checked.
	Tables                 []string
	SkipReads, SkipInserts bool
	// MeasureFor is the time in which each table's duplicates must be counted. Zero counts none.
	MeasureFor time.Duration
	// Progress, if set, is told of each step that can take long.
	Progress func(step string)
}

type audit struct {
	*estate
	options Options
	view    *catalog.View
	planner *reads.Planner
	server  *catalog.Server

	topology topology
	peaks    peaks
	// conditions holds what the server said of a tombstone, by its SQL and its columns' types.
	conditions map[string]error
	syncRights map[syncRight]bool

	found findings
	// rebuilds holds, for a table, the index in found of the fix that replaces it.
	rebuilds map[string]int
}

func newAudit(options Options, view *catalog.View, tables []*catalog.Table) *audit {
	return &audit{
		estate: newEstate(tables, options.Policy), options: options, view: view,
		conditions: map[string]error{}, syncRights: map[syncRight]bool{},
		found: findings{index: map[findingKey]int{}}, rebuilds: map[string]int{},
	}
}

// Run returns an error only if the audit could not be made.
func Run(ctx context.Context, options Options) (*Report, error) {
	known := catalog.New(options.Cluster, policy.Account{})
	defer known.Close()
	view := known.For(options.Login)
	server, err := view.Server(ctx)
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok && refusal.Reason == string(oldServer) {
		a := newAudit(options, view, nil)
		a.found.add(Finding{ID: oldServer, Severity: Error, Problem: refusal.Cause, Fix: Fix{Advice: refusal.Remedy + "."}})
		return a.report(0, nil), nil
	}
	if err != nil {
		return nil, err
	}
	tables, err := view.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	a := newAudit(options, view, tables)
	a.server, a.planner = server, reads.NewOfflinePlanner(known)
	chosen := a.choose()
	if len(chosen) == 0 {
		return a.report(0, nil), nil
	}
	if err := a.checkServer(ctx, known); err != nil {
		return nil, err
	}
	if err := a.checkTables(ctx, chosen); err != nil {
		return nil, err
	}
	var shares []Share
	if options.MeasureFor > 0 {
		shares = a.measure(ctx, reads.NewPlainPlanner(known), chosen)
	}
	return a.report(len(chosen), shares), ctx.Err()
}

// choose returns the tables that the filter takes in. That there are none is a finding.
func (a *audit) choose() []*catalog.Table {
	patterns := make([]string, len(a.options.Tables))
	for i, text := range a.options.Tables {
		patterns[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD")), `\*`, "(?s:.*)") + "$"
	}
	filter := regexp.MustCompile(strings.Join(patterns, "|"))
	chosen := slices.DeleteFunc(slices.Clone(a.tables), func(t *catalog.Table) bool { return !filter.MatchString(a.public(t).Name.String()) })
	switch {
	case len(a.tables) == 0:
		a.found.add(Finding{
			ID: noTables, Severity: Error, Problem: "the user " + a.options.Login.User + " sees no table",
			Fix: Fix{Advice: "Give --user a login with SELECT on your tables, and check that the upstream is the server that has them."},
		})
	case len(chosen) == 0:
		a.found.add(Finding{
			ID: noTables, Severity: Error, Problem: fmt.Sprintf("none of the %d tables matches %s", len(a.tables), sequence(a.options.Tables)),
			Fix: Fix{Advice: "Write --table as database.table, with * for any text."},
		})
	}
	return chosen
}

// checkServer makes the checks that are not about one table, and reads in bulk what the others need.
func (a *audit) checkServer(ctx context.Context, known *catalog.Catalog) (err error) {
	a.checkPolicy()
	a.checkUpstreams(ctx)
	a.checkCatalogAccount(ctx, known)
	if err := a.readTopology(ctx); err != nil {
		return err
	}
	if !a.options.SkipInserts {
		if err := a.readPeaks(ctx); err != nil {
			return err
		}
	}
	if a.options.SkipReads {
		return nil
	}
	a.checkRelease()
	return a.checkProfiles(ctx)
}

func (a *audit) checkTables(ctx context.Context, tables []*catalog.Table) error {
	const perStep = 250
	for i, table := range tables {
		if len(tables) > perStep && i%perStep == 0 {
			a.progress("Checking tables: %d of %d", i, len(tables))
		}
		if err := a.checkTable(ctx, table); err != nil {
			return fmt.Errorf("%s: %w", printable(table.Name.String()), err)
		}
	}
	return nil
}

func (a *audit) checkTable(ctx context.Context, table *catalog.Table) error {
	a.checkReplication(table)
	if !a.options.SkipInserts {
		if err := a.checkInserts(ctx, table); err != nil {
			return err
		}
	}
	if a.options.SkipReads {
		return nil
	}
	a.checkRuleFits(table)
	a.checkNumbers(table)
	a.checkVersion(table)
	for _, check := range []func(context.Context, *catalog.Table) error{a.checkTombstone, a.checkReads, a.checkShards, a.checkLatest} {
		if err := check(ctx, table); err != nil {
			return err
		}
	}
	a.checkPartitions(table)
	a.checkCancels(table)
	return nil
}

// checkNumbers finds what makes a number wrong although every read of the table is exact.
func (a *audit) checkNumbers(table *catalog.Table) {
	a.checkMark(table)
	a.checkFeeders(table)
	a.checkDictionary(table)
}

func (a *audit) progress(format string, arguments ...any) {
	if a.options.Progress != nil {
		a.options.Progress(printable(fmt.Sprintf(format, arguments...)))
	}
}

// bulkTimeout is the time for a query over all tables, or over a day of a log.
const bulkTimeout = 2 * time.Minute

// ask gives no rows, and notes the gap, if the server lacks a system table or this login may not read it.
func (a *audit) ask(ctx context.Context, topic, source string, query catalog.Query) ([][]string, error) {
	query.Timeout = bulkTimeout
	rows, err := a.view.Ask(ctx, query)
	return rows, a.noteGap(topic, source, err)
}

// noteGap turns the server's exception into a finding, and returns any other error.
func (a *audit) noteGap(topic, source string, err error) error {
	exception, ok := ch.AsException(err)
	if !ok {
		return err
	}
	a.found.add(Finding{
		ID: notChecked, Severity: Note, Problem: fmt.Sprintf("%s, since reading %s gave %s", topic, source, exception.Code),
		Fix: Fix{Advice: "Turn on what is missing, or run doctor as a user who may read it."},
	})
	return nil
}

// summary is an error's first line, without the wrapping around a server's exception.
func summary(err error) string {
	_, message := statement.Exception(err)
	line, _, _ := strings.Cut(message, "\n")
	return line
}

func (a *audit) report(tables int, shares []Share) *Report {
	a.carryWindows()
	report := &Report{Tables: tables, Findings: append([]Finding{}, a.found.sorted()...), Duplicates: shares}
	report.OK = !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Severity == Error })
	if a.server != nil {
		report.ServerVersion = a.server.Version
	}
	return report
}
