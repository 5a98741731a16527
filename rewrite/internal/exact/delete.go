package exact

import (
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// The server tries a DELETE's condition on each stored row. If it removes a key's current row alone, an older one is current again:
//
//	INSERT INTO users VALUES (1, 'old', 1); INSERT INTO users VALUES (1, 'new', 2);
//	DELETE FROM users WHERE email = 'new';  -- and user 1 is back, as 'old'
//
// So the older rows are looked up first, and added to the condition as constants. A row that arrives in between is not among them.

// deletion is a DELETE from an exact table in which one row of a key can replace another.
type deletion struct {
	*document
	table   *Table
	key     keys.Key
	version string // "" if the order of the rows decides
}

// deletion returns nil for any other statement.
func (d *document) deletion() *deletion {
	name := d.target()
	if d.parent != nil || len(d.bound.Write.Deletes) == 0 || name == (Name{}) || !isExact(d.ruleOf(name)) {
		return nil
	}
	table := d.lookup(name)
	if table == nil {
		return nil
	}
	leaves := d.resolve().leaves(table, front{}, route{})
	if len(leaves) != 1 || leaves[0].route.distributed || leaves[0].keepsEveryRow() {
		return nil
	}
	l := leaves[0]
	if combines := l.table.Traits().Combines; combines == engine.Summing || combines == engine.Aggregating || combines == engine.Graphite {
		return nil
	}
	del := &deletion{document: d, table: l.table, key: l.key()}
	if log, _ := logOf(l); log != nil {
		del.version = log.version
	}
	return del
}

// completeDelete adds to a DELETE the older versions of each key whose current row it removes.
func (d *document) completeDelete() {
	del := d.deletion()
	if del == nil || d.err != nil || !slices.ContainsFunc(d.deleteConditions(), del.mayRevive) && !del.cutsKeys() {
		return
	}
	name := d.target()
	read := Read{Table: name, Stored: del.table.Name, Engine: del.table.Engine, Rule: d.ruleOf(name)}
	if refusal := del.addOlderVersions(); refusal != nil {
		refusal.Table = name
		d.Discard()
		d.record(d.waive(read, refusal))
	}
}

// cutsKeys reports whether IN PARTITION may leave some rows of a key out, whatever the condition is.
func (del *deletion) cutsKeys() bool {
	return slices.ContainsFunc(del.bound.Write.Deletes, inPartition) && !del.table.Determines(del.key, del.table.PartitionKey)
}

func inPartition(command syntax.Delete) bool { return command.InPartition }

// mayRevive is false for a condition that an older version passes whenever a newer one does, or that no current row passes.
func (del *deletion) mayRevive(condition *syntax.Expr) bool {
	args := condition.Args
	switch {
	case del.isOnKey(condition), del.sparedBy(condition) != nil:
		return false
	case condition.IsCall("and", "or"):
		return slices.ContainsFunc(args, del.mayRevive)
	case condition.IsCall("less", "lessOrEquals") && len(args) == 2:
		return !del.isVersion(args[0]) || !del.isOnKey(args[1])
	case condition.IsCall("greater", "greaterOrEquals") && len(args) == 2:
		return !del.isVersion(args[1]) || !del.isOnKey(args[0])
	}
	return true
}

// isOnKey reports whether an expression has one value for all rows of a key.
func (del *deletion) isOnKey(root *syntax.Expr) bool {
	for e := range del.bound.Expand(root) {
		column, isColumn := del.bound.Unchanged(e)
		switch {
		case e.Kind == syntax.Opaque, e.Kind == syntax.Asterisk, e.Kind == syntax.Call && del.bound.Function(e).Volatility == function.Random:
			return false
		case e.Kind != syntax.Identifier, e.Source != nil && !del.table.Declares(del.name(e.Path[0])):
		case !isColumn || !del.key.Has(keys.Column(column.Name)):
			return false
		}
	}
	return true
}

func (del *deletion) isVersion(e *syntax.Expr) bool {
	column, isColumn := del.bound.Unchanged(e)
	return isColumn && column.Name == del.version && !del.table.Type(del.version).Nullable
}

// sparedBy returns the source of the subquery by which a condition spares each key's newest row, or nil.
// That subquery reads stored rows, and gives the same result however much the DELETE has removed:
//
//	DELETE FROM log WHERE (id, ver) NOT IN (SELECT id, max(ver) FROM log GROUP BY id)
func (del *deletion) sparedBy(condition *syntax.Expr) *syntax.Source {
	for _, e := range condition.Conjuncts() {
		if !e.IsCall("notIn", "globalNotIn") || len(e.Args) != 2 || !e.Args[0].IsCall("tuple") {
			continue
		}
		if s := e.Args[1].Query.Single(); s != nil && del.listsNewest(s, e.Args[0].Args) {
			return s.Sources[0]
		}
	}
	return nil
}

// listsNewest reports whether a SELECT gives the key and the greatest version of every key, in the order of some columns.
func (del *deletion) listsNewest(s *syntax.Select, columns []*syntax.Expr) bool {
	if len(s.Sources) != 1 || s.Sources[0].Final || del.catalogTable(s.Sources[0]) != del.table || len(s.Items) != len(columns) ||
		s.Where != nil || s.Prewhere != nil || s.Having != nil || s.Limit != nil || s.LimitBy != nil || s.Other || s.ArrayJoin {
		return false
	}
	nameOf := func(e *syntax.Expr) string {
		if column, isColumn := del.bound.Unchanged(e); isColumn {
			return column.Name
		}
		return ""
	}
	var groups keys.Key
	for _, e := range s.GroupBy {
		groups = append(groups, keys.Column(nameOf(e)))
	}
	for i, item := range s.Items {
		if del.isVersion(columns[i]) && item.IsCall("max") && item.Modifiers == nil && len(item.Args) == 1 {
			item = item.Args[0]
		}
		if name := nameOf(item); name == "" || name != nameOf(columns[i]) {
			return false
		}
	}
	return sameTerms(groups, del.key)
}

// isSparing reports whether a source is the one that sparedBy finds in the statement.
func (d *document) isSparing(source *syntax.Source) bool {
	del := d.deletion()
	return del != nil && slices.ContainsFunc(d.deleteConditions(), func(e *syntax.Expr) bool { return del.sparedBy(e) == source })
}

func (del *deletion) addOlderVersions() *Refusal {
	if refusal := del.fixConditions(); refusal != nil {
		return refusal
	}
	if refusal := del.checkTimeZone(); refusal != nil {
		return refusal
	}
	if refusal := del.checkPartitions(); refusal != nil {
		return refusal
	}
	identity := del.identity()
	query, refusal := del.olderVersions(identity)
	if refusal != nil {
		return refusal
	}
	older, refusal := del.lookUpRows(query)
	if refusal != nil || older.count == 0 {
		return refusal
	}
	deletes := del.bound.Write.Deletes
	last := deletes[len(deletes)-1]
	del.InsertBefore(last.Where.Outer, raw("("))
	del.InsertAfter(last.Where.Outer, raw(") OR ("+strings.Join(identity, ", ")+") IN ("+older.sql+")"))
	return nil
}

// checkPartitions refuses IN PARTITION if a key that passes the condition has rows in several.
func (del *deletion) checkPartitions() *Refusal {
	if !del.cutsKeys() {
		return nil
	}
	spread, refusal := del.ask(fmt.Sprintf("SELECT toString(count()) FROM (SELECT 1 FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[1]s WHERE %[3]s)"+
		" GROUP BY %[2]s HAVING uniqExact(_partition_id) > 1 LIMIT 1)", del.target().SQL(), strings.Join(del.keyTerms(del.key), ", "), del.condition(true)))
	if refusal != nil || spread[0] == "0" {
		return refusal
	}
	return &Refusal{
		Reason: ReasonMutation,
		Cause:  "older versions of the rows that it removes may lie in other partitions, and would be current again",
		Remedy: "Write the partition as a condition, in place of IN PARTITION",
	}
}

// checkTimeZone refuses a call that the lookup would evaluate in the session's zone, and the mutation in the server's:
//
//	DELETE FROM t WHERE at = toDateTime('2026-01-06 05:00:00') SETTINGS session_timezone = 'Asia/Tokyo'
func (del *deletion) checkTimeZone() *Refusal {
	if !del.MayHave("session_timezone") {
		return nil
	}
	isTime := func(column bind.Column) bool { return del.table.Type(column.Name).Contains(datatype.Calendar) }
	roots := del.deleteConditions()
	for e := range syntax.Walk(roots...) {
		if e.Kind != syntax.Opaque && (e.Kind != syntax.Call || e.IsCall(zoneless...) || del.bound.Function(e).Clock) {
			continue
		}
		if used := del.bound.Uses(e).Columns; len(used) > 0 && !slices.ContainsFunc(used, isTime) {
			continue
		}
		same, refusal := del.ask("SELECT toString(timezone() = serverTimezone())")
		if refusal != nil || same[0] == "1" && len(del.Clauses("session_timezone")) == 0 {
			return refusal
		}
		return &Refusal{
			Reason: ReasonSetting,
			Cause:  "a mutation ignores session_timezone in functions, so the older versions of the rows that it removes cannot be looked up",
			Remedy: "Send it without session_timezone, and name the zone in each function",
		}
	}
	return nil
}

// zoneless are the operators that no time zone changes.
var zoneless = strings.Fields("and or not equals notEquals less greater lessOrEquals greaterOrEquals between notBetween in notIn tuple array")

// fixConditions makes sure that the lookup and the mutation mean the same rows.
func (del *deletion) fixConditions() *Refusal {
	write := del.bound.Write

	if write.Mixed || len(write.Deletes) > 1 && slices.ContainsFunc(write.Deletes, inPartition) {
		return &Refusal{
			Reason: ReasonMutation,
			Cause:  "its other commands may change which rows the DELETE removes, whose older versions must go too",
			Remedy: "Send each command as a statement of its own",
		}
	}
	for e := range syntax.Walk(del.deleteConditions()...) {
		if e.Kind != syntax.Call {
			continue
		}
		switch called := del.bound.Function(e); {
		case called.Generator:
			return &Refusal{
				Reason: ReasonMutation,
				Cause:  "its condition is random, so it may remove a key's current row and leave an older one",
				Remedy: "Choose the rows by a hash of the key",
			}
		case called.Clock:
			if refusal := del.runFirst(e); refusal != nil {
				return refusal
			}
		}
	}
	hidesFloat := func(name string) bool {
		return del.table.Type(name).Contains(datatype.Float) && !del.table.Type(name).Is(datatype.Float)
	}
	if del.table.Collapses() && slices.ContainsFunc(del.key.Columns(), hidesFloat) {
		return &Refusal{
			Reason: ReasonMutation,
			Cause:  "its key has a float within a tuple or an array, where a lookup of older versions would tell 0 from -0",
			Remedy: "Delete by the key",
		}
	}
	described, err := del.describe("SELECT 1 FROM " + del.target().SQL())
	if err == nil && !(access{filters: described.RowFilters}).filtersOnly(del.key) {
		return &Refusal{
			Reason: ReasonRowPolicy,
			Cause:  "a row policy on columns outside the key can hide older versions of the rows that it removes",
			Remedy: "Delete by the key",
		}
	}
	return nil
}

// keyTerms are the key's, in a form that IN can match where one is NULL or -0.
func (del *deletion) keyTerms(key keys.Key) (terms []string) {
	for _, term := range key {
		if term.IsColumn() && del.table.Type(term.Columns[0]).Is(datatype.Float) {
			term.SQL = "(" + term.SQL + " + 0)"
		}
		if slices.ContainsFunc(term.Columns, func(name string) bool { return del.table.Type(name).Nullable }) {
			terms = append(terms, "isNull("+term.SQL+")", fmt.Sprintf("ifNull(%s, defaultValueOfArgumentType(assumeNotNull(%[1]s)))", term.SQL))
		} else {
			terms = append(terms, term.SQL)
		}
	}
	if len(terms) == 0 { // ORDER BY tuple()
		return []string{"materialize(0)"}
	}
	return terms
}

// identity tells a stored row from any newer one of its key: by its version, or else by the values that the condition reads.
func (del *deletion) identity() []string {
	if del.version != "" {
		return del.keyTerms(append(slices.Clip(del.key), keys.Column(del.version)))
	}
	identity := del.keyTerms(del.key)
	for _, column := range del.bound.Uses(del.deleteConditions()...).Columns {
		value := sqltext.QuoteName(column.Name)
		if column.Source != nil || !del.table.Has(column.Name) || del.key.Has(keys.Column(column.Name)) {
			continue
		}
		// The text of a time depends on the session's zone, which a mutation does not have.
		if !del.table.Type(column.Name).Contains(datatype.Calendar) {
			value = "toString(" + value + ")"
		}
		identity = append(identity, "ifNull(sipHash64("+value+"), 0)")
	}
	return identity
}

// olderVersions is a query for the stored rows that fail the condition, of the keys that are to vanish.
func (del *deletion) olderVersions(identity []string) (string, *Refusal) {
	from, in := del.target().SQL(), "IN"
	if cluster := del.name(del.bound.Write.Cluster); cluster != "" && del.Shards(cluster) != 1 {
		from, in = "cluster("+sqltext.QuoteString(cluster)+", "+from+")", "GLOBAL IN"
	}
	key, condition := strings.Join(del.keyTerms(del.key), ", "), del.condition(true)
	vanishing := fmt.Sprintf("(%s) %s (%s)", key, in, del.currentRows("SELECT "+key+" FROM "+from+" WHERE "+del.condition(del.ranSubqueries)))
	// A key whose last row is a cancel has no current row, and gets one back if that is removed.
	if sign := del.table.Roles().Sign; sign != "" {
		vanishing += fmt.Sprintf(" OR (%s) %s (SELECT %[1]s FROM %[3]s WHERE %s < 0 AND %s) AND (%[1]s) %[6]s (%s)", key, in, from,
			sqltext.QuoteName(sign), condition, strings.Replace(in, "IN", "NOT IN", 1), del.currentRows("SELECT "+key+" FROM "+from))
	}
	passed := func(read Read) bool { return read.Passed != nil }
	if i := slices.IndexFunc(del.result.Reads, passed); i >= 0 {
		return "", new(*del.result.Reads[i].Passed)
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE NOT ifNull(%s, 0) AND (%s)", strings.Join(identity, ", "), from, condition, vanishing), nil
}

// condition is true of a row that any of the statement's commands removes. Its subqueries are as they were written, or exact.
func (del *deletion) condition(exact bool) string {
	var conditions []string
	for _, e := range del.deleteConditions() {
		written := del.Edited(e.Outer)
		if !exact && len(del.bound.Sources) > 0 {
			written = del.Original(e.Outer)
		}
		conditions = append(conditions, "("+written.Render(del.statement)+")")
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// currentRows makes a query of the table exact, and leaves the deleted rows in.
func (del *deletion) currentRows(query string) string {
	lookup := del.nested(query, syntax.Parse, nil)
	lookup.listsKeys = true
	lookup.rewrite()
	return lookup.Whole().String()
}
