package catalog

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/pool"
)

// Contents is what decides the rows of a table on one server.
type Contents struct {
	Definition string
	// Parts are the active ones in order of name, with the patches of lightweight updates.
	Parts []Part
	// Digest stands for Parts.
	Digest [sha256.Size]byte
	// Settled is false if a mutation is pending, which a read can apply while the parts stay
	// as they are. It is also false if the parts could not be listed.
	Settled bool
}

// Part is a data part. A name alone can recur with other rows, as after TRUNCATE and a restart.
type Part struct{ Name, Hash string }

// IsPatch reports whether the part holds the changes of a lightweight UPDATE.
func (p Part) IsPatch() bool { return strings.HasPrefix(p.Name, "patch-") }

// The tables that [View.Contents] and [View.StoredInAll] need a grant on.
var (
	SystemParts        = Name{Database: "system", Table: "parts"}
	SystemPartsColumns = Name{Database: "system", Table: "parts_columns"}
)

// wanted are the tables for which a caller's statements await the next lookup of contents.
type wanted struct {
	mu    sync.Mutex
	names map[*pool.Upstream]map[Name]bool
}

func (w *wanted) add(upstream *pool.Upstream, names []Name) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.names == nil {
		w.names = map[*pool.Upstream]map[Name]bool{}
	}
	if w.names[upstream] == nil {
		w.names[upstream] = map[Name]bool{}
	}
	for _, name := range names {
		w.names[upstream][name] = true
	}
}

func (w *wanted) take(upstream *pool.Upstream) []Name {
	w.mu.Lock()
	defer w.mu.Unlock()
	names := slices.Collect(maps.Keys(w.names[upstream]))
	delete(w.names, upstream)
	return names
}

// Contents come from a lookup that began after since, which serves all of one caller's statements
// that wait for it, whatever their tables. A table that the login cannot see has nil. The result must not be modified.
func (v *View) Contents(ctx context.Context, upstream *pool.Upstream, names []Name, since time.Time) (map[Name]*Contents, error) {
	key := v.key(fmt.Sprintf("contents %p", upstream))
	for {
		v.wanted.add(upstream, names)
		found, err := v.catalog.contents.Get(ctx, key, since, func(ctx context.Context) (map[Name]*Contents, error) {
			return v.readContents(ctx, upstream, v.wanted.take(upstream))
		})
		lacks := func(name Name) bool { _, asked := found[name]; return !asked }
		if err != nil || !slices.ContainsFunc(names, lacks) {
			return found, err
		}
	}
}

// readContents asks for the pending mutations first. One that is done by then shows in the parts.
func (v *View) readContents(ctx context.Context, upstream *pool.Upstream, names []Name) (map[Name]*Contents, error) {
	found := make(map[Name]*Contents, len(names))
	if len(names) == 0 {
		return found, nil
	}
	databases, tables := nameFilters(names)
	tableRows, err := v.Ask(ctx, Query{Upstream: upstream, SQL: `SELECT database, name, create_table_query, assumeNotNull(active_parts),
 active_on_fly_data_mutations, active_on_fly_alter_mutations, active_on_fly_metadata_mutations
 FROM system.tables WHERE database ` + databases + ` AND name ` + tables})
	if err != nil {
		return nil, err
	}
	mutating := v.mutating(ctx, upstream, tableRows)
	// A table's parts come in one row, so that a profile's limit leaves all of them or none.
	partRows, err := v.Ask(ctx, Query{Upstream: upstream, SQL: `SELECT database, table, arrayStringConcat(groupArray(concat(name, ' ', hash_of_all_files)), ' ')
 FROM system.parts WHERE database ` + databases + ` AND table ` + tables + ` AND active GROUP BY database, table`})
	if err != nil {
		return nil, err
	}
	parts := map[Name][]Part{}
	for _, row := range partRows {
		name := Name{Database: row[0], Table: row[1]}
		for pair := range slices.Chunk(strings.Split(row[2], " "), 2) {
			parts[name] = append(parts[name], Part{Name: pair[0], Hash: pair[1]})
		}
	}
	for _, name := range names {
		found[name] = nil
	}
	for _, row := range tableRows {
		name := Name{Database: row[0], Table: row[1]}
		contents := newContents(row[2], parts[name])
		// The count shows a list that the login's profile or row policies have hidden.
		contents.Settled = (row[3] == "0" || len(contents.Parts) > 0) && !mutating[name]
		found[name] = contents
	}
	return found, nil
}

// mutating returns the tables that may have a pending mutation. The server's counters
// fall only at its next cleanup, minutes after one is done, so system.mutations has the last word.
func (v *View) mutating(ctx context.Context, upstream *pool.Upstream, tableRows [][]string) map[Name]bool {
	counted := map[Name]bool{}
	for _, row := range tableRows {
		if !slices.Equal(row[4:], []string{"0", "0", "0"}) {
			counted[Name{Database: row[0], Table: row[1]}] = true
		}
	}
	if len(counted) == 0 || !v.MayRead(ctx, Name{Database: "system", Table: "mutations"}) {
		return counted
	}
	databases, tables := nameFilters(slices.Collect(maps.Keys(counted)))
	// After a failure, all still count.
	done, _ := v.Ask(ctx, Query{Upstream: upstream, SQL: `SELECT database, table FROM system.mutations
 WHERE database ` + databases + ` AND table ` + tables + ` GROUP BY database, table HAVING min(is_done)`})
	for _, row := range done {
		delete(counted, Name{Database: row[0], Table: row[1]})
	}
	return counted
}

func newContents(definition string, parts []Part) *Contents {
	slices.SortFunc(parts, func(a, b Part) int { return strings.Compare(a.Name, b.Name) })
	digest := sha256.New()
	for _, part := range parts {
		fmt.Fprintln(digest, part.Name, part.Hash)
	}
	return &Contents{Definition: definition, Parts: parts, Digest: [sha256.Size]byte(digest.Sum(nil))}
}

// StoredInAll reports whether each of the parts has a column. In a part from before
// ADD COLUMN c DateTime DEFAULT now(), the server works the default out at every read.
func (v *View) StoredInAll(ctx context.Context, upstream *pool.Upstream, table Name, contents *Contents, column string) (bool, error) {
	subject := fmt.Sprintf("stored %p %q %q %x", upstream, table, column, contents.Digest)
	stored, err := Remember(ctx, v, subject, time.Time{}, func(ctx context.Context) (*bool, error) {
		rows, err := v.Ask(ctx, Query{Upstream: upstream, SQL: fmt.Sprintf(
			"SELECT name FROM system.parts_columns WHERE database = %s AND table = %s AND column = %s AND active",
			sqltext.QuoteString(table.Database), sqltext.QuoteString(table.Table), sqltext.QuoteString(column))})
		having := map[string]bool{}
		for _, row := range rows {
			having[row[0]] = true
		}
		return new(!slices.ContainsFunc(contents.Parts, func(part Part) bool { return !having[part.Name] && !part.IsPatch() })), err
	})
	return err == nil && *stored, err
}
