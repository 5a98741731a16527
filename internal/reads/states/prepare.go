package states

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// A range is best as large as a granule, which is the least that the server reads.
	granuleRows = 8192
	maxRanges   = 2048
	// samplesPerRange keys are drawn for each range that is wanted.
	samplesPerRange = 4
	// maxGroups is judged on the first groupSampleRows rows, and maxStateRows bounds the ranges times their groups.
	maxGroups, groupSampleRows = 5000, 200_000
	maxStateRows               = 100_000
)

// Places in a recipe's SQL. No read has them, since they have the prefix.
const (
	dirtyPlace  = "SELECT '" + prefix + "ranges'"
	totalsPlace = "'" + prefix + "totals'"
)

// recipe is the SQL for one read's states. It is immutable.
type recipe struct {
	table string
	// rangeValues give a stored row's range, which is a tuple of rangeType.
	rangeValues []string
	rangeType   string
	// rowHash covers all that decides a stored row's effect on the answer, and storedFilter leaves out rows that have none.
	rowHash, storedFilter string
	// recompute is exact under settings. It gives a range, a group and its states, as text, for the ranges at dirtyPlace.
	recompute string
	settings  []statement.Setting
	// mergeStates turn each column of text into one merged state.
	mergeStates []string
	// answer is the read, on the rows at totalsPlace.
	answer string
}

// prepare writes a read's recipe, unless a look at the table and at its latest inserts shows that states would not pay.
func prepare(ctx context.Context, read Read, inserted []string) (*recipe, error) {
	s, err := newSplit(read.SQL, read.Table, read.Changed)
	if err != nil {
		return nil, err
	}
	terms := rangeTerms(read.Table, read.RowKey)
	if len(terms) == 0 || read.Table.Declared().Engine.FromKey == "" {
		return nil, Unfit("the table's sorting key does not begin with a part of its rows' key")
	}
	var plain []string
	for _, term := range terms {
		if term.IsColumn() {
			plain = append(plain, term.Columns[0])
		}
	}
	r := &recipe{table: read.Table.Name.SQL(), storedFilter: strings.Join(append(s.keyConditions(plain), "1"), " AND ")}
	l, err := r.chooseLayout(ctx, read, s, terms, inserted)
	if err != nil {
		return nil, err
	}
	r.rangeValues = l.under("")
	if err := r.writeRecompute(ctx, read, s, l); err != nil {
		return nil, err
	}
	r.writeRowHash(read)
	return r, r.writeAnswer(ctx, read, s)
}

func (r *recipe) chooseLayout(ctx context.Context, read Read, s *split, terms keys.Key, inserted []string) (layout, error) {
	sizes, err := read.askRow(ctx, catalog.Query{SQL: fmt.Sprintf(
		"SELECT assumeNotNull((SELECT count() FROM %s WHERE %s)), uniq(_kept_group) FROM (SELECT tuple(%s) AS _kept_group%s LIMIT %d)",
		r.table, r.storedFilter, list(append(s.groupValues(), "1")), s.rows(nil, "1"), groupSampleRows)})
	if err != nil {
		return layout{}, err
	}
	rows, _ := strconv.Atoi(sizes[0])
	groups, _ := strconv.Atoi(sizes[1])
	switch {
	case groups > maxGroups:
		return layout{}, Unfit("it has too many groups")
	case uint64(rows) > 4*read.RowsRead && !read.forced:
		return layout{}, Unfit("it reads a small part of the table")
	}
	wanted := min(rows/granuleRows, maxRanges, maxStateRows/max(groups, 1))
	if read.forced {
		wanted = max(wanted, min(rows/2, 16), 2)
	}
	var spelled []string
	for _, term := range terms {
		spelled = append(spelled, term.SQL)
	}
	_, types, err := read.describe(ctx, "SELECT "+aliased(spelled, rangeName)+" FROM "+r.table)
	if err != nil {
		return layout{}, err
	}
	sample := func(condition string) ([]sampledKey, error) {
		whole := cut{whole: len(terms)}.layout(terms, types).under("")
		found, err := read.Ask(ctx, catalog.Query{SQL: fmt.Sprintf("SELECT %s FROM %s WHERE %s AND %s LIMIT %d",
			each("toString(CAST(%s, 'String'))", whole), r.table, condition, r.storedFilter, 4*samplesPerRange*maxRanges)})
		var sampled []sampledKey
		for _, row := range found {
			sampled = append(sampled, row)
		}
		return sampled, err
	}
	all, err := sample(fmt.Sprintf("_part_offset %% %d = 0", max(1, rows/max(1, wanted*samplesPerRange))))
	if err != nil {
		return layout{}, err
	}
	best := finestCut(all, types, wanted)
	if best == (cut{}) {
		return layout{}, Unfit("its keys cannot be shared out into ranges")
	}
	if len(inserted) > 0 && !read.forced {
		latest, err := sample("_part IN (" + each("%s", quoted(inserted)) + ")")
		if err != nil {
			return layout{}, err
		}
		if float64(best.count(latest)) > maxDirtyShare*float64(best.count(all)) {
			return layout{}, Unfit("its inserts touch too many ranges of the key")
		}
	}
	return best.layout(terms, types), nil
}

