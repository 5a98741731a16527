// Package doctor compares a policy with a live server, for `doctor`, and drafts
// a policy from one, for `init`. It asks the same planners as the proxy, and
// changes nothing on the server.
package doctor

import (
	"cmp"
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

// Options say what to check, and as whom.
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

type checkup struct {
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

func newCheckup(options Options, view *catalog.View, tables []*catalog.Table) *checkup {
	return &checkup{
		estate: newEstate(tables, options.Policy), options: options, view: view,
		conditions: map[string]error{}, syncRights: map[syncRight]bool{},
		found: findings{index: map[findingKey]int{}}, rebuilds: map[string]int{},
	}
}

// Run returns an error only if the check could not be made.
func Run(ctx context.Context, options Options) (*Report, error) {
	known := catalog.New(options.Cluster, policy.Account{})
	defer known.Close()
	view := known.For(options.Login)
	server, err := view.Server(ctx)
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok && refusal.Reason == string(oldServer) {
		c := newCheckup(options, view, nil)
		c.found.add(Finding{ID: oldServer, Severity: Error, Problem: refusal.Cause, Fix: Fix{Advice: refusal.Remedy + "."}})
		return c.report(0, nil), nil
	}
	if err != nil {
		return nil, err
	}
	tables, err := view.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	c := newCheckup(options, view, tables)
	c.server, c.planner = server, reads.NewOfflinePlanner(known)
	chosen := c.choose()
	if len(chosen) == 0 {
		return c.report(0, nil), nil
	}
	if err := c.checkServer(ctx, known); err != nil {
		return nil, err
	}
	if err := c.checkTables(ctx, chosen); err != nil {
		return nil, err
	}
	var shares []Share
	if options.MeasureFor > 0 {
		shares = c.measure(ctx, reads.NewPlainPlanner(known), chosen)
	}
	return c.report(len(chosen), shares), ctx.Err()
}

// choose returns the tables that the filter takes in. That there are none is a finding.
func (c *checkup) choose() []*catalog.Table {
	patterns := make([]string, len(c.options.Tables))
	for i, text := range c.options.Tables {
		patterns[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD")), `\*`, "(?s:.*)") + "$"
	}
	filter := regexp.MustCompile(strings.Join(patterns, "|"))
	chosen := slices.DeleteFunc(slices.Clone(c.tables), func(t *catalog.Table) bool { return !filter.MatchString(c.public(t).Name.String()) })
	switch {
	case len(c.tables) == 0:
		c.found.add(Finding{
			ID: noTables, Severity: Error, Problem: "the user " + c.options.Login.User + " sees no table",
			Fix: Fix{Advice: "Give --user a login with SELECT on your tables, and check that the upstream is the server that has them."},
		})
	case len(chosen) == 0:
		c.found.add(Finding{
			ID: noTables, Severity: Error, Problem: fmt.Sprintf("none of the %d tables matches %s", len(c.tables), sequence(c.options.Tables)),
			Fix: Fix{Advice: "Write --table as database.table, with * for any text."},
		})
	}
	return chosen
}

// checkServer makes the checks that are not about one table, and reads in bulk what the others need.
func (c *checkup) checkServer(ctx context.Context, known *catalog.Catalog) (err error) {
	c.checkPolicy()
	c.checkUpstreams(ctx)
	c.checkCatalogAccount(ctx, known)
	if err := cmp.Or(c.checkAccounts(ctx), c.readTopology(ctx)); err != nil {
		return err
	}
	if !c.options.SkipInserts {
		if err := c.readPeaks(ctx); err != nil {
			return err
		}
	}
	if c.options.SkipReads {
		return nil
	}
	c.checkRelease()
	return c.checkProfiles(ctx)
}

func (c *checkup) checkTables(ctx context.Context, tables []*catalog.Table) error {
	const perStep = 250
	for i, table := range tables {
		if len(tables) > perStep && i%perStep == 0 {
			c.progress("Checking tables: %d of %d", i, len(tables))
		}
		if err := c.checkTable(ctx, table); err != nil {
			return fmt.Errorf("%s: %w", printable(table.Name.String()), err)
		}
	}
	return nil
}

func (c *checkup) checkTable(ctx context.Context, table *catalog.Table) error {
	c.checkReplication(table)
	if !c.options.SkipInserts {
		if err := c.checkInserts(ctx, table); err != nil {
			return err
		}
	}
	if c.options.SkipReads {
		return nil
	}
	c.checkRuleFits(table)
	c.checkNumbers(table)
	c.checkVersion(table)
	for _, check := range []func(context.Context, *catalog.Table) error{c.checkTombstone, c.checkReads, c.checkShards, c.checkLatest} {
		if err := check(ctx, table); err != nil {
			return err
		}
	}
	c.checkPartitions(table)
	c.checkCancels(table)
	return nil
}

// checkNumbers finds what makes a number wrong although every read of the table is exact.
func (c *checkup) checkNumbers(table *catalog.Table) {
	c.checkMark(table)
	c.checkFeeders(table)
	c.checkDictionary(table)
}

func (c *checkup) progress(format string, arguments ...any) {
	if c.options.Progress != nil {
		c.options.Progress(printable(fmt.Sprintf(format, arguments...)))
	}
}

// bulkTimeout is the time for a query over all tables, or over a day of a log.
const bulkTimeout = 2 * time.Minute

// ask gives no rows, and notes the gap, if the server lacks a system table or this login may not read it.
func (c *checkup) ask(ctx context.Context, topic, source string, query catalog.Query) ([][]string, error) {
	query.Timeout = bulkTimeout
	rows, err := c.view.Ask(ctx, query)
	return rows, c.noteGap(topic, source, err)
}

// noteGap turns the server's exception into a finding, and returns any other error.
func (c *checkup) noteGap(topic, source string, err error) error {
	exception, ok := ch.AsException(err)
	if !ok {
		return err
	}
	c.found.add(Finding{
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

func (c *checkup) report(tables int, shares []Share) *Report {
	c.carryWindows()
	report := &Report{Tables: tables, Findings: append([]Finding{}, c.found.sorted()...), Duplicates: shares}
	report.OK = !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Severity == Error })
	if c.server != nil {
		report.ServerVersion = c.server.Version
	}
	return report
}
