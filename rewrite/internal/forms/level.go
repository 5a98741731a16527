package forms

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// level is a SELECT whose filters can be applied to its sources one by one.
type level struct {
	*Document
	*syntax.Select
	inputs []*input
}

// input is a source of a level. It is a table, a SELECT, or neither if nothing is known of it.
type input struct {
	source *syntax.Source
	table  *Table
	inner  *level
	// stored says that a scan of the table sees the rows that the statement does.
	stored bool
	// key has the terms that give one value for all rows of a key, in this statement as in the table.
	key keys.Key
	// picks says that each current row is one of the stored rows.
	picks bool
	// padded says that a LEFT JOIN gives its columns their defaults where it has no row.
	padded bool
}

// levelOf takes one of the SELECT's inputs as known, unless that is nil.
func (s *site) levelOf(d *Document, sel *syntax.Select, known *input) (*level, *Obstacle) {
	switch {
	case sel == nil || sel.Implicit || sel.ParamAlias:
		return nil, because("the table stands in a join in brackets, or beside an alias that is a parameter", "")
	case sel.ArrayJoin:
		return nil, because("the table's SELECT has ARRAY JOIN, so a filter there may be on an element",
			"Filter the table in a subquery, and write ARRAY JOIN outside it")
	case sel.Prewhere != nil:
		return nil, because("the table's SELECT has PREWHERE", "Write the condition in WHERE")
	case !s.step(len(sel.Sources)):
		return nil, tooLarge
	}
	lv := &level{Document: d, Select: sel}
	for _, source := range sel.Sources {
		if j := source.Join; !s.givesEveryMatch(j) {
			return nil, because("the table's SELECT has a join ("+strings.TrimSpace(j.Strictness+" "+j.Kind)+
				") in which leaving out a row could add another", "Write ALL INNER or ALL LEFT JOIN, or filter the table in a subquery")
		}
		in := known
		if known == nil || known.source != source {
			in = s.inputOf(d, source)
		}
		in.padded = source.Join.Kind == "LEFT"
		lv.inputs = append(lv.inputs, in)
	}
	return lv, nil
}

func (s *site) givesEveryMatch(j syntax.Join) bool {
	all := j.Strictness == "ALL" || j.Strictness == "" && !s.MayLack(Setting{"join_default_strictness", "ALL"})
	return !j.Global && !j.Local && !j.Natural && (j.Kind == "" || j.Kind == "CROSS" || all && (j.Kind == "INNER" || j.Kind == "LEFT"))
}

func (s *site) inputOf(d *Document, source *syntax.Source) *input {
	if query, binder := d.QueryOf(source); binder == d.Binder && source.Kind != syntax.Function {
		inner, _ := s.levelOf(d, query.Single(), nil)
		return &input{source: source, inner: inner}
	}
	return s.tableInput(source, s.TableOf(d, source))
}

func (s *site) tableInput(source *syntax.Source, table *Table) *input {
	in := &input{source: source, table: table, stored: table != nil && table.Stored && source.Sample.Empty() && !source.Renames}
	if in.stored {
		in.picks = table.Log || table.Traits().Combines.Picks()
		in.key = those(table.RowKey, func(t keys.Term) bool { return s.comparesAsStored(table, t) })
	}
	return in
}

// comparesAsStored reports whether =, IN and min() see a term of the key as deduplication does.
func (s *site) comparesAsStored(table *Table, t keys.Term) bool {
	const simple = datatype.Integer | datatype.Text | datatype.Calendar | datatype.UUID | datatype.Enum | datatype.IP | datatype.Decimal | datatype.Bool
	return t.Identical(table.TypeOf) && len(t.Columns) > 0 && s.recomputing(table, t) == "" &&
		!slices.ContainsFunc(t.Columns, func(name string) bool { return !table.Type(name).Is(simple) || table.Type(name).Simple() })
}

// recomputing names a setting that may give a term such as toDate(at) another value than the table computed.
func (s *site) recomputing(table *Table, t keys.Term) string {
	const zone, extended, overflow = "session_timezone", "enable_extended_results_for_datetime_functions", "date_time_overflow_behavior"
	switch {
	case t.IsColumn() || len(t.Columns) == 0:
	case s.mayHave(zone) && slices.ContainsFunc(t.Columns, func(name string) bool { return table.Type(name).Zone == "" }):
		return zone
	case s.mayHave(extended):
		return extended
	case s.mayHave(overflow) && s.MayLack(Setting{overflow, "ignore"}):
		return overflow
	}
	return ""
}

// readerOf returns the level that reads this one, or nil unless there is exactly one.
func (s *site) readerOf(lv *level) *level {
	d, query := lv.Document, lv.Query
	reader := query.Source
	switch {
	case query.Single() == nil:
		return nil
	case query.CTE != nil:
		reader = d.onlyReader(query.CTE)
	case d.Unaltered && slices.Equal(d.Queries, []*syntax.Query{query}):
		d, reader = d.Outer, d.Via
	case reader != nil && reader.Kind != syntax.Subquery:
		return nil
	}
	if reader == nil || reader.In || reader.Renames {
		return nil
	}
	outer, _ := s.levelOf(d, reader.Select, &input{source: reader, inner: lv})
	return outer
}

// onlyReader returns the source that reads a CTE, or nil if anything else may.
func (d *Document) onlyReader(cte *syntax.CTE) *syntax.Source {
	mayName := func(name syntax.Ident) bool { return name.Param || name.Text == cte.Name }
	readers := those(d.Sources, func(source *syntax.Source) bool { return mayName(source.Name) })
	if len(readers) != 1 || d.CallsFunctions {
		return nil
	}
	for _, sel := range d.Selects {
		for e := range syntax.Walk(sel.Roots()...) { // as in(id, name) does
			if len(e.Path) == 1 && e.Kind == syntax.Identifier && mayName(e.Path[0]) && d.Resolve(e).Column.Name == "" ||
				e.Kind == syntax.Opaque && slices.ContainsFunc(d.Names(e.Span), mayName) {
				return nil
			}
		}
	}
	if query, _ := d.QueryOf(readers[0]); query != cte.Query {
		return nil
	}
	return readers[0]
}

// isRowWise reports whether the level makes and orders each of its rows from one row, without looking at others.
func (lv *level) isRowWise() bool {
	exprs := slices.Clone(lv.Items)
	for _, order := range lv.OrderBy {
		if exprs = append(exprs, order.Value); order.Fill {
			return false
		}
	}
	for _, source := range lv.Sources {
		exprs = append(exprs, source.On)
	}
	return !lv.Reshapes && !lv.Other && lv.LimitBy == nil && lv.IsRowWise(exprs...)
}

// passesRows reports whether a filter on the level's result may as well be applied to its sources. The level may be nil.
func (lv *level) passesRows() bool {
	return lv != nil && lv.Limit == nil && len(lv.Settings) == 0 && lv.isRowWise()
}

// inputFor returns nil for a source of another SELECT.
func (lv *level) inputFor(source *syntax.Source) *input {
	if i := slices.Index(lv.Sources, source); i >= 0 {
		return lv.inputs[i]
	}
	return nil
}

func (in *input) leadsTo(table *input) bool {
	return in == table || in.inner != nil && slices.ContainsFunc(in.inner.inputs, func(next *input) bool { return next.leadsTo(table) })
}
