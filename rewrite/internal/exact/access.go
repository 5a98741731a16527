package exact

import (
	"errors"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
)

// access is what the server lets the caller do with a table.
type access struct {
	filters []RowFilter
	// positions says that a row's place in its part can be read.
	positions bool
}

// filtersOnly reports whether every row policy treats all rows of a key alike.
func (a access) filtersOnly(key keys.Key) bool {
	return !slices.ContainsFunc(a.filters, func(f RowFilter) bool { return !key.HasColumns(f.Columns) })
}

// askAccess asks about the table that the statement names, and the one beneath it.
func (c *choice) askAccess() (access, error) {
	found := access{positions: c.mayHavePositions()}
	names := []Name{c.r.table.Name}
	if c.l.table != c.r.table && !c.l.table.Hidden {
		names = append(names, c.l.table.Name)
	}
	for _, name := range names {
		if name == (Name{}) {
			continue
		}
		var described Description
		var err error
		if found.positions {
			described, err = c.describe("SELECT " + strings.Join(positionColumns, ", ") + " FROM " + name.SQL())
			found.positions = err == nil
		}
		if !found.positions {
			described, err = c.describe("SELECT 1 FROM " + name.SQL())
		}
		if err != nil && (name == c.r.table.Name || !c.l.route.distributed) {
			return access{}, err
		}
		found.filters = append(found.filters, described.RowFilters...)
	}
	return found, nil
}

// ErrUnanswered is what an error of [Request.Describe] wraps when the server could not be asked, or was too
// busy to say. It ends the rewrite. Any other error means that the server rejects the query from this caller.
var ErrUnanswered = errors.New("the server did not answer")

func (w *rewriter) describe(query string) (Description, error) {
	if w.err != nil {
		return Description{}, w.err
	}
	described, err := w.Describe(query)
	if errors.Is(err, ErrUnanswered) {
		w.fail(err)
	}
	return described, err
}

// mayHavePositions is false for merge() over any other engine, since it has only its first table's virtual columns.
func (c *choice) mayHavePositions() bool {
	lacksThem := func(l *leaf) bool { return !l.table.Traits().MergeTree || l.route.buffered }
	return !lacksThem(c.l) && !slices.ContainsFunc(positionColumns, c.r.table.Has) &&
		(c.r.table.Name != Name{} || !slices.ContainsFunc(c.r.leaves, lacksThem))
}