func (r *recipe) writeRecompute(ctx context.Context, read Read, s *split, l layout) (err error) {
	terms := l.under(s.qualifier())
	ranges := terms
	if len(s.levels) > 1 {
		ranges = names(len(terms), rangeName)
	}
	groups, states := s.groupValues(), s.stateValues()
	rows := s.rows(terms, "("+list(terms)+") IN ("+dirtyPlace+")")
	// The outer names differ from the inner ones, which a subquery may give too.
	const rangeAlias = prefix + "range"
	typed := "SELECT " + list(slices.Concat([]string{"tuple(" + list(ranges) + ") AS " + rangeAlias},
		pairs(groups, groupName), pairs(states, stateName))) + rows + " GROUP BY " + list(slices.Concat(ranges, names(len(groups), groupName)))
	if s.err != nil {
		return s.err
	}
	columns := []string{"toString(" + rangeAlias + ") AS range_text", "toString(" + groupState(len(groups)) + ") AS group_bytes"}
	for n := range states {
		columns = append(columns, fmt.Sprintf("toString(%s) AS state_bytes%d", stateName(n), n))
	}
	r.recompute, r.settings, err = read.Exact(ctx, fmt.Sprintf("SELECT %s FROM (%s) LIMIT %d", list(columns), typed, maxStateRows+1))
	return err
}

// groupState carries a group's values in a state, whose bytes give back a value of any type unchanged.
// The table function format would do that too, but a read-only user may not call it.
func groupState(groups int) string {
	return "initializeAggregation('anyState', tuple(" + list(append(names(groups, groupName), "0")) + "))"
}

// writeRowHash takes every column that the exact SQL names, and those by which the engine picks or combines rows.
func (r *recipe) writeRowHash(read Read) {
	table, parsed := read.Table, syntax.Parse(sqltext.Scan(r.recompute))
	roles := table.Roles()
	named := slices.Concat(table.Key().Columns(), table.Partition().Columns(), []string{roles.Version, roles.Sign, roles.Deleted})
	for _, name := range parsed.Names(parsed.Whole()) {
		named = append(named, name.Text)
	}
	var values []string
	for _, column := range table.Columns {
		isNamed := func(name string) bool {
			return name == column.Name || strings.HasPrefix(column.Name, name+".") || strings.HasPrefix(name, column.Name+".")
		}
		switch name, kind := sqltext.QuoteName(column.Name), table.Type(column.Name); {
		case !slices.ContainsFunc(named, isNamed):
		case kind.Any(func(t datatype.Type) bool {
			return t.Nullable || t.Is(datatype.State|datatype.JSON|datatype.Dynamic|datatype.Variant)
		}):
			values = append(values, "formatRow('RowBinary', "+name+")") // a hash of NULL is NULL
		default:
			values = append(values, name)
		}
	}
	// In a log that is sorted by more than its key and version, a merge can change which of two tied rows is stored last.
	reorders := func(term keys.Term) bool { return !read.RowKey.Has(term) && term.SQL != keys.Column(read.Version).SQL }
	if slices.ContainsFunc(table.Key(), reorders) {
		values = append(values, "toString(_part)")
	}
	r.rowHash = "cityHash64(" + list(values) + ")"
}

