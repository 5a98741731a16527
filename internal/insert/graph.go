package insert

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"chproxy-dedup/internal/insert/removals"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/upstream/catalog"
)

// Graph is all that an insert into one table reaches.
type Graph struct {
	// Stores are the MergeTree tables in which rows land, directly or through views and shards.
	Stores  []Store
	Hazards []Hazard

	tables []*catalog.Table // each one visited; the first is the one that the insert names
	// beneath is the table that stands behind a Distributed table or a view, if the insert names one.
	beneath            *catalog.Table
	distributed, views bool
	// sharded tells that the rows reach a Distributed table, whichever way.
	sharded bool
	// rejoins tells that they reach a table on two ways, or pass two Distributed tables.
	rejoins bool
	// computed are the columns that the named table fills in, as far as they are not steady.
	computed volatileColumns
}

// Reach returns every table that the rows pass, or nil if they are not all known.
func (p *Plan) Reach() (names []catalog.Name) {
	if p.graph == nil || p.graph.isPartlyHidden() {
		return nil
	}
	for _, table := range p.graph.tables {
		names = append(names, table.Name)
	}
	return names
}

// Stores returns the tables in which the rows land, or nil if they are unknown or may be on other servers.
func (p *Plan) Stores() (tables []*catalog.Table) {
	if p.graph == nil || p.graph.sharded {
		return nil
	}
	for _, store := range p.graph.Stores {
		tables = append(tables, store.Table)
	}
	return tables
}

// table returns nil for one that was not visited.
func (g *Graph) table(name catalog.Name) *catalog.Table {
	if i := slices.IndexFunc(g.tables, func(table *catalog.Table) bool { return table.Name == name }); i >= 0 {
		return g.tables[i]
	}
	return nil
}

// shardsMeetTokenTwice reports whether a shard may get two inserts with different rows under one token, even in the foreground.
func (g *Graph) shardsMeetTokenTwice() bool {
	return g.sharded && g.rejoins || slices.ContainsFunc(g.Hazards, func(h Hazard) bool { return h.Reason == SharedShards })
}

func (g *Graph) isPartlyHidden() bool {
	return slices.ContainsFunc(g.Hazards, func(h Hazard) bool { return h.Reason == Hidden })
}

// visibleHazards are those of an insert that the proxy gives no token.
func (g *Graph) visibleHazards() []Hazard {
	return slices.DeleteFunc(slices.Clone(g.Hazards), func(h Hazard) bool { return h.Reason == Hidden })
}

func (g *Graph) hasUnreplicatedStore() bool {
	return slices.ContainsFunc(g.Stores, func(store Store) bool { return !store.Table.Traits().Replicated })
}

// windowed returns the stores that have a deduplication window, and so can drop an insert.
func (g *Graph) windowed() (tables []removals.Table) {
	for _, store := range g.Stores {
		if store.Window.Blocks > 0 {
			tables = append(tables, removals.Table{Table: store.Table, MutationsKept: store.mutationsKept})
		}
	}
	return tables
}

// Store is a table that can remember tokens.
type Store struct {
	Table  *catalog.Table
	Window catalog.Window

	mutationsKept int64 // by an unreplicated table; 0 for all
}

// Survey follows an insert that leaves every default to the server.
func Survey(ctx context.Context, view *catalog.View, table *catalog.Table) (*Graph, error) {
	return survey(ctx, view, table, time.Time{}, suppliesNothing)
}

func suppliesNothing(string) bool { return false }

// survey uses only what the catalog has read after since.
func survey(ctx context.Context, view *catalog.View, table *catalog.Table, since time.Time, supplied func(string) bool) (*Graph, error) {
	w := walk{Graph: new(Graph), view: view, since: since, seen: map[string]bool{}}
	return w.Graph, w.visit(ctx, table, rows{supplied: supplied})
}

type walk struct {
	*Graph
	view  *catalog.View
	since time.Time
	seen  map[string]bool
}

// rows is what arrives at a table.
type rows struct {
	supplied func(column string) bool
	volatile volatileColumns
	fromView bool
	// replicasPerShard is 0 unless the rows were split over several shards.
	replicasPerShard int
}

// follow looks up a table to which another passes its rows.
func (w *walk) follow(ctx context.Context, name catalog.Name, from *catalog.Table, visit func(*catalog.Table) error) error {
	var table *catalog.Table
	if name.Database != "" {
		var err error
		if table, err = w.view.TableSince(ctx, name, w.since); err != nil {
			return err
		}
	}
	if table == nil || table.Definition == "" {
		w.add(Hazard{
			Reason: Hidden, Table: from.Name, Unsafe: true,
			Cause:  fmt.Sprintf("its rows go on to %s, whose definition the proxy cannot see", name),
			Remedy: "Give the policy a `catalog` account with SHOW TABLES and SHOW COLUMNS on it",
		})
		return nil
	}
	return visit(table)
}

