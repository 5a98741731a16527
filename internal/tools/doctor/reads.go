package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

func (c *checkup) plan(ctx context.Context, planner *reads.Planner, sql string, who policy.Identity) (*reads.Plan, error) {
	return planner.Plan(ctx, &statement.Statement{Protocol: statement.Native, SQL: sql, Login: c.options.Login}, sqltext.Scan(sql), who)
}

// checkReads has the proxy's own planner try the plainest read of a table, for each caller.
func (c *checkup) checkReads(ctx context.Context, table *catalog.Table) error {
	// A parameterised view has no columns until it is called, and an append-only table needs nothing.
	if len(table.Columns) == 0 || table.Name.IsInner() || c.found.explainsRefusal(table.Name.String()) ||
		isPlain(table) && !c.holdsVersions(table) && len(c.judge.Views(table)) == 0 {
		return nil
	}
	for _, who := range c.callers {
		if who.AlwaysEventual() {
			continue
		}
		plan, err := c.plan(ctx, c.planner, "SELECT * FROM "+table.Name.SQL(), who)
		refusal, refused := errors.AsType[*statement.Refusal](err)
		switch {
		case refused && c.hasOwnFinding(refusal):
		case refused:
			c.addRefusal(table, refusal)
		case ch.IsException(err):
			c.found.add(Finding{
				ID: notChecked, Severity: Note, Table: table.Name.String(), Problem: "exact reads, since the server says: " + summary(err),
				Fix: Fix{Advice: "See whether this login can read the table directly."},
			})
		case err != nil:
			return err
		default:
			c.addPassed(table, plan)
		}
	}
	return nil
}

// hasOwnFinding reports whether checkPartitions or checkFeeders tells of a refusal.
func (c *checkup) hasOwnFinding(refusal *statement.Refusal) bool {
	return refusal.Reason == rewrite.ReasonPartitions || refusal.Reason == rewrite.ReasonRollup && !strings.Contains(refusal.Cause, "cannot be recomputed")
}

func (c *checkup) addRefusal(table *catalog.Table, refusal *statement.Refusal) {
	problem := refusal.Cause
	if refusal.Table != "" && refusal.Table != table.Name.String() {
		problem = refusal.Table + " beneath it " + problem
	}
	c.found.add(Finding{
		ID: readRefused, Severity: Error, Table: table.Name.String(), Problem: problem, Fix: Fix{Advice: refusal.Remedy + "."},
	})
}

func (c *checkup) addPassed(table *catalog.Table, plan *reads.Plan) {
	for _, read := range plan.Tables {
		if read.Unsupported != "" {
			c.found.add(Finding{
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
