package exact

import (
	"cmp"
	"slices"
	"strconv"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// A cheaper form gives the rows of the plain one for less. The steps:
//
//	level       the SELECTs that a table's rows go through       level.go
//	tracer      their expressions, over a stored row             expression.go, functions.go
//	filters     what they say of the rows that matter            conditions.go
//	site        the forms                                        stored.go, narrow.go, top.go
//
// Every form is exact for every literal, since a plan is reused for all.

// A statement beyond these limits is left plain.
const (
	maxFormTokens  = 5000
	maxFormSources = 64
	maxFormSteps   = 5000
)

// site is one table reference for which a cheaper form is sought.
type site struct {
	*scope
	r   *reference
	l   *leaf
	own *input
	// chain is the reference's own level, and then each that reads all rows of the one before.
	chain []*level
	filters
	// partitions is a condition on the partition that every form may add, if there is one.
	partitions []fragment
	steps      int
	// plainRows is nil until it is asked.
	plainRows *uint64
}

// cheapen may give the leaves of a planned SELECT a form that reads less.
func (s *scope) cheapen() {
	for _, r := range s.references {
		if s.Cheaper == nil || len(r.leaves) != 1 || r.source.Final {
			continue
		}
		l := r.leaves[0]
		if l.strategy != policy.StrategyFinal && l.log == nil || l.barrier || l.carried ||
			cmp.Or(l.rule.Strategy, policy.StrategyAuto) != policy.StrategyAuto {
			continue
		}
		if at := s.siteOf(r); at != nil && !at.readStoredRows() {
			at.narrow()
		}
	}
}

// outerKeyConditions returns the conditions on a table's key that stand outside its SELECT, in a subquery's, a CTE's or a view's reader.
func (s *scope) outerKeyConditions(r *reference) []fragment {
	at := s.siteOf(r)
	if at == nil || r.leaves[0].candidates != nil { // which have them
		return nil
	}
	return allOf(those(at.conditionsOn(at.own), func(e expression) bool { return !e.mutable && e.level != at.chain[0] }))
}

// siteOf returns nil for a reference whose rows cannot be followed.
func (s *scope) siteOf(r *reference) *site {
	if !r.active() || len(r.leaves) != 1 || r.view != nil || r.looped || !s.allowsForms() {
		return nil
	}
	at := &site{scope: s, r: r, l: r.leaves[0], own: s.tableInput(r), filters: filters{seen: map[*syntax.Select]bool{}}}
	if len(at.own.key) == 0 {
		return nil
	}
	for lv := at.levelOf(s.document, s.Select, at.own); lv != nil; lv = at.readerOf(lv) {
		if at.chain = append(at.chain, lv); !lv.passesRows() {
			break
		}
	}
	if len(at.chain) == 0 {
		return nil
	}
	at.gather(at.top())
	return at
}

func (s *site) top() *level { return s.chain[len(s.chain)-1] }

// step reports whether the search may go on. Aliases and CTEs can multiply an expression, or form a circle.
func (s *site) step(steps int) bool {
	s.steps += steps
	return s.steps <= maxFormSteps
}

// allowsForms reports whether names and rows mean what the forms take them to.
func (d *document) allowsForms() bool {
	for doc := d; doc != nil; doc = doc.parent {
		// A subquery's SETTINGS, or a function of WITH, could give a copied condition another meaning.
		redefines := func(sel *syntax.Select) bool {
			return sel.Parent != nil && len(sel.Settings) > 0 ||
				slices.ContainsFunc(sel.DefinitionSpans, func(item syntax.Span) bool { return doc.definesLambda(sel, doc.word(item.End-1)) })
		}
		if doc.parent != nil && doc.via == nil || len(doc.tokens) > maxFormTokens || len(doc.sources) > maxFormSources ||
			slices.ContainsFunc(doc.selects, redefines) {
			return false
		}
	}
	kind := d.statement.Kind
	return d.survey == nil && kind != sqltext.Mutation && kind != sqltext.Definition && !d.mayUseOldAnalyzer() &&
		!d.mayHave(tableFilters, "final", "prefer_column_name_to_alias", "aggregate_functions_null_for_empty",
			"empty_result_for_aggregation_by_empty_set")
}

// allowsSecondPass reports whether all passes see the same parts and the same clock, and no limit counts them.
func (s *site) allowsSecondPass() bool {
	for d := s.document; d != nil; d = d.parent {
		if d.unnamed || slices.ContainsFunc(d.sources, d.mayBeSharded) {
			return false
		}
	}
	scalars := Override{"enable_scalar_subquery_optimization", "1"} // without it a list of keys is spelt out in a column's name
	anyPartitions := Override{"max_partitions_to_read", "-1"}
	return !s.mayLack(sharedSnapshot) && (!s.mayHave(anyPartitions.Name) || !s.mayLack(anyPartitions)) &&
		s.Setting(scalars.Name).Value != "0" && len(s.clauses[scalars.Name]) == 0 &&
		!s.mayHave(slices.Concat(setLimits.limits, sortLimits.limits, groupLimits.limits)...) &&
		!s.mayHave("max_rows_to_read", "max_bytes_to_read", "max_columns_to_read", "max_result_bytes", "force_primary_key",
			"force_index_by_date", "force_data_skipping_indices", "force_optimize_projection", "exact_rows_before_limit",
			"max_rows_to_read_leaf", "max_bytes_to_read_leaf", "rewrite_in_to_join",
			"allow_experimental_parallel_reading_from_replicas", "enable_parallel_replicas")
}

// mayScan reports whether a pass over a table's stored rows finds each key whose current row passes.
func (s *site) mayScan(in *input) bool {
	// The indexes hold what the table computed. With session_timezone, this skips a partition that has rows of February:
	//
	//	SELECT id FROM t WHERE toYYYYMM(at) = 202602
	terms := slices.Concat(keys.Parse(in.table.SortingKey), keys.Parse(in.table.PartitionKey))
	if slices.ContainsFunc(terms, func(t keys.Term) bool { return s.mayRecompute(in.table, t) }) {
		return false
	}
	// While a mutation is pending, a skip index can drop rows that pass and that the mutation leaves alone.
	if s.mayHave("apply_mutations_on_fly") && len(in.table.IndexedColumns()) > 0 {
		return false
	}
	if in.picks {
		return true
	}
	// A sum can pass a row policy that none of its stored rows does.
	described, err := s.describe("SELECT 1 FROM " + in.table.Name.SQL())
	return err == nil && access{filters: described.RowFilters}.filtersOnly(in.key)
}

// mayBeSharded is true of a source that may take a subquery to the shards, while this server runs its extra pass.
func (d *document) mayBeSharded(source *syntax.Source) bool {
	if source.In || source.Kind == syntax.Subquery {
		return false
	}
	return d.IsAny(source.NameToken, "remote", "remoteSecure", "cluster", "clusterAllReplicas") && source.Kind == syntax.Function ||
		slices.ContainsFunc(d.resolve().identify(source).leaves, func(l *leaf) bool { return l.route.distributed || l.unseen != nil })
}

// size is about how many rows the plain form reads.
func (s *site) size() uint64 {
	if s.plainRows == nil {
		from, conditions := compose("%s AS %s FINAL", s.r.from, raw(s.rows)), s.conditionsOn(s.own)
		if s.l.log != nil {
			from, conditions = compose("%s AS %s", s.r.from, raw(s.rows)), those(conditions, isOnKey)
		}
		plain := compose("SELECT 1 FROM %s%s%s", from, clause("WHERE", allOf(conditions), " AND "), settingsClause(s.l.pins))
		s.plainRows = new(s.Rows(s.render(plain)))
	}
	return *s.plainRows
}

// storedRows reads a table's stored rows that pass the conditions.
func (s *site) storedRows(columns fragment, table *input, conditions []expression) fragment {
	return compose("SELECT %s FROM %s AS %s%s", columns, raw(table.table.Name.SQL()), raw(s.rows),
		clause("WHERE", allOf(conditions), " AND "))
}

// render writes a fragment out with the statement's literals, also from within a view.
func (s *site) render(f fragment) string { return f.Render(s.statement) }

// access asks about the caller's row policies and grants.
func (s *site) access() (access, bool) {
	found, err := (&choice{document: s.document, r: s.r, l: s.l}).askAccess()
	return found, err == nil
}

func number[N int | uint64](n N) fragment { return raw(strconv.FormatUint(uint64(n), 10)) }

func (s *site) pays(offer Offer) bool {
	return (s.FormOff == nil || !s.FormOff(s.l.table.Name, offer.Form)) && s.Cheaper(offer)
}
