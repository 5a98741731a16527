package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/syntax"
)

// level is a SELECT whose names can be traced to the columns of stored tables.
type level struct {
	*document
	*syntax.Select
	inputs []*input
}

// input is a source of a level. It is a table, a SELECT, or neither if nothing is known of it.
type input struct {
	source *syntax.Source
	table  *Table
	inner  *level
	// stored says that a pass over the table's stored rows sees what the statement does.
	stored bool
	// key has the terms that give one value for all rows of a key, in this statement as in the table.
	key keys.Key
	// picks says that each current row is one of the stored rows.
	picks bool
	// padded says that a LEFT JOIN gives its columns their defaults where it has no row.
	padded bool
}

// levelOf returns nil for a SELECT whose filters cannot be applied to its
// sources one by one. known, which may be nil, is one of its inputs.
func (s *site) levelOf(d *document, sel *syntax.Select, known *input) *level {
	if sel == nil || sel.Implicit || sel.ArrayJoin || sel.ParamAlias || !sel.PrewhereSpan.Empty() || !s.step(len(sel.Sources)) {
		return nil
	}
	lv := &level{document: d, Select: sel}
	for _, source := range sel.Sources {
		padded, understood := d.joinOf(source)
		if !understood {
			return nil
		}
		in := known
		if known == nil || known.source != source {
			in = s.inputOf(d, source)
		}
		in.padded = padded
		lv.inputs = append(lv.inputs, in)
	}
	return lv
}

// joinOf understands the inner and left joins that give every match.
func (d *document) joinOf(source *syntax.Source) (left, understood bool) {
	all := source.JoinSpan.Empty() || !d.mayLack(Override{"join_default_strictness", "ALL"})
	for i := source.JoinSpan.First; i < source.JoinSpan.End; i++ {
		if !d.IsAny(i, ",", "CROSS", "ALL", "INNER", "LEFT", "OUTER", "JOIN") {
			return false, false
		}
		left, all = left || d.Is(i, "LEFT"), all || d.IsAny(i, ",", "CROSS", "ALL")
	}
	return left, all
}

func (s *site) inputOf(d *document, source *syntax.Source) *input {
	if sel := d.selectIn(source); sel != nil {
		return &input{source: source, inner: s.levelOf(d, sel, nil)}
	}
	return d.tableInput(d.resolve().identify(source))
}

func (d *document) tableInput(r *reference) *input {
	in := &input{source: r.source}
	if r.source.Kind != syntax.Table || r.table == nil || r.refusal != nil || r.table.Partial() || d.renames(r.source) {
		return in
	}
	in.table = r.table
	if len(r.leaves) != 1 || r.leaves[0].table != r.table || !r.table.Traits().MergeTree || !r.source.Sample.Empty() {
		return in
	}
	key := keys.Parse(r.table.SortingKey)
	in.stored, in.picks = true, r.table.Traits().Combines.Picks()
	if log := r.leaves[0].log; log != nil {
		key, in.picks = log.key, true
	}
	in.key = slices.DeleteFunc(slices.Clone(key), func(t keys.Term) bool { return !d.comparesAsStored(r.table, t) })
	return in
}

// comparesAsStored reports whether =, IN and min() see a term of the key as deduplication does.
func (d *document) comparesAsStored(table *Table, t keys.Term) bool {
	types := table.TypeOf
	return t.Identical(types) && len(t.Columns) > 0 && !d.mayRecompute(table, t) && !slices.ContainsFunc(t.Columns, func(name string) bool {
		return !hasPrefix(innerType(types(name)), "Int", "UInt", "String", "FixedString", "Date", "UUID", "Enum", "IPv", "Decimal", "Bool")
	})
}

// mayRecompute reports whether the statement's settings may give toDate(at) another value than the table computed.
func (d *document) mayRecompute(table *Table, t keys.Term) bool {
	overflow := Override{"date_time_overflow_behavior", "ignore"}
	return !t.IsColumn() && slices.ContainsFunc(t.Columns, func(name string) bool {
		return d.mayHave("session_timezone") && !hasZone(innerType(table.TypeOf(name))) ||
			d.mayHave("enable_extended_results_for_datetime_functions") || d.mayHave(overflow.Name) && d.mayLack(overflow)
	})
}

