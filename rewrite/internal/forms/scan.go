package forms

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Deduplication takes each key on its own, so it may be given fewer keys, as long as it gets all rows of each.
// An extra pass over the stored rows finds those keys. It has a LIMIT, and narrows nothing if it gets there,
// so a literal that matches much costs the plain form and a part of one scan.
//
// The pass must miss no row that FINAL would find, so it runs without the server's shortcuts that FINAL runs without.

// noLimit is a LIMIT that drops nothing, and that no filter, order or aggregate is moved past.
const noLimit = " LIMIT 18446744073709551615"

// scan is a pass over the stored rows of a table that pass some conditions.
type scan struct {
	*site
	table      *input
	conditions []expression
	// off are the settings that turn its shortcuts off. The server takes some of them only from the
	// outermost SELECT of a scalar subquery, and none of those from a subquery after IN or FROM.
	off []Setting
	// shielded says that the caller may not turn them all off, so that a LIMIT keeps them from the table, with every index.
	shielded bool
}

func (s *site) scanOf(table *input, conditions []expression, steps ...review.Step) scan {
	sc := scan{site: s, table: table, conditions: conditions}
	if len(conditions) > 0 {
		steps = append(steps, review.Filter)
	}
	if sc.filtersOn(table.table.IndexedColumns(), isAny) {
		steps = append(steps, review.Index)
	}
	for _, name := range slices.Concat(s.shortcuts(steps...), sc.doubtedIndexes()) {
		if off := (Setting{name, "0"}); s.MaySet(off) {
			sc.off = append(sc.off, off)
		} else {
			sc.shielded = true
		}
	}
	return sc
}

// shortcuts returns those that this server has, less those that are certainly off.
func (s *site) shortcuts(steps ...review.Step) []string {
	return those(review.Shortcuts(steps...), func(name string) bool {
		_, known := s.Setting(name)
		return known && s.mayHave(name)
	})
}

// fixed is set if the caller may not turn off the shortcuts of some steps.
func (s *site) fixed(steps ...review.Step) *Obstacle {
	names := those(s.shortcuts(steps...), func(name string) bool { return !s.MaySet(Setting{name, "0"}) })
	if len(names) == 0 {
		return nil
	}
	return because("this user cannot turn off the shortcuts that could make a scan of the stored rows miss one",
		"Give the user readonly = 2, or make these settings changeable: "+strings.Join(names, ", "))
}

const partitionPruning = "use_partition_pruning"

// doubtedIndexes returns the settings of those indexes that the plain form does not use for the conditions, and that they may mislead.
func (sc scan) doubtedIndexes() (names []string) {
	table := sc.table.table
	unseen := func(e expression) bool { return e.misleads && e.mutable && table.Log } // a log's filter waits behind LIMIT BY
	if !sc.mayPrune() {
		names = append(names, partitionPruning)
	}
	usesSkipIndexes := sc.table.picks && !sc.MayLack(Setting{"use_skip_indexes_if_final", "1"})
	if sc.filtersOn(table.IndexedColumns(), unseen) || !usesSkipIndexes && sc.filtersOn(table.IndexedColumns(), isAny) {
		names = append(names, "use_skip_indexes")
	}
	if sc.filtersOn(table.Key().Columns(), unseen) {
		names = append(names, "use_primary_key")
	}
	return names
}

// mayPrune reports whether partitions may be skipped. FINAL does so only if the sorting key has their columns.
// Elsewhere it is right if the partition key and the conditions both keep the order of every value.
func (sc scan) mayPrune() bool {
	table := sc.table.table
	return table.prunesUnderFinal() || !slices.ContainsFunc(table.Partition(), func(t keys.Term) bool {
		return sc.filtersOn(t.Columns, func(e expression) bool { return e.misleads || !table.keepsOrder(t) })
	})
}

func (t *Table) prunesUnderFinal() bool {
	columns := t.Partition().Columns()
	return t.Key().HasColumns(columns) && t.RowKey.HasColumns(columns)
}

func (t *Table) keepsOrder(term keys.Term) bool {
	kind, call := t.Type(term.Columns[0]), syntax.ParseExpression(sqltext.Scan(term.SQL)).Exprs[0]
	if term.IsColumn() {
		return !kind.Contains(datatype.Float)
	}
	return len(call.Args) > 0 && call.Args[0].Kind == syntax.Identifier && keepsOrder(call, false, kind)
}

func (sc scan) filtersOn(columns []string, wanted func(expression) bool) bool {
	return slices.ContainsFunc(sc.conditions, func(e expression) bool { return overlap(e.columns, columns) && wanted(e) })
}

func isAny(expression) bool { return true }

// rows selects values that are made from the key, the conditions' columns and the given ones.
func (sc scan) rows(values fragment, columns ...string) fragment {
	from := sc.from(sc.table)
	if sc.shielded {
		columns = slices.Concat(columns, sc.table.key.Columns())
		for _, e := range sc.conditions {
			columns = append(columns, e.columns...)
		}
		var list []fragment
		for _, name := range slices.Compact(slices.Sorted(slices.Values(columns))) {
			list = append(list, sc.column(name))
		}
		from = compose("(SELECT %s FROM %s"+noLimit+") AS %s", join(list, ", "), from, raw(sc.Alias))
	}
	return compose("SELECT %s FROM %s%s", values, from, where(sc.conditions))
}

// scalar makes a subquery of one value from a query on the scan's rows. The server runs it once, however often it is written.
func (sc scan) scalar(query fragment) fragment { return compose("(%s%s)", query, sc.Clause(sc.off)) }

