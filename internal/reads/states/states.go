// Package states answers a repeated aggregate of one table from aggregate states that are kept for ranges of its sorting key.
//
// All stored rows of a key lie in one range, so a range's states change only if its stored rows do. A checksum for each
// part and range tells which ones have, and only those are deduplicated again. The server computes and merges every
// state. Here they are opaque bytes.
package states

import (
	"context"
	"errors"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// States do not pay if more than maxDirtyShare of the ranges change between two reads, maxCostlyUpdates times in a row.
	maxDirtyShare    = 0.4
	maxCostlyUpdates = 2
	// pause is how many reads run in full after that, or after any other failure.
	pause    = 256
	maxParts = 3000
)

// Unfit is the error that says why a read gets no states.
type Unfit string

func (u Unfit) Error() string { return string(u) }

var errNoRow = errors.New("the server did not answer with one row")

// Read is a deterministic read of one MergeTree table, with the means to query its server as its caller.
type Read struct {
	SQL   string
	Table *schema.Table
	// RowKey and Version are those of the table's current rows. No row policy may go by another column than RowKey's.
	RowKey  keys.Key
	Version string
	// RowsRead is what its last full run took.
	RowsRead uint64
	// Changed reports whether a setting may differ from its default.
	Changed func(setting string) bool
	// Ask runs a query with the read's settings and parameters, and Exact writes one so that it reads current rows.
	Ask   func(context.Context, catalog.Query) ([][]string, error)
	Exact func(_ context.Context, sql string) (string, []statement.Setting, error)

	forced bool
}

func (read Read) askRow(ctx context.Context, query catalog.Query) ([]string, error) {
	rows, err := read.Ask(ctx, query)
	if err == nil && len(rows) != 1 {
		err = errNoRow
	}
	if err != nil {
		return nil, err
	}
	return rows[0], nil
}

func (read Read) describe(ctx context.Context, sql string) (names []string, types []datatype.Type, _ error) {
	rows, err := read.Ask(ctx, catalog.Query{SQL: "DESCRIBE (" + sql + "\n)"})
	for _, row := range rows {
		names, types = append(names, row[0]), append(types, datatype.Parse(row[1]))
	}
	if err == nil && len(rows) == 0 {
		err = errNoRow
	}
	return names, types, err
}

// Kept is what is known of one read, on one server and under one set of definitions and rights. It is immutable.
// The zero value is a read that has not been seen.
type Kept struct {
	// seen are the parts at the last read, until there is a recipe.
	seen     []catalog.Part
	recipe   *recipe
	snapshot *snapshot
	patches  string
	// costly counts the last updates that did not pay, and paused the reads that are still to run in full.
	costly, paused int
}

// Update returns what to keep next. If that has an [Kept.Answer], it is for parts that the server had after
// the check that showed contents, provided that [Kept.Fits] a later check too. The error says why it has none.
// With forced, states are kept from the first read, whatever they cost. describe is called only if there is work to do.
func (k Kept) Update(ctx context.Context, contents *catalog.Contents, forced bool, describe func() (Read, error)) (Kept, error) {
	switch {
	case k.paused > 0:
		return Kept{paused: k.paused - 1}, nil
	case len(contents.Parts) > maxParts:
		return Paused(), Unfit("its table has too many parts")
	case k.recipe == nil && (k.seen == nil || slices.Equal(k.seen, contents.Parts)) && !forced:
		return Kept{seen: contents.Parts}, nil
	}
	read, err := describe()
	if err != nil {
		return Paused(), err
	}
	read.forced = forced
	next, last := Kept{recipe: k.recipe, patches: patchesOf(contents)}, k.snapshot
	if next.recipe == nil {
		if next.recipe, err = prepare(ctx, read, insertedSince(k.seen, contents.Parts)); err != nil {
			return Paused(), err
		}
	}
	if last == nil || k.patches != next.patches {
		last = new(snapshot)
	}
	switch next.snapshot, err = next.recipe.update(ctx, read, last, contents.Parts); {
	case errors.Is(err, errOvertaken):
		return k, err
	case err != nil:
		return Paused(), err
	case k.snapshot != nil && float64(next.snapshot.dirty) > maxDirtyShare*float64(next.snapshot.ranges()) && !read.forced:
		if next.costly = k.costly + 1; next.costly == maxCostlyUpdates {
			next.paused = pause
		}
	}
	return next, nil
}

// Paused is what to keep of a read whose states have failed, or take too much room.
func Paused() Kept { return Kept{paused: pause} }

// Answer returns SQL that gives the read's answer without reading the table, or "".
func (k Kept) Answer() string {
	if k.snapshot == nil {
		return ""
	}
	return k.recipe.answerFrom(k.snapshot.totals)
}

// HasStates reports whether the next update can build on earlier ones.
func (k Kept) HasStates() bool { return k.snapshot != nil && k.paused == 0 }

// Fits reports whether no lightweight update has come or gone, which an update does not see.
func (k Kept) Fits(contents *catalog.Contents) bool { return k.patches == patchesOf(contents) }

// Bytes is about what it takes in memory.
func (k Kept) Bytes() int64 {
	const perPart = 128
	size := int64(len(k.seen)*perPart + len(k.patches))
	if k.snapshot != nil {
		size += k.snapshot.bytes() + int64(len(k.recipe.recompute)+len(k.recipe.answer)+len(k.recipe.rowHash))
	}
	return size
}