func hasZone(kind string) bool { return hasPrefix(kind, "DateTime") && strings.Contains(kind, "'") }

// renames is true of FROM t AS x (a, b).
func (d *document) renames(source *syntax.Source) bool {
	return source.Span.End > source.Primary.End && d.Is(source.Span.End-1, ")")
}

// selectIn returns the one SELECT that a subquery or the name of a CTE stands for, or nil.
func (d *document) selectIn(source *syntax.Source) *syntax.Select {
	body := source.Primary
	if source.Kind == syntax.Table && source.DatabaseToken == syntax.None && d.IsName(source.NameToken) && !source.In {
		if bound, certain := d.resolve().isCTE(source, d.word(source.NameToken)); bound && certain {
			body = source.Body(d.word(source.NameToken))
		}
	}
	if d.renames(source) {
		return nil
	}
	return d.selectAt(body)
}

func (d *document) selectAt(span syntax.Span) *syntax.Select {
	span = d.unbracketed(span)
	if i := slices.IndexFunc(d.selects, func(sel *syntax.Select) bool { return sel.Span == span }); i >= 0 {
		return d.selects[i]
	}
	return nil
}

// readerOf returns the level that reads this one, or nil unless there is exactly one.
func (s *site) readerOf(lv *level) *level {
	for _, source := range lv.sources {
		if source.Select != nil && lv.selectIn(source) == lv.Select {
			if source.Kind == syntax.Table && !lv.usedOnce(lv.word(source.NameToken)) {
				return nil
			}
			return s.levelOf(lv.document, source.Select, &input{source: source, inner: lv})
		}
	}
	if lv.unaltered && !lv.via.In && lv.Select == lv.selectAt(syntax.Span{End: len(lv.tokens)}) && !lv.parent.renames(lv.via) {
		return s.levelOf(lv.parent, lv.via.Select, &input{source: lv.via, inner: lv})
	}
	return nil
}

// usedOnce reports whether a CTE's name stands only in its declaration and in one more place. A SQL function may use it too.
func (d *document) usedOnce(name string) bool {
	uses := 0
	for i := range d.tokens {
		if d.IsNameParam(i) {
			return false
		}
		if d.word(i) == name && !d.Is(i+1, ".") && !d.IsAny(i-1, ".", "AS") {
			uses++
		}
	}
	named := func(source *syntax.Source) bool { return source.Kind == syntax.Table && !d.IsName(source.NameToken) }
	return uses == 2 && len(d.called) == 0 && !slices.ContainsFunc(d.sources, named)
}

// isRowWise reports whether the level makes and orders each of its rows from one row, without looking at others.
func (lv *level) isRowWise() bool {
	spans := []syntax.Span{lv.ListSpan, lv.OrderBySpan}
	for _, definition := range lv.definitions(lv.Select) {
		spans = append(spans, definition)
	}
	for _, span := range spans {
		for i := span.First; i < span.End; i++ {
			switch {
			case lv.IsSubquery(i), lv.IsParam(i):
				i = lv.After(i) - 1
			case lv.IsAny(i, "OVER", "APPLY", "REPLACE", "FILL"):
				return false
			case lv.IsName(i) && lv.Is(i+1, "(") && !lv.IsAny(i-1, "AS", "::") && !lv.isOperator(i) && !lv.isRowFunction(lv.word(i)):
				return false
			}
		}
	}
	return !lv.Reshapes && !lv.Other
}

// passesRows reports whether a filter on the level's result may as well be applied to its sources.
func (lv *level) passesRows() bool {
	return lv.LimitSpan.Empty() && len(lv.Settings) == 0 && lv.isRowWise()
}

// item is one of a level's result columns, or of its WITH.
type item struct {
	value syntax.Span
	// alias is "" if it has none.
	alias string
}

