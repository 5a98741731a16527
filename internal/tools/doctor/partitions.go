package doctor

import (
	"context"
	"fmt"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

const (
	bothMeanings = "Write `partitions: apart` if a key has a row of its own in each partition, " +
		"or `partitions: together` if it has one row in all."
	byOrderConsequence = "The engine goes by the order of inserts, and FINAL by the order of partitions. " +
		"If a key has rows in two partitions, an exact read may return the old one."
	promiseAdvice = "If a row never changes partition, give its rule `keys_stay_in_partition: true`, which --duplicates checks."
	resendAdvice  = " The stored rows do not tell which is current, so no copy is safe: load the rows again from their source"
)

// whyTogether says what shows that a key means one row in the whole table, and is "" if nothing does.
func whyTogether(table *catalog.Table) string {
	switch {
	case tool.Mirrors(table):
		return "a known tool keeps it as a copy of another database's table"
	case table.Roles().Sign != "":
		return "its engine cancels a key's earlier rows"
	case table.Roles().Deleted != "":
		return "its engine deletes a key's earlier rows"
	}
	return ""
}

// addPartitions looks for keys in several partitions.
func (d *drafter) addPartitions(ctx context.Context, table *catalog.Table) {
	if !table.SpansPartitions(policy.Read{}) || combination(table) == engine.Graphite {
		return
	}
	name, settled := d.public(table).Name, whyTogether(table)
	spread, err := d.finds(ctx, spreadKeys(table.Name.SQL(), table.Key(), "", "_partition_id"))
	made := decision{Table: name.String(), Rule: ruleFor(name, "partitions: undecided"), Open: true}
	switch {
	case !spread && (err == nil || settled != ""):
		return
	case settled != "":
		made = decision{Rule: ruleFor(name, "partitions: together"), Reason: "Some keys have rows in several partitions, and " + settled + "."}
	case spread:
		made.Reason = "Some keys have rows in several partitions. " + bothMeanings
	default:
		made.Reason = "A key can have rows in several partitions, and the search for one did not finish. " + bothMeanings
	}
	d.Partitions = append(d.Partitions, made)
}

// checkPartitions offers a fix that joins partitions only where a key is known to mean one row in all of them.
func (c *checkup) checkPartitions(table *catalog.Table) {
	rule, name := c.judge.RuleOf(table), c.public(table).Name
	if rule.Partitions == policy.PartitionsUndecided && table.SpansPartitions(rule) {
		c.found.add(Finding{
			ID: openPartitions, Severity: errorIf(c.isExact(table)), Table: name.String(), Line: c.firstLine(c.public(table)),
			Problem: "its rule says `partitions: undecided`", Fix: Fix{Advice: bothMeanings},
		})
		return
	}
	// No merge shortens a version log anyway.
	if !table.Collapses() || rule.KeysStayInPartition || rule.Partitions == policy.PartitionsApart || follows(table.PartitionKey, table.Key(), table) {
		return
	}
	f := Finding{
		ID: movingPartition, Severity: Warning, Table: name.String(), Fix: Fix{Advice: promiseAdvice},
		Problem: fmt.Sprintf("its partition key %s does not follow from its sorting key (%s)", table.PartitionKey, table.SortingKey),
	}
	switch {
	case rule.Partitions == "" && whyTogether(table) == "":
		f.Fix.Advice += " Otherwise say what such rows mean. " + bothMeanings
	case goesByOrder(table):
		f.Consequence = byOrderConsequence
		f.Fix.Advice += resendAdvice + ", into a table that has a version or is partitioned by part of its sorting key."
	case holdsParts(table) || len(table.Key()) == 0:
		f.Fix.Advice += " Otherwise load the rows into a table that is partitioned by part of its sorting key."
	default:
		f.Fix.Advice += " Otherwise partition by part of the sorting key, or not at all as here."
		f.Fix.SQL = c.rebuild(table, table.EngineArgs, "", refuseTies(table, table.Name.SQL(), "_partition_id")...)
		c.addRebuild(f, table)
		return
	}
	c.found.add(f)
}
