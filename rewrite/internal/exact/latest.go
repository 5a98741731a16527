package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
)

func (q *subquery) keyOf(log *versionLog) []fragment {
	var key []fragment
	for _, t := range log.key {
		value := raw(t.Under(q.rows + "."))
		if slices.Contains(log.floats, t.SQL) {
			value = compose("if(isNaN(%s), nan, %s + 0)", value, value)
		}
		key = append(key, value)
	}
	return key
}

// positionColumns add up to a row's place among all stored rows.
var positionColumns = []string{"_part_starting_offset", "_part_offset"}

func (q *subquery) position() fragment {
	return raw(q.rows + "." + positionColumns[0] + " + " + q.rows + "." + positionColumns[1])
}

// limitBy keeps the first row of each key, in the order of falling versions.
func (q *subquery) limitBy(log *versionLog, rows rowSource) fragment {
	key := q.keyOf(log)
	order := slices.Clone(key)
	if log.version != "" {
		order = append(order, compose("%s DESC", q.column(log.version)))
	}
	if log.positions {
		order = append(order, compose("%s DESC", q.position()))
	}
	// A tombstone that is no ordinary column is carried along, and dropped again.
	columns, carried := []fragment{rows.projection(q.document)}, []fragment{}
	for _, name := range log.tombstoneColumns() {
		if !slices.Contains(rows.columns, name) {
			columns, carried = append(columns, q.column(name)), append(carried, quoted(name))
		}
	}
	var alive []fragment
	for _, test := range log.tombstones {
		alive = append(alive, raw(test.Alive(q.qualified)))
	}
	latest := compose("SELECT %s FROM %s%s ORDER BY %s LIMIT 1 BY %s%s",
		join(columns, ", "), rows.from, clause("WHERE", rows.where, " AND "), join(order, ", "), join(key, ", "), settingsClause(rows.pins))
	if len(alive) == 0 {
		return latest
	}
	outer := raw(q.rows + ".*")
	if len(carried) > 0 {
		outer = compose("%s EXCEPT (%s)", outer, join(carried, ", "))
	}
	return compose("SELECT %s FROM (%s) AS %s WHERE %s", outer, latest, raw(q.rows), join(alive, " AND "))
}

// argMax takes each column on its own, so that unused ones are not read. No
// two rows have the same rank, so all columns come from one row.
func (q *subquery) argMax(log *versionLog, rows rowSource) fragment {
	rank := q.rank(log)
	latest := func(name string) fragment {
		kind, value := q.r.table.Type(name), q.column(name)
		switch {
		case log.key.Has(keys.Column(name)):
			return value
		case kind.Nullable: // argMax skips NULL
			value = compose("if(argMax(isNull(%s), %s), NULL, argMax(assumeNotNull(%s), %s))", value, rank, value, rank)
		default:
			value = compose("argMax(%s, %s)", value, rank)
		}
		if kind.Nullable || kind.Any(func(t datatype.Type) bool { return t.LowCardinality }) {
			return compose("CAST(%s, %s)", value, raw(sqltext.QuoteString(kind.SQL)))
		}
		return value
	}
	var columns, alive []fragment
	for _, name := range rows.columns {
		columns = append(columns, compose("%s AS %s", latest(name), quoted(name)))
	}
	for _, test := range log.tombstones {
		alive = append(alive, raw(test.Alive(func(name string) string { return latest(name).String() })))
	}
	return compose("SELECT %s FROM %s%s GROUP BY %s%s%s", join(columns, ", "), rows.from,
		clause("WHERE", rows.where, " AND "), join(q.keyOf(log), ", "), clause("HAVING", alive, " AND "), settingsClause(rows.pins))
}

// rank orders a key's rows by version, with NULL lowest, and then by position.
// One integer compares several times faster than a tuple.
func (q *subquery) rank(log *versionLog) fragment {
	if log.version == "" {
		return q.position()
	}
	kind, version := q.r.table.Type(log.version), q.column(log.version)
	switch {
	case kind.Nullable:
		return compose("(isNotNull(%s), assumeNotNull(%s), %s)", version, version, q.position())
	case kind.Is(datatype.Unsigned) && kind.Bits() <= 64:
		return compose("bitShiftLeft(toUInt128(%s), 64) + (%s)", version, q.position())
	}
	return compose("(%s, %s)", version, q.position())
}