// list is an array with a tuple of the values for each row. The clauses follow WHERE.
func (sc scan) list(values []fragment, clauses fragment, columns ...string) fragment {
	row := raw(sc.Alias + "_row")
	return sc.scalar(compose("SELECT groupArray(%s) FROM (%s%s)", row, sc.rows(compose("tuple(%s) AS %s", join(values, ", "), row), columns...), clauses))
}

// isIn looks for values among the first elements of a list's tuples. Without
// materialize, the server takes time that grows with the square of the list's length.
func (s *site) isIn(values []fragment, list fragment) fragment {
	row := raw(s.Alias + "_row")
	var elements []fragment
	for n := range values {
		elements = append(elements, compose("%s.%s", row, number(n+1)))
	}
	return compose("(%s) IN (SELECT %s FROM (SELECT arrayJoin(materialize(%s)) AS %s))", join(values, ", "), join(elements, ", "), list, row)
}

// estimated is the scan as a query of its own, whose cost the server can tell.
func (sc scan) estimated() string {
	return sc.Render(compose("%s%s", sc.rows(raw("1")), sc.Clause(sc.off)))
}

// offer describes the scan, and the conditions of the rows that it leaves to be deduplicated.
func (sc scan) offer(left []expression) Offer {
	return Offer{Scan: sc.estimated(), Candidates: sc.Render(compose("SELECT %s FROM %s%s", join(sc.keyTerms(), ", "), sc.from(sc.table), where(left)))}
}

// checkExtraPass is nil if the read's own table may be scanned.
func (s *site) checkExtraPass() *Obstacle {
	if obstacle := cmp.Or(s.checkPasses(), s.prunedByOthers()); obstacle != nil {
		return obstacle
	}
	return s.checkScan(s.own)
}

// checkPasses makes sure that all passes see the same parts and the same clock, and that no limit counts them.
func (s *site) checkPasses() *Obstacle {
	for d := s.Document; d != nil; d = d.Outer {
		if d.Unnamed {
			return because("a column is named after a subquery's number, which an extra pass would change", "Give each subquery in the SELECT list an alias")
		}
	}
	// Without the second, a list of keys is spelt out in a column's name.
	for _, name := range []string{"enable_shared_storage_snapshot_in_query", "enable_scalar_subquery_optimization"} {
		if s.MayLack(Setting{name, "1"}) {
			return because("an extra pass needs "+name+", which is off or missing", "Set it to 1")
		}
	}
	if s.MayReachShards() {
		return because("the statement may take a subquery to the shards, while this server would run its extra pass", "")
	}
	limits := strings.Fields(`max_rows_to_read max_bytes_to_read max_rows_to_read_leaf max_bytes_to_read_leaf max_columns_to_read max_result_bytes
		max_rows_in_set max_bytes_in_set max_rows_to_sort max_bytes_to_sort max_rows_to_group_by
		force_primary_key force_index_by_date force_data_skipping_indices force_optimize_projection`)
	if s.MayLack(Setting{"max_partitions_to_read", "-1"}) {
		limits = append(limits, "max_partitions_to_read")
	}
	return cmp.Or(s.unset("an extra pass could exceed or break, although the read alone does not", limits...),
		s.unset("an extra pass would not serve", "exact_rows_before_limit", "rewrite_in_to_join",
			"allow_experimental_parallel_reading_from_replicas", "enable_parallel_replicas"))
}

// checkScan makes sure that a scan of a table finds each key whose current row passes.
func (s *site) checkScan(in *input) *Obstacle {
	// The indexes hold what the table computed. With session_timezone, this skips a partition that has rows of February:
	//
	//	SELECT id FROM t WHERE toYYYYMM(at) = 202602
	table := in.table
	for _, t := range slices.Concat(table.Key(), table.Partition()) {
		if name := s.recomputing(table, t); name != "" {
			return because(name+" is set, under which "+t.SQL+" may differ from what the table's indexes hold",
				"Leave it unset, or give the column a time zone of its own")
		}
	}
	// While a mutation is pending, a skip index can drop rows that pass and that the mutation leaves alone.
	if obstacle := s.unset("can mislead the table's skip indexes", "apply_mutations_on_fly"); obstacle != nil && len(table.IndexedColumns()) > 0 {
		return obstacle
	}
	if obstacle := s.checkShield(table); obstacle != nil || in.picks {
		return obstacle
	}
	return s.checkPolicy(in) // a sum can pass a row policy that none of its stored rows does
}

// checkShield is for the shortcuts that act even behind a LIMIT: a projection, and those of a row policy's filter.
func (s *site) checkShield(table *Table) *Obstacle {
	if obstacle := s.fixed(); obstacle != nil && table.mayHaveProjections() {
		return obstacle
	}
	obstacle := s.fixed(review.Filter, review.Index)
	if obstacle != nil {
		if columns, known := s.PolicyColumns(table); known && len(columns) == 0 {
			return nil
		}
	}
	return obstacle
}

func (t *Table) mayHaveProjections() bool {
	return t.Definition == "" || len(t.Declared().Projections) > 0
}

// checkPolicy makes sure that the caller's row policies treat all rows of a key alike.
func (s *site) checkPolicy(in *input) *Obstacle {
	if columns, known := s.PolicyColumns(in.table); !known || !in.key.HasColumns(columns) {
		return because("a row policy uses a column outside the key, or asking would cost the user's quota", "Filter only on the key's columns")
	}
	return nil
}
