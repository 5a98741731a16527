package doctor

import (
	"context"
	"fmt"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
)

// syncRight is a login's right to have the replicas in a database catch up.
type syncRight struct {
	view     *catalog.View
	database string
}

// checkLatest finds a table whose reads must wait for their replica, which the proxy's own login may not ask for.
// The proxy then asks as each caller, of whom doctor can try only its own login.
func (c *checkup) checkLatest(ctx context.Context, table *catalog.Table) error {
	read, of := c.strictest(table), table.Traits()
	if read.Consistency != policy.Latest || !of.Replicated || of.Shared || !c.isExact(table) {
		return nil
	}
	f := Finding{
		ID: latestUnchecked, Severity: Note, Table: table.Name.String(),
		Problem: "the policy has no catalog account, so a caller needs SYSTEM SYNC REPLICA and readonly = 0",
		Fix:     Fix{Advice: "Give the policy a `catalog` account that has this grant and readonly = 0."},
	}
	if account := c.policy.Catalog.User; account != "" {
		if c.view.Privileged() == c.view && account != c.options.Login.User {
			return nil // that the account could not be tried is a finding of its own
		}
		if may, err := c.maySync(ctx, c.view.Privileged(), table); may || err != nil {
			return err
		}
		f.Severity, f.Problem = Warning, "the catalog account "+account+" may not run SYSTEM SYNC REPLICA"
		f.Fix = Fix{
			Advice: "Grant it on every server, and give the account readonly = 0.",
			SQL:    []string{fmt.Sprintf("GRANT SYSTEM SYNC REPLICA ON %s.* TO %s", sqltext.QuoteName(table.Name.Database), sqltext.QuoteName(account))},
		}
	}
	may, err := c.maySync(ctx, c.view, table)
	if !may {
		f.Severity = errorIf(!read.ConsistencyImplied)
		f.Problem += ", and " + c.options.Login.User + " may not run it"
	}
	c.found.add(f)
	return err
}

// maySync lets one table answer for its database.
func (c *checkup) maySync(ctx context.Context, view *catalog.View, table *catalog.Table) (may bool, err error) {
	right := syncRight{view, table.Name.Database}
	may, asked := c.syncRights[right]
	if !asked {
		may, err = replicas.MayCheck(ctx, view, table.Name)
		c.syncRights[right] = may
	}
	return may, err
}
