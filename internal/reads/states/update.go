package states

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// errOvertaken is for parts that changed between the check and the update, in a way that the update did not cover.
var errOvertaken = errors.New("the table changed during the update")

// snapshot is a read's states for one set of parts. It is immutable.
type snapshot struct {
	parts map[string]knownPart
	// states has for each range its rows: a group, and then its states. All are the server's own bytes.
	states map[string][][]string
	// totals has a word for each group: the group and its merged states in base64, with commas between them.
	totals string
	// dirty is how many ranges were recomputed for it.
	dirty int
}

// updateSQL finds the ranges whose stored rows differ from those expected, and recomputes them. All its passes see the same parts.
// A row is a checksum of a new part, the name of a part, a dirty range, or a state.
// An alias beside the table's columns needs the prefix, since it would hide a column of its name.
const updateSQL = `WITH (SELECT groupArray((_kept_part, _kept_range, _kept_sum)) FROM (
  SELECT toString(_part) AS _kept_part, CAST(tuple(%[1]s), %[2]s) AS _kept_range, sum(%[3]s) AS _kept_sum
  FROM %[4]s WHERE _part NOT IN (%[5]s) AND %[6]s GROUP BY _part, %[1]s
 )) AS _kept_fresh,
 (SELECT groupArray(toString(_part)) FROM (SELECT _part, count() FROM %[4]s GROUP BY _part)) AS _kept_parts,
 (SELECT groupUniqArray(r) FROM (
  SELECT r FROM (SELECT f.1 AS p, f.2 AS r, f.3 AS h FROM (SELECT arrayJoin(_kept_fresh) AS f)%[7]s) GROUP BY p, r HAVING sum(h) != 0
 )) AS _kept_dirty
SELECT row.1, row.2, row.3, row.4%[8]s FROM (SELECT arrayJoin(arrayConcat(
 arrayMap(f -> ('checksum', toString(f.2), f.1, toString(f.3)), _kept_fresh),
 arrayMap(p -> ('part', '', p, ''), _kept_parts), arrayMap(r -> ('dirty', toString(r), '', ''), _kept_dirty))) AS row)
UNION ALL SELECT 'state', range_text, '', * EXCEPT range_text FROM (%[9]s)`

// update brings states up to the parts that the server has now. active are those that a check has just shown.
func (r *recipe) update(ctx context.Context, read Read, last *snapshot, active []catalog.Part) (*snapshot, error) {
	same, expected := compareParts(last.parts, active)
	if len(expected) == 0 && !slices.ContainsFunc(active, func(p catalog.Part) bool { _, known := same[p.Name]; return !known && !p.IsPatch() }) && last.states != nil {
		return &snapshot{parts: last.parts, states: last.states, totals: last.totals}, nil
	}
	rows, err := read.Ask(ctx, r.updateQuery(same, expected))
	if err != nil {
		return nil, err
	}
	next := &snapshot{parts: map[string]knownPart{}, states: map[string][][]string{}}
	files, dirty, present, stateRows := map[string]string{}, map[string]bool{}, map[string]bool{}, 0
	for _, part := range active {
		files[part.Name] = part.Hash
	}
	for _, row := range rows {
		switch kind, text, part := row[0], row[1], row[2]; kind {
		case "state":
			next.states[text] = append(next.states[text], row[3:])
			stateRows++
		case "dirty":
			dirty[text] = true
		default:
			if _, known := same[part]; !known && next.parts[part].ranges == nil {
				next.parts[part] = knownPart{files[part], checksums{}}
			}
			if present[part] = true; kind == "checksum" {
				next.parts[part].ranges[text], _ = strconv.ParseUint(row[3], 10, 64) // the server printed it from one
			}
		}
	}
	if stateRows > maxStateRows {
		return nil, Unfit("its states are too many")
	}
	for name, part := range same {
		if present[name] || len(part.ranges) == 0 {
			next.parts[name] = part
		} else if !isAll(part.ranges, dirty) {
			return nil, errOvertaken
		}
	}
	for _, sums := range expected {
		for text := range sums {
			if !dirty[text] && !next.holds(text) {
				return nil, Unfit("the text of its ranges does not give them back")
			}
		}
	}
	for text, kept := range last.states {
		if !dirty[text] {
			next.states[text] = kept
		}
	}
	next.dirty = len(dirty)
	next.totals, err = r.merge(ctx, read, next.states)
	return next, err
}

func isAll(ranges checksums, dirty map[string]bool) bool {
	for text := range ranges {
		if !dirty[text] {
			return false
		}
	}
	return true
}

func (s *snapshot) holds(text string) bool {
	for _, part := range s.parts {
		if _, has := part.ranges[text]; has {
			return true
		}
	}
	return false
}

func (r *recipe) updateQuery(same map[string]knownPart, expected map[string]checksums) catalog.Query {
	rangeType := sqltext.QuoteString(r.rangeType)
	query, less := catalog.Query{Settings: r.settings}, ""
	for part, sums := range expected {
		for text, sum := range sums {
			query.External = append(query.External, []string{part, text, strconv.FormatUint(-sum, 10)})
			less = " UNION ALL SELECT c0, CAST(c1, " + rangeType + "), toUInt64(c2) FROM " + catalog.ExternalTable
		}
	}
	var elements []string
	for n := range r.rangeValues {
		elements = append(elements, fmt.Sprint("d.", n+1))
	}
	dirty := "SELECT " + list(elements) + " FROM (SELECT arrayJoin(_kept_dirty) AS d)"
	known := quoted(append(slices.Sorted(maps.Keys(same)), ""))
	query.SQL = fmt.Sprintf(updateSQL, list(r.rangeValues), rangeType, r.rowHash, r.table, list(known), r.storedFilter,
		less, strings.Repeat(", ''", len(r.mergeStates)), strings.ReplaceAll(r.recompute, dirtyPlace, dirty))
	return query
}

// merge has the server merge each group's states over all ranges.
func (r *recipe) merge(ctx context.Context, read Read, states map[string][][]string) (string, error) {
	// In a fixed order, equal states give equal sums of floats.
	var query catalog.Query
	for _, text := range slices.Sorted(maps.Keys(states)) {
		query.External = append(query.External, states[text]...)
	}
	if len(query.External) == 0 {
		return "", nil
	}
	query.SQL = fmt.Sprintf("SELECT arrayStringConcat(groupArray(word), ' ') FROM (SELECT arrayStringConcat([%s], ',') AS word FROM %s GROUP BY c0)",
		each("base64Encode(toString(%s))", append([]string{"c0"}, r.mergeStates...)), catalog.ExternalTable)
	row, err := read.askRow(ctx, query)
	if err != nil {
		return "", err
	}
	return row[0], nil
}

func (r *recipe) answerFrom(totals string) string {
	return strings.Replace(r.answer, totalsPlace, sqltext.QuoteString(totals), 1)
}

// bytes is about what the snapshot takes in memory.
func (s *snapshot) bytes() int64 {
	const perString, perEntry = 16, 64
	size := len(s.totals)
	for name, part := range s.parts {
		size += len(name) + len(part.files) + 4*perEntry
		for text := range part.ranges {
			size += len(text) + perEntry
		}
	}
	for _, rows := range s.states {
		for _, row := range rows {
			size += 2 * perEntry
			for _, field := range row {
				size += len(field) + perString
			}
		}
	}
	return int64(size)
}

func (s *snapshot) ranges() int {
	all := map[string]bool{}
	for _, part := range s.parts {
		for text := range part.ranges {
			all[text] = true
		}
	}
	return len(all)
}