func (w *walk) add(hazard Hazard) {
	if !slices.Contains(w.Hazards, hazard) {
		w.Hazards = append(w.Hazards, hazard)
	}
}

func (w *walk) visit(ctx context.Context, table *catalog.Table, in rows) error {
	computed := volatileColumns{}
	maps.Copy(computed, in.volatile)
	computed.addDefaults(table, in.supplied)
	in.volatile = computed
	// Views may form a ring, and several may lead to one table.
	key := fmt.Sprint(table.Name.SQL(), computed, in.fromView)
	w.rejoins = w.rejoins || w.table(table.Name) != nil
	if w.seen[key] {
		return nil
	}
	w.seen[key] = true
	if len(w.tables) == 0 {
		w.computed = computed
	} else if !in.fromView {
		w.beneath = table
	}
	w.tables = append(w.tables, table)

	if err := w.enter(ctx, table, in); err != nil {
		return err
	}
	for _, name := range table.Dependents {
		err := w.follow(ctx, name, table, func(view *catalog.Table) error { return w.visitView(ctx, view, in) })
		if err != nil {
			return err
		}
	}
	return nil
}

const engineRemedy = "Write to a MergeTree table instead"

// enter does what the table's engine does with the rows.
func (w *walk) enter(ctx context.Context, table *catalog.Table, in rows) error {
	switch e := engine.Of(table.Engine); {
	case e.Tokens == engine.HonoursTokens:
		return w.enterStore(ctx, table, in)
	case e.Sharded:
		return w.enterShards(ctx, table, in)
	case e.Tokens == engine.ForwardsTokens && e.Source == engine.Target:
		return w.enterTarget(ctx, table, in)
	case e.Tokens == engine.ForwardsTokens: // only to its views
	case e.Tokens == engine.IgnoresTokens:
		w.add(Hazard{Reason: Engine, Table: table.Name, Cause: "the " + table.Engine + " engine ignores tokens", Remedy: engineRemedy})
	default:
		w.add(Hazard{
			Reason: Engine, Table: table.Name, Unsafe: true,
			Cause: "the proxy cannot safely add a token to an insert that reaches the " + table.Engine + " engine", Remedy: engineRemedy,
		})
	}
	return nil
}

// enterTarget hands the table's columns on to the one behind it.
func (w *walk) enterTarget(ctx context.Context, table *catalog.Table, in rows) error {
	in.supplied = func(name string) bool {
		return slices.ContainsFunc(table.Columns, func(column catalog.Column) bool { return column.Name == name })
	}
	return w.follow(ctx, table.Target, table, func(target *catalog.Table) error { return w.visit(ctx, target, in) })
}

func (w *walk) visitView(ctx context.Context, view *catalog.Table, in rows) error {
	w.views, in.fromView = true, true
	in.volatile = maps.Clone(in.volatile)
	in.volatile.addAliases(view.Query)
	return w.visit(ctx, view, in)
}

func (w *walk) enterStore(ctx context.Context, table *catalog.Table, in rows) error {
	window, err := w.view.Window(ctx, table)
	if err != nil {
		return err
	}
	store := Store{Table: table, Window: window}
	if window.Blocks > 0 && !table.Traits().Replicated {
		kept, err := w.view.MutationsKept(ctx, table)
		if err != nil {
			return err
		}
		store.mutationsKept = int64(kept)
	}
	if !slices.Contains(w.Stores, store) {
		w.Stores = append(w.Stores, store)
	}
	if window.Blocks == 0 {
		w.add(missingWindow(table.Name, window, in.fromView))
	}
	if moves := in.volatile.in(table.PartitionKey); moves != function.Deterministic {
		// After a partial commit, rows that move into a stored partition would be dropped.
		w.add(Hazard{
			Reason: InsertTimePartition, Table: table.Name, Unsafe: moves == function.Random,
			Cause:  "its partition key " + table.PartitionKey + " is computed on insert, so a retry can land in another partition",
			Remedy: "Send the key's columns with the data",
		})
	}
	if table.Traits().Replicated && in.replicasPerShard > 0 {
		return w.checkReplicas(ctx, table, in.replicasPerShard)
	}
	return nil
}

func missingWindow(table catalog.Name, window catalog.Window, fromView bool) Hazard {
	hazard := Hazard{
		Reason: NoWindow, Table: table, Cause: "its deduplication window is 0",
		Remedy: fmt.Sprintf("ALTER TABLE %s MODIFY SETTING %s = 1000", table.SQL(), window.Setting),
	}
	if fromView {
		hazard.Reason = ViewWithoutWindow
	}
	if window.Assumed {
		hazard.Cause = "it sets no deduplication window, and the proxy may not read the server's default"
	}
	return hazard
}
