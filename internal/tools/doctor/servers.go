package doctor

import (
	"context"
	"fmt"
	"os"

	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

func (c *checkup) checkUpstreams(ctx context.Context) {
	c.options.Cluster.Check(ctx)
	for _, upstream := range c.options.Cluster.Upstreams() {
		if !upstream.Up() {
			c.found.add(Finding{
				ID: upstreamDown, Severity: Error, Problem: "the upstream " + upstream.Name() + " fails its health check",
				Fix: Fix{Advice: "Start it, or correct its `native` and `http` under upstreams."},
			})
		}
	}
}

func (c *checkup) checkRelease() {
	if !review.Covers(c.server.Version) {
		c.found.add(Finding{
			ID: unreviewedServer, Severity: Warning,
			Problem: fmt.Sprintf("the server is %s, and the last release whose settings were reviewed is %s", c.server.Version, review.LastVersion),
			Fix:     Fix{Advice: "Upgrade the proxy. Until then, `compare --since 24h` checks your reads against their plainest exact form."},
		})
	}
}

// checkCatalogAccount leaves a working account in place, so that reads are planned as the proxy would plan them.
func (c *checkup) checkCatalogAccount(ctx context.Context, known *catalog.Catalog) {
	account := c.policy.Catalog
	if account.User == "" {
		return
	}
	if _, set := os.LookupEnv(account.PasswordEnv); !set && account.PasswordEnv != "" {
		c.found.add(Finding{
			ID: notChecked, Severity: Note, Problem: "the catalog account, since " + account.PasswordEnv + " is not set",
			Fix: Fix{Advice: "Run doctor with the proxy's environment."},
		})
		return
	}
	known.SetAccount(account)
	if err := known.CheckAccount(ctx); err != nil {
		known.SetAccount(policy.Account{})
		c.found.add(Finding{
			ID: catalogLogin, Severity: Error, Problem: fmt.Sprintf("the catalog account %s does not work: %s", account.User, summary(err)),
			Fix: Fix{Advice: "Correct `catalog` in the policy, or the password in its variable."},
		})
	}
}

// checkReplication finds a table that differs from upstream to upstream, and is not a shard.
func (c *checkup) checkReplication(table *catalog.Table) {
	of := table.Traits()
	if len(c.policy.Upstreams) < 2 || of.Replicated || !of.MergeTree || c.fronts[table.Name] != nil || c.firstLine(table) == 0 {
		return
	}
	c.found.add(Finding{
		ID: notReplicated, Severity: Warning, Table: table.Name.String(),
		Problem: fmt.Sprintf("it is a %s behind %d upstreams", table.Engine, len(c.policy.Upstreams)),
		Fix:     Fix{Advice: "Use a Replicated engine or a Distributed table, or give this proxy one upstream."},
	})
}