// writeAnswer has the server confirm that the answer from states has the read's column names and types.
func (r *recipe) writeAnswer(ctx context.Context, read Read, s *split) error {
	groups, states := s.groupValues(), s.stateValues()
	_, types, err := read.describe(ctx, "SELECT "+list(slices.Concat(pairs(groups, groupName), pairs(states, stateName), []string{groupState(len(groups))}))+
		s.rows(nil, "1")+" GROUP BY "+list(append(names(len(groups), groupName), "tuple()")))
	if err != nil {
		return err
	}
	_, rangeTypes, err := read.describe(ctx, "SELECT tuple("+list(r.rangeValues)+") FROM "+r.table)
	if err != nil {
		return err
	}
	var elements, columns []string
	for _, element := range rangeTypes[0].Elements {
		elements = append(elements, withoutDictionary(element))
	}
	r.rangeType = "Tuple(" + list(elements) + ")"
	field := func(n int, kind datatype.Type) string {
		return fmt.Sprintf("CAST(base64Decode(%sfields[%d]), %s)", prefix, n+1, sqltext.QuoteString(kind.SQL))
	}
	for n := range groups {
		value := fmt.Sprintf("tupleElement(finalizeAggregation(%s), %d)", field(0, types[len(types)-1]), n+1)
		if types[n].LowCardinality {
			value = "toLowCardinality(" + value + ")"
		}
		columns = append(columns, value+" AS "+groupName(n))
	}
	for n, call := range s.aggregates {
		kind := types[len(groups)+n]
		columns = append(columns, field(n+1, kind)+" AS "+stateName(n))
		r.mergeStates = append(r.mergeStates, fmt.Sprintf("%sMergeState(CAST(c%d, %s))", s.Function(call).Name, n+1, sqltext.QuoteString(kind.SQL)))
	}
	source := fmt.Sprintf("(SELECT %s FROM (SELECT splitByChar(',', arrayJoin(splitByWhitespace(%s))) AS %sfields))", list(columns), totalsPlace, prefix)

	top := s.levels[0]
	own, _, err := read.describe(ctx, s.Spelling(top.Span))
	if err != nil || len(own) != len(top.Items) {
		return Unfit("the columns of its aggregation cannot be described")
	}
	r.answer = s.merging(splice.Raw(source), own)
	wantNames, wantTypes, err := read.describe(ctx, queryOf(read.SQL))
	if err != nil {
		return err
	}
	gotNames, gotTypes, err := read.describe(ctx, queryOf(r.answerFrom("")))
	sameType := func(a, b datatype.Type) bool { return a.SQL == b.SQL }
	if err == nil && (s.err != nil || !slices.Equal(gotNames, wantNames) || !slices.EqualFunc(gotTypes, wantTypes, sameType)) {
		return Unfit("its columns would change their names or types")
	}
	return err
}

// queryOf leaves out a statement's FORMAT, and what follows that.
func queryOf(sql string) string {
	parsed := syntax.Parse(sqltext.Scan(sql))
	return parsed.Spelling(parsed.Selects[slices.IndexFunc(parsed.Selects, func(s *syntax.Select) bool { return s.Parent == nil })].Span)
}

// withoutDictionary leaves out LowCardinality, which a CAST may not put around a number.
func withoutDictionary(kind datatype.Type) string {
	if inner, found := strings.CutPrefix(kind.SQL, "LowCardinality("); found {
		return strings.TrimSuffix(inner, ")")
	}
	return kind.SQL
}
