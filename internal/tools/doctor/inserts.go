package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// checkInserts follows an insert into the table as the proxy would.
func (c *checkup) checkInserts(ctx context.Context, table *catalog.Table) error {
	if !c.takesInserts(table) {
		return nil
	}
	rule := c.policy.Insert(table.Name.Database, table.Name.Table)
	graph, err := insert.Survey(ctx, c.view, table)
	if err != nil {
		return err
	}
	c.checkQuorum(table, rule, graph)
	if rule.Token == policy.TokenOff {
		return nil
	}
	for _, hazard := range graph.Hazards {
		c.addHazard(table, hazard, graph)
	}
	for _, store := range graph.Stores {
		c.checkWindowLength(table, store)
	}
	c.checkCounter(table, rule, graph)
	return nil
}

// takesInserts leaves out what clients seldom write to themselves, unless a
// rule gives it a token: views, their targets, and engines that hold no data here.
func (c *checkup) takesInserts(table *catalog.Table) bool {
	of := table.Traits()
	if of.Tokens == engine.NoInserts || table.Engine == "MaterializedView" || table.Name.IsInner() {
		return false
	}
	if c.setsToken(table) {
		return true
	}
	return (passesTokens(table) || of.Buffered) && !slices.ContainsFunc(c.feeders[table.Name], c.isFedByInserts)
}

func passesTokens(table *catalog.Table) bool {
	tokens := table.Traits().Tokens
	return tokens == engine.HonoursTokens || tokens == engine.ForwardsTokens
}

// setsToken reports whether the policy promises anything of inserts here. Only then do their faults fail the check.
func (c *checkup) setsToken(table *catalog.Table) bool {
	return c.policy.Insert(table.Name.Database, table.Name.Table).Line > 0
}

// isFedByInserts tells a view that a tokened insert reaches from one that reads a queue. No client writes where a view refreshes.
func (c *checkup) isFedByInserts(view *catalog.Table) bool {
	source := c.sources[view.Name]
	return view.Declared().Refreshed || source != nil && passesTokens(source)
}

func (c *checkup) addHazard(source *catalog.Table, hazard insert.Hazard, graph *insert.Graph) {
	f := Finding{ID: unprotected, Severity: errorIf(c.setsToken(source)), Table: hazard.Table.String(), Problem: hazard.Cause}
	switch hazard.Reason {
	case insert.NoWindow, insert.ViewWithoutWindow:
		store := graph.Stores[slices.IndexFunc(graph.Stores, func(store insert.Store) bool { return store.Table.Name == hazard.Table })]
		f.ID, f.Fix = noWindow, c.openWindow(store)
		if hazard.Reason == insert.ViewWithoutWindow {
			f.ID, f.Problem = viewNoWindow, fmt.Sprintf("a view carries inserts into %s here, and %s", source.Name, hazard.Cause)
		}
	default:
		f.Fix = Fix{Advice: "To accept it, put this rule first under tables.", YAML: ruleFor(source.Name, "token: off")}
		if hazard.Remedy != "" {
			f.Fix.Advice = hazard.Remedy + ". " + f.Fix.Advice
		}
		if hazard.Table != source.Name {
			f.Problem = fmt.Sprintf("inserts into %s come here, and %s", source.Name, hazard.Cause)
		}
	}
	c.found.add(f)
}

var uniqueType = regexp.MustCompile(`DateTime|UUID`)

func (c *checkup) checkCounter(table *catalog.Table, rule policy.Insert, graph *insert.Graph) {
	if rule.Token != policy.TokenContent && rule.Token != policy.TokenAuto {
		return
	}
	// Events that feed a counter through a view differ if they carry a time or an id.
	distinct := slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return uniqueType.MatchString(c.Type) })
	for _, store := range graph.Stores {
		direct := store.Table.Name == table.Name || store.Table.Name == table.Target
		if !addsUp(store.Table) || distinct && !direct {
			continue
		}
		where := store.Table.Traits().Family
		if !direct {
			where += ", in " + store.Table.Name.String()
		}
		c.found.add(Finding{
			ID: counterToken, Severity: Warning, Table: table.Name.String(), Line: rule.Line,
			Problem: fmt.Sprintf("its token is %s, and its rows add up (%s)", rule.Token, where),
			Fix: Fix{
				Advice: "If equal inserts can be meant twice, put this rule first under tables. " +
					"With `token: query_id`, clients can still mark their retries.",
				YAML: ruleFor(table.Name, "token: request"),
			},
		})
	}
}

// checkQuorum leaves out Shared engines, whose inserts are all as good as a quorum's.
func (c *checkup) checkQuorum(table *catalog.Table, rule policy.Insert, graph *insert.Graph) {
	replicated := slices.ContainsFunc(graph.Stores, func(store insert.Store) bool {
		return store.Table.Traits().Replicated && !store.Table.Traits().Shared
	})
	if replicated && rule.Quorum == "" && slices.Contains([]string{"", "0", "1"}, c.server.Settings["insert_quorum"].Value) {
		c.found.add(Finding{
			ID: noQuorum, Severity: Warning, Table: table.Name.String(), Problem: "its rows are replicated, and inserts ask for no quorum",
			Fix: Fix{
				Advice: "Put this rule first under tables. Inserts then wait for a majority of the replicas, which of two is both, " +
					"and exact reads for their replica to catch up. For the second alone, set `consistency: latest`.",
				YAML: ruleFor(table.Name, "quorum: auto"),
			},
		})
	}
}
