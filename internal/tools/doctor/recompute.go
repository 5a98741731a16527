package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// addRollup has a rollup that counts stale rows recomputed, if that is sure to lose nothing.
func (d *drafter) addRollup(ctx context.Context, table *catalog.Table) {
	faults := d.judge.Faults(table)
	if len(faults) == 0 {
		return
	}
	name := d.public(table).Name
	made := decision{
		Table: name.String(), Rule: ruleFor(name, "rollup: recompute"),
		Reason: "The view " + faults[0].View.Name.String() + " " + faults[0].Explain(d.public(faults[0].Source).Name.String()),
	}
	if doubt := d.doubtAbout(ctx, table); doubt != "" {
		made.Open = true
		made.Reason += ", and " + doubt + ". Use `rollup: recompute` if the source's current rows are all that should count, " +
			"or `freshness: eventual` to accept the stored numbers"
	}
	made.Reason += "."
	d.Rollups = append(d.Rollups, made)
}

// doubtAbout says why a rollup may hold more than its view's query gives on the source, and is "" if nothing shows that.
func (d *drafter) doubtAbout(ctx context.Context, table *catalog.Table) string {
	views := d.judge.Views(table)
	view, source := views[0], d.judge.OnlySource(views[0])
	switch obstacle := d.judge.Obstacle(table); {
	case obstacle != "":
		return obstacle
	case len(views) > 1:
		return "several views fill it"
	case source == nil:
		return "its view reads several tables"
	case !d.judge.IsDeterministic(view):
		return "its view's query depends on when it runs"
	case d.judge.Store(source).HasTTL() || table.HasTTL():
		return "a TTL removes rows from it or from its source"
	case view.TargetName() != table.Name || !source.Traits().MergeTree:
		return "its rows may come from other servers"
	case view.Declared().Refreshed: // each refresh replaces all rows
		return ""
	}
	for _, sign := range signsOfHistory(table, view, source) {
		switch found, err := d.finds(ctx, sign.query); {
		case found:
			return sign.meaning
		case sign.optional && (catalog.Forbidden(err) || ch.IsErr(err, proto.ErrUnknownTable)):
		case err != nil:
			return "the search for history that its source lacks did not finish"
		}
	}
	return ""
}

// historySign is a query that returns a row if a rollup holds history that its source lacks.
type historySign struct {
	meaning, query string
	// optional is set for one that reads a system table, which the login may not have.
	optional bool
}

func signsOfHistory(table, view, source *catalog.Table) []historySign {
	logged := func(table *catalog.Table) string {
		return "arrayExists(name -> replaceAll(name, '`', '') = " + sqltext.QuoteString(table.Name.String()) + ", tables)"
	}
	log := func(condition string) string {
		return "SELECT 1 FROM system.query_log WHERE event_date >= today() - 30 AND type = 'QueryFinish' AND event_time >= " +
			"(SELECT metadata_modification_time FROM system.tables WHERE " + isNamed("name", view) + ") AND " + condition
	}
	blocks := func(aggregate string, table *catalog.Table) string {
		return "(SELECT " + aggregate + " FROM system.parts WHERE active AND rows > 0 AND " + isNamed("table", table) + ")"
	}
	signs := []historySign{
		{"it has groups that no stored row of its source gives", foreignGroups(table, view), false},
		{"rows were inserted into it directly", log(fmt.Sprintf("query_kind = 'Insert' AND (%s OR %s) AND empty(views)", logged(table), logged(view))), true},
		{"rows were removed from its source", log(logged(source) + ` AND query_kind IN ('Alter', 'Drop', 'Delete')` +
			` AND match(query, '(?i)\\b(TRUNCATE|DELETE|(DROP|DETACH|MOVE|REPLACE)\\s+PART)')`), true},
	}
	// An unreplicated table numbers its inserted blocks from 1, and a view makes one block of each for a partition.
	if !source.Traits().Replicated && !table.Traits().Replicated {
		signs = append(signs, historySign{"its source's first rows are gone", "SELECT 1 WHERE " + blocks("min(min_block_number)", source) + " > 1", true})
		if table.PartitionKey == "" {
			more := blocks("max(max_block_number)", table) + " > " + blocks("max(max_block_number)", source)
			signs = append(signs, historySign{"it has had more inserts than its source", "SELECT 1 WHERE " + more, true})
		}
	}
	return signs
}

func isNamed(column string, table *catalog.Table) string {
	return fmt.Sprintf("database = %s AND %s = %s", sqltext.QuoteString(table.Name.Database), column, sqltext.QuoteString(table.Name.Table))
}

// foreignGroups lists the values of a rollup's key columns that its view's query does not give on the source's stored rows.
func foreignGroups(table, view *catalog.Table) string {
	columns := []string{"1"}
	for _, name := range slices.Concat(table.Key().Columns(), table.Row(table.PartitionKey).Columns) {
		if view.Has(name) {
			columns = append(columns, "CAST("+sqltext.QuoteName(name)+", "+sqltext.QuoteString(table.TypeOf(name))+")")
		}
	}
	groups := "SELECT DISTINCT tuple(" + strings.Join(columns, ", ") + ") FROM "
	return groups + table.Name.SQL() + " EXCEPT " + groups + "(" + view.Query + ")"
}
