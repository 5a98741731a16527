package exact

import (
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// No merge removes the old versions in a log, so they are data. An exact read leaves them out, and these steps would lose them:
//
//	CREATE TABLE n AS log; INSERT INTO n SELECT * FROM log; EXCHANGE TABLES log AND n; DROP TABLE n

const keepHistoryRemedy = "To copy the history, give both tables the same `key`, `version` and tombstone in the policy, and copy whole rows"

func (l *leaf) hasHistory() bool {
	return isExact(l.rule) && !l.table.Collapses() && len(l.rule.Key) > 0 && l.rule.Version != ""
}

const sparingReason = "the DELETE spares each key's newest row"

// readsStoredRows reports whether a statement that writes is to get all versions, and gives the leaf the reason.
func (c *choice) readsStoredRows() (bool, *Refusal) {
	if c.isSparing(c.r.source) {
		c.l.reason = sparingReason
		return true, nil
	}
	copies, refusal := c.copiesHistory()
	if copies {
		c.l.reason = "the statement copies its history into another log"
	}
	return copies, refusal
}

// copiesHistory reports whether the statement copies whole keys of a log into a log that reads them alike.
// It refuses a copy into a table that is defined alike and is no log, which may be a backup or a snapshot.
func (c *choice) copiesHistory() (bool, *Refusal) {
	kind := c.statement.Kind
	if kind != sqltext.Insert && kind != sqltext.CreateAs || !c.l.hasHistory() || c.parent != nil || len(c.r.leaves) > 1 {
		return false, nil
	}
	arrivals := (&flow{key: c.l.rule.Key}).arrivals(c.document, c.r.source, c.r.table)
	if len(arrivals) != 1 || arrivals[0].interacts || arrivals[0].combined || arrivals[0].mixed {
		return false, nil
	}
	result := arrivals[0]
	to := c.destination(result)
	if to == nil || len(to.leaves) != 1 || kind == sqltext.Insert && to.leaves[0].table.Name == c.l.table.Name {
		return false, nil
	}
	origins, copied := to.origins(result), to.leaves[0]
	isLeftOut := func(column Column) bool {
		return (column.Kind == "" || column.Kind == "DEFAULT") && origins[column.Name] != column.Name
	}
	switch {
	case slices.ContainsFunc(c.l.table.AllColumns(), isLeftOut):
		return false, nil
	case copied.hasHistory():
		return !result.filtered && readAlike(c.l, copied), nil
	case kind == sqltext.Insert && copied.keepsEveryRow() && definedAlike(c.l.table, copied.table):
		return false, &Refusal{
			Reason: ReasonHistory,
			Cause:  "it is a log, and " + to.table.Name.String() + " is defined like it, so the copy may be meant to hold its old versions too",
			Remedy: keepHistoryRemedy + ". For the current rows alone, use CREATE TABLE … AS SELECT",
		}
	}
	return false, nil
}

func readAlike(a, b *leaf) bool {
	alive := func(l *leaf) string {
		if test, _ := tombstone.Of(l.rule, l.table); test != nil {
			return test.Alive(sqltext.QuoteName)
		}
		return ""
	}
	return sameTerms(a.key(), b.key()) && a.rule.Version == b.rule.Version && alive(a) == alive(b)
}

func definedAlike(a, b *Table) bool {
	return a.Traits().Family == b.Traits().Family && a.SortingKey == b.SortingKey && slices.Equal(a.AllColumns(), b.AllColumns())
}

// historySample is how many rows of each table are searched for two versions of one key.
const historySample = 1_000_000

// checkSwaps refuses to replace a log by what looks like a copy of its current rows: a smaller table without old versions.
func (d *document) checkSwaps() {
	for _, swap := range d.bound.Write.Swaps {
		name, from := d.tableName(swap.Name), d.tableName(swap.From)
		rule := d.ruleOf(name)
		if !isExact(rule) || len(rule.Key) == 0 {
			continue
		}
		log, incoming := &leaf{table: d.lookup(name), rule: rule}, d.lookup(from)
		if log.table == nil || incoming == nil || !log.hasHistory() || log.table.Traits().Source != engine.Stored ||
			slices.ContainsFunc(rule.Key, func(column string) bool { return !incoming.Declares(column) }) {
			continue
		}
		if refusal := d.checkSwap(swap, log, incoming); refusal != nil {
			refusal.Table = name
			d.record(d.waive(Read{Table: name, Rule: rule}, refusal))
		}
	}
}

func (d *document) checkSwap(swap syntax.Swap, log *leaf, incoming *Table) *Refusal {
	outgoing := log.table.Name.SQL()
	if swap.Partitions {
		outgoing += " WHERE _partition_id IN (SELECT DISTINCT _partition_id FROM " + incoming.Name.SQL() + ")"
	}
	key := termsSQL(log.key())
	repeatsKey := func(rows string) string {
		return fmt.Sprintf("(SELECT count() > uniqExact(k) FROM (SELECT tuple(%s) AS k FROM %s LIMIT %d))", key, rows, historySample)
	}
	answer, refusal := d.ask(fmt.Sprintf(
		"SELECT toString(assumeNotNull((SELECT count() FROM %s) BETWEEN 1 AND (SELECT count() FROM %s) - 1 AND %s AND NOT %s))",
		incoming.Name.SQL(), outgoing, repeatsKey(outgoing), repeatsKey(incoming.Name.SQL())))
	if refusal != nil || answer[0] != "1" {
		return refusal
	}
	return &Refusal{
		Reason: ReasonHistory,
		Cause:  "it is a log with old versions, and " + incoming.Name.String() + ", which would take its place, has fewer rows and no old versions",
		Remedy: keepHistoryRemedy + ". To drop the history on purpose, DELETE the old versions first",
	}
}

func termsSQL(key keys.Key) string {
	var terms []string
	for _, term := range key {
		terms = append(terms, term.SQL)
	}
	return strings.Join(terms, ", ")
}
