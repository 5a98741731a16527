package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

func (a *audit) plan(ctx context.Context, planner *reads.Planner, sql string, who policy.Identity) (*reads.Plan, error) {
	return planner.Plan(ctx, &statement.Statement{Protocol: statement.Native, SQL: sql, Login: a.options.Login}, sqltext.Scan(sql), who)
}

// checkReads has the proxy's own planner try the plainest read of a table, for each caller.
func (a *audit) checkReads(ctx context.Context, table *catalog.Table) error {
	// A parameterised view has no columns until it is called, and an append-only table needs nothing.
	if len(table.Columns) == 0 || isInner(table) || isPlain(table) && !a.holdsVersions(table) || a.found.explainsRefusal(table.Name.String()) {
		return nil
	}
	for _, who := range a.callers {
		if who.AlwaysEventual() {
			continue
		}
		plan, err := a.plan(ctx, a.planner, "SELECT * FROM "+table.Name.SQL(), who)
		refusal, refused := errors.AsType[*statement.Refusal](err)
		switch {
		case refused:
			a.addRefusal(table, refusal)
		case ch.IsException(err):
			a.found.add(Finding{
				ID: notChecked, Severity: Note, Table: table.Name.String(), Problem: "exact reads, since the server says: " + summary(err),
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
	if refusal.Table != "" && refusal.Table != table.Name.String() {
		problem = refusal.Table + " beneath it " + problem
	}
	a.found.add(Finding{
		ID: readRefused, Severity: Error, Table: table.Name.String(), Problem: problem, Fix: Fix{Advice: refusal.Remedy + "."},
	})
}

func (a *audit) addPassed(table *catalog.Table, plan *reads.Plan) {
	for _, read := range plan.Tables {
		if read.Unsupported != "" {
			a.found.add(Finding{
				ID: readRefused, Severity: Warning, Table: table.Name.String(),
				Problem: fmt.Sprintf("its read of %s cannot be made exact (%s), and is let through", read.Name, read.Unsupported),
				Fix: Fix{
					Advice: "To refuse such reads, and see the remedy, put this rule first under tables.",
					YAML:   ruleFor(table.Name, "unsupported: refuse"),
				},
			})
		}
	}
}