func (lv *level) itemAt(span syntax.Span) item {
	last := span.End - 1
	switch at, aliased := lv.Aliases[lv.word(last)]; {
	case !aliased || at != last || last == span.First:
	case lv.Is(last-1, "AS"):
		return item{syntax.Span{First: span.First, End: last - 1}, lv.word(last)}
	case !lv.isOperator(last) && !intervalUnits.has(lv.word(last)):
		return item{syntax.Span{First: span.First, End: last}, lv.word(last)}
	}
	return item{value: span}
}

func (lv *level) items(spans ...syntax.Span) []item {
	var items []item
	for _, span := range spans {
		items = append(items, lv.itemAt(span))
	}
	return items
}

func (lv *level) results() []item { return lv.items(lv.Split(lv.ListSpan, ",")...) }

// pathEnd returns the last token of the dotted name that begins at token i.
func (lv *level) pathEnd(i int) int {
	for lv.Is(i+1, ".") && lv.IsName(i+2) {
		i += 2
	}
	return i
}

// result finds the item that gives the level's column of this name. Its value is empty if a * does.
// known is false if the level may have such a column in another way, or has it twice.
func (lv *level) result(name string) (giver item, found, known bool) {
	count := 0
	for _, it := range lv.results() {
		last := it.value.End - 1
		switch {
		case it.alias != "":
			if it.alias == name {
				giver, count = it, count+1
			}
		case lv.IsName(it.value.First) && lv.pathEnd(it.value.First) == last:
			if lv.word(last) != name {
				continue
			}
			// In a join the server may name it `c.id`.
			if last > it.value.First && len(lv.inputs) > 1 && lv.owner(name) == nil {
				return giver, false, false
			}
			giver, count = it, count+1
		case lv.Is(last, "*") && len(lv.inputs) == 1 && (last == it.value.First || lv.pathEnd(it.value.First) == last-2):
			has, certain := lv.inputs[0].has(name)
			if table := lv.inputs[0].table; !certain || has && table != nil && !hasOrdinary(table, name) {
				return giver, false, false
			}
			if has {
				count++
			}
		case slices.ContainsFunc(lv.StarTokens, it.value.Has), lv.IsMatcher(it.value.First), lv.Is(it.value.First, "untuple"), lv.IsParam(last):
			return giver, false, false
		}
	}
	return giver, count == 1, count <= 1
}

func hasOrdinary(table *Table, name string) bool {
	column, found := table.Column(name)
	return found && (column.Kind == "" || column.Kind == "DEFAULT")
}

// has reports whether the input has a column of this name, and whether that is certain.
func (in *input) has(name string) (found, known bool) {
	switch {
	case in.inner != nil:
		_, found, known = in.inner.result(name)
		return found, known
	case in.table != nil && len(in.table.Columns) > 0:
		return in.table.Has(name), true
	}
	return false, false
}

// owner returns the input that a column without a qualifier certainly belongs to, or nil.
func (lv *level) owner(name string) *input {
	var owner *input
	for _, in := range lv.inputs {
		switch found, known := in.has(name); {
		case found && owner != nil, !known && owner != lv.inputs[0]: // the server prefers the first
			return nil
		case found:
			owner = in
		}
	}
	return owner
}

// qualifiedInput returns the input that the tokens before a column's name stand for, or nil.
func (lv *level) qualifiedInput(first, last int) *input {
	head, qualifier := lv.word(first), lv.word(last-2)
	var named *input
	for _, in := range lv.inputs {
		if found, _ := in.has(head); found { // the dot may then lead to a subcolumn
			return nil
		}
		matches := last-first == 2 && lv.visibleName(in.source) == qualifier ||
			last-first == 4 && in.table != nil && in.table.Name == Name{Database: head, Table: qualifier} && lv.visibleName(in.source) == qualifier
		if matches && named != nil {
			return nil
		}
		if matches {
			named = in
		}
	}
	return named
}
