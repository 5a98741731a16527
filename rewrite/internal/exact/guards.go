package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// guard is a setting that FINAL needs on some tables. It is pinned in a subquery around the table.
type guard struct {
	safe Override
	// needed reports whether it matters to this read, and may have another value.
	needed func(*choice) bool
	// harm is what FINAL does without it. If it is empty, it is enough to keep the statement's filters from the table.
	harm string
	// everywhere says that the server takes it from the statement alone, and ignores a subquery's value.
	everywhere bool
}

var guards = []guard{
	{
		safe:   settings.AcrossPartitions,
		needed: func(c *choice) bool { return c.MayLack(settings.AcrossPartitions) && c.risks().SeparateMerge },
		harm:   "FINAL would leave a key once in each partition",
	},
	{
		safe:   settings.NoAutomaticMerge,
		needed: func(c *choice) bool { return c.MayLack(settings.NoAutomaticMerge) && c.risks().AutomaticMerge },
		harm:   "its partition key tells apart values that its sorting key takes as equal, so FINAL would leave a key in each partition",
	},
	{safe: settings.LatePruning, needed: func(c *choice) bool {
		return c.MayLack(settings.LatePruning) && c.risks().EarlyPruning && c.mayPrunePartitions()
	}},
	{safe: settings.NoPruning, needed: func(c *choice) bool {
		return c.risks().AnyPruning && (c.MayLack(settings.NoPruning) || c.Setting(settings.NoPruning.Name).Unknown) && c.mayPrunePartitions()
	}},
	{safe: settings.ExactSkipIndexes, needed: func(c *choice) bool {
		return c.MayLack(settings.ExactSkipIndexes) && c.suitsExactSkipIndexes() && c.MaySet(settings.ExactSkipIndexes) && c.mayUseSkipIndex()
	}},
	{safe: settings.NoSkipIndexes, needed: func(c *choice) bool {
		return (!c.suitsExactSkipIndexes() || c.MayLack(settings.ExactSkipIndexes) && !c.MaySet(settings.ExactSkipIndexes)) && c.mayUseSkipIndex()
	}},
	// CHECK n <= 10 holds for each stored row and not for their sum, yet WHERE n > 10 is taken for false.
	{safe: settings.NoConstraints, needed: func(c *choice) bool {
		return c.MayLack(settings.NoConstraints) && !c.l.table.Traits().Combines.Picks() && len(c.l.table.Declared().Constraints) > 0
	}},
	// A key takes 0 and -0 as equal, so WHERE toString(k) = '0' must not run before FINAL.
	{safe: settings.LateKeyFilter, needed: func(c *choice) bool {
		types := c.l.table.TypeOf
		return c.MayLack(settings.LateKeyFilter) &&
			slices.ContainsFunc(c.l.table.Key(), func(t keys.Term) bool { return !t.Identical(types) })
	}},
	// It loses a NULL key, and every row under a descending key with optimize_aggregation_in_order.
	{
		safe: settings.NoLazyFinal,
		needed: func(c *choice) bool {
			return c.MayLack(settings.NoLazyFinal) && c.l.table.Traits().Combines == engine.Replacing
		},
		harm:       "lazy FINAL can lose rows",
		everywhere: true,
	},
	// To share a table out among threads, FINAL works the key out anew, under the read's settings.
	{
		safe: settings.NoLayers, harm: "FINAL can lose rows",
		needed: func(c *choice) bool { return c.mayRecastKey(c.l.table.Key()) && c.MayLack(settings.NoLayers) },
	},
	// While a lightweight UPDATE is pending, this finds no row: SELECT id FROM notes WHERE hasToken(text, 'new')
	{
		safe: settings.NoDirectTextRead, harm: "a search of a text index can miss updated rows", everywhere: true,
		needed: func(c *choice) bool {
			return c.l.table.MayHavePatches() && c.mayFilterOn(c.l.table.TextIndexedColumns()) && c.MayLack(settings.NoDirectTextRead)
		},
	},
	// This is an error, and the proxy adds view() to keep the name of a scalar subquery's column:
	//
	//	SELECT count() FROM (SELECT * FROM view(SELECT * FROM t FINAL) ORDER BY k, at LIMIT 3) WHERE a = 'x' AND at IN (1, 2)
	//
	// Under apply_mutations_on_fly it also fails where it leaves a MATERIALIZED column for later, and reads its source at once.
	{
		safe: settings.NoLazyColumns, harm: "the server can fail", everywhere: true,
		needed: func(c *choice) bool {
			takesFirstRows := func(s *syntax.Select) bool { return s.Limit != nil && len(s.OrderBy) > 0 }
			isInner := func(s *syntax.Select) bool { return s.Parent != nil && takesFirstRows(s) }
			isMaterialized := func(column Column) bool { return column.Kind == "MATERIALIZED" }
			mayFail := c.bound.Unnamed && slices.ContainsFunc(c.bound.Selects, isInner) ||
				slices.ContainsFunc(c.bound.Selects, takesFirstRows) && slices.ContainsFunc(c.l.table.Columns, isMaterialized) &&
					c.MayHave("apply_mutations_on_fly")
			return mayFail && c.MayLack(settings.NoLazyColumns) && c.MaySet(settings.NoLazyColumns)
		},
	},
	{safe: noJoinSwap, needed: (*choice).maySwapOrJoin, harm: "this release can lose the matches of a join with OR", everywhere: true},
	{
		safe:   settings.LateRowPolicy,
		needed: func(c *choice) bool { return c.MayLack(settings.LateRowPolicy) && c.hasPolicyOutsideKey() },
		harm:   "a row policy that runs before FINAL can bring back an old row",
	},
}

