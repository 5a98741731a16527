package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
)

// Share is how many of a table's stored rows are not current.
type Share struct {
	Table   string  `json:"table"`
	Stored  uint64  `json:"stored_rows"`
	Current uint64  `json:"current_rows"`
	Share   float64 `json:"share"` // from 0 to 1
	// Error is set, and the rest is zero, if the table could not be measured.
	Error string `json:"error,omitempty"`
}

func (a *audit) plan(ctx context.Context, sql string, who policy.Identity) (*reads.Plan, error) {
	return a.planner.Plan(ctx, &statement.Statement{Protocol: statement.Native, SQL: sql, Login: a.login}, sqltext.Scan(sql), who)
}

// checkReads has the proxy's own planner try the plainest read of a table, for each caller.
func (a *audit) checkReads(ctx context.Context, table *catalog.Table) error {
	// A parameterised view has no columns until it is called, and an append-only table needs nothing.
	if len(table.Columns) == 0 || isInner(table) || table.Family == "MergeTree" && a.rowKey(table) == "" {
		return nil
	}
	for _, who := range a.callers {
		if who.AlwaysEventual() {
			continue
		}
		plan, err := a.plan(ctx, "SELECT * FROM "+table.ID().SQL(), who)
		refusal, refused := errors.AsType[*statement.Refusal](err)
		switch {
		case refused:
			a.addRefusal(table, refusal)
		case ch.IsException(err):
			a.found.add(Finding{
				ID: notChecked, Severity: Note, Table: table.ID().String(), Problem: "exact reads, since the server says: " + summary(err),
				Fix: Fix{Advice: "See whether this login can read the table directly."},
			})
		case err != nil:
			return err
		default:
			a.addPassed(table, plan)
		}
	}
	return nil
}

func (a *audit) addRefusal(table *catalog.Table, refusal *statement.Refusal) {
	problem := refusal.Cause
	if refusal.Table != "" && refusal.Table != table.ID().String() {
		problem = refusal.Table + " beneath it " + problem
	}
	a.found.add(Finding{ID: readRefused, Severity: Error, Table: table.ID().String(), Problem: problem, Fix: Fix{Advice: refusal.Remedy + "."}})
}

func (a *audit) addPassed(table *catalog.Table, plan *reads.Plan) {
	for _, read := range plan.Tables {
		if read.Unsupported != "" {
			a.found.add(Finding{
				ID: readRefused, Severity: Warning, Table: table.ID().String(),
				Problem: fmt.Sprintf("its read of %s cannot be made exact (%s), and is let through", read.Name, read.Unsupported),
				Fix:     Fix{Advice: "To refuse such reads, and see the remedy, put this rule first under tables.", YAML: ruleFor(table.ID(), "unsupported: refuse")},
			})
		}
	}
}

// measure counts the tables that can hold duplicates, whatever their freshness.
func (a *audit) measure(ctx context.Context, limit time.Duration) []Share {
	var shares []Share
	for _, table := range a.tables {
		if a.rowKey(table) == "" {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, limit)
		share, err := a.count(limited, table)
		if err != nil && limited.Err() != nil {
			share.Error = "it takes longer than " + limit.String()
		} else if err != nil {
			share.Error = summary(err)
		}
		cancel()
		share.Table = table.ID().String()
		shares = append(shares, share)
	}
	return shares
}

// count takes both numbers in one statement, so that both see the same parts.
func (a *audit) count(ctx context.Context, table *catalog.Table) (share Share, err error) {
	all := "SELECT count() FROM " + table.ID().SQL()
	plan, err := a.plan(ctx, all, a.policy.Identify(policy.Caller{Hint: new(policy.Exact)}))
	if err != nil {
		return share, err
	}
	if !slices.ContainsFunc(plan.Tables, func(read reads.Table) bool { return read.Strategy != "" }) {
		return share, errors.New("it cannot be read exactly")
	}
	if a.server.Settings["final"].Value == "1" {
		all += " SETTINGS final = 0"
	}
	sql := fmt.Sprintf("SELECT toString(assumeNotNull((%s))), toString(assumeNotNull((%s)))", all, plan.SQL)
	rows, err := a.view.Ask(ctx, catalog.Query{SQL: sql, Settings: plan.Settings})
	if err != nil {
		return share, err
	}
	if len(rows) != 1 {
		return share, errors.New("this login's profile hides the answer")
	}
	stored, storedErr := strconv.ParseUint(rows[0][0], 10, 64)
	current, currentErr := strconv.ParseUint(rows[0][1], 10, 64)
	share = Share{Stored: stored, Current: current}
	if stored > current {
		share.Share = float64(stored-current) / float64(stored)
	}
	return share, errors.Join(storedErr, currentErr)
}