// mayRecastKey reports whether the read may give a key other values than the table does. With cast_keep_nullable = 1,
// CAST(body.team, 'String') is NULL where the table has an empty string.
func (c *choice) mayRecastKey(key keys.Key) bool {
	casts := func(term keys.Term) bool {
		for e := range syntax.Walk(c.l.table.Bind(term.SQL).Exprs...) {
			if e.IsCall("CAST", "cast") {
				return true
			}
		}
		return false
	}
	return c.MayLack(settings.PlainCasts) && slices.ContainsFunc(key, casts)
}

func (c *choice) risks() keys.Risks {
	if c.l.table.PartitionKey == "" {
		return keys.Risks{}
	}
	return c.l.table.Key().Risks(c.l.table.PartitionKey, c.l.table.TypeOf)
}

// pinsItself reports whether the table's own SELECT sets a safe value, as an added subquery would.
func (c *choice) pinsItself(safe Override) bool {
	s := c.r.source.Select
	names := func(setting sqltext.Setting) bool { return setting.Name == safe.Name }
	return !c.r.source.In && slices.ContainsFunc(s.Settings, names) && len(c.Clauses("compatibility")) == 0 && !c.WritesOther(safe)
}

func (c *choice) mayPrunePartitions() bool {
	return c.mayFilterOn(c.l.table.Partition().Columns())
}

// suitsExactSkipIndexes reports whether it is enough that the server reads all rows of each key that an index passes.
// It is only where the current row is a stored row. On a CoalescingMergeTree no stored row need pass:
//
//	SELECT id FROM calls FINAL WHERE who = 'u1' AND chat = 'c9'
//
// And the server finds those rows by comparing ranges of the key, which misses a NaN.
func (c *choice) suitsExactSkipIndexes() bool {
	return c.l.table.Traits().Combines.Picks() && !hasFloat(c.l.table, c.l.table.Key().Columns())
}

func (c *choice) mayUseSkipIndex() bool {
	return c.MayLack(settings.NoSkipIndexes) && c.mayFilterOn(c.l.table.IndexedColumns())
}

// mayPickNearest reports whether a vector index may choose the rows, which it does among the stored ones:
//
//	SELECT id FROM notes FINAL ORDER BY L2Distance(v, [0., 0.]) LIMIT 1
//
// The setting against it counts only for a whole statement, so it takes a barrier.
func (c *choice) mayPickNearest() bool {
	for doc := c.document; doc != nil; doc = doc.parent {
		if slices.ContainsFunc(doc.bound.Selects, func(s *syntax.Select) bool { return !s.OrderBySpan.Empty() }) {
			return c.l.table.HasVectorIndex() && c.mayMeasureDistance()
		}
	}
	return false
}

func (c *choice) mayMeasureDistance() bool {
	measures := func(name string) bool {
		name = strings.ToLower(name)
		return strings.Contains(name, "distance") || strings.Contains(name, "product")
	}
	for doc := c.document; doc != nil; doc = doc.parent {
		if len(doc.called) > 0 || slices.ContainsFunc(doc.bound.Calls, func(call syntax.Use) bool { return measures(doc.name(call.Name)) }) {
			return true
		}
	}
	return slices.ContainsFunc(c.l.table.AllColumns(), func(column Column) bool { return measures(c.l.table.Alias(column.Name)) })
}

func (c *choice) hasPolicyOutsideKey() bool {
	access, err := c.askAccess()
	return err != nil || !access.filtersOnly(c.l.table.Key())
}

var searchFunctions = setOf("hasToken hasTokenOrNull hasAnyToken hasAnyTokens hasAllToken hasAllTokens hasPhrase matchPhrase")

// searchesText reports whether this document, or one that leads to it, searches for tokens.
func (d *document) searchesText() bool {
	return slices.ContainsFunc(d.bound.Calls, func(call syntax.Use) bool { return searchFunctions.has(d.name(call.Name)) }) ||
		d.parent != nil && d.parent.searchesText()
}

// checkSearch is for a method that keeps filters from the table's indexes.
func (c *choice) checkSearch() *Refusal {
	if !c.searchesText() || !c.l.table.HasOwnTokenizer() {
		return nil
	}
	return &Refusal{
		Reason: ReasonTextIndex,
		Cause:  "its text index has its own tokenizer or preprocessor, which a search of the deduplicated rows would not use",
		Remedy: "Search with LIKE, or store the table as a ReplacingMergeTree",
	}
}
