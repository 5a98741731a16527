package reads

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// maxKeptSQLBytes bounds the statements that are parsed to find their dependencies.
const maxKeptSQLBytes = 256 << 10

// Dependencies are all that decides the answer to a read, besides its text, its settings and its caller's rights.
type Dependencies struct {
	// Tables are the MergeTree tables and the views above them, in order of name.
	// They include hidden ones, and so must not be shown to the caller.
	Tables []*catalog.Table

	plan *Plan
	// defaults are the columns that the read may use, and whose default is not deterministic. Each part must store them.
	defaults []tableColumn
}

type tableColumn struct {
	table  *catalog.Table
	column string
}

// Dependencies does no I/O. It returns an *Unkeepable if the answer can change while the tables stay as they are.
func (p *Plan) Dependencies() (*Dependencies, error) {
	if len(p.SQL) > maxKeptSQLBytes {
		return nil, unkeepable(Unchecked, "the statement is longer than %d bytes", maxKeptSQLBytes)
	}
	if !p.basis.server.AtLeast(25, 8) {
		return nil, unkeepable(Unchecked, "the check of pending mutations needs ClickHouse 25.8")
	}
	if name := p.unfollowedSetting(); name != "" {
		return nil, unfollowed(name)
	}
	d := &Dependencies{plan: p}
	uses := p.newUsage()
	for _, name := range slices.SortedFunc(maps.Keys(uses.tables), catalog.Name.Compare) {
		d.Tables = append(d.Tables, uses.tables[name])
		if err := uses.addTable(uses.tables[name]); err != nil {
			return nil, err
		}
	}
	if err := uses.addStatement(syntax.Parse(sqltext.Scan(p.SQL)), p.database, nil, "it"); err != nil {
		return nil, err
	}
	if p.volatile || len(p.basis.listings) > 0 {
		return nil, unkeepable(Volatile, "it reads more than MergeTree tables, or may be cut short by an overflow mode")
	}
	for _, table := range d.Tables {
		defaults, err := uses.driftingDefaults(table)
		if err != nil {
			return nil, err
		}
		d.defaults = append(d.defaults, defaults...)
	}
	return d, nil
}

// Replicated reports whether other servers have copies of a table.
func (d *Dependencies) Replicated() bool {
	return slices.ContainsFunc(d.Tables, func(table *catalog.Table) bool { return table.Traits().Replicated })
}

// addTable accepts what a check covers: parts on this server, and definitions that lead to them.
func (u *usage) addTable(table *catalog.Table) error {
	shown := u.plan.shown(table)
	switch traits := table.Traits(); {
	case table.Definition == "":
		return unkeepable(NoGrant, "the check needs the definition of %s: grant SHOW COLUMNS on it", shown)
	case traits.Shared:
		return unkeepable(Unchecked, "%s has a Shared engine, whose check and read may reach different replicas", shown)
	case traits.Combines == engine.Graphite:
		return unkeepable(Volatile, "%s rolls its rows up by the clock", shown)
	case traits.MergeTree, table.Engine == "MaterializedView" && u.tables[table.Target] != nil:
		return nil
	case table.IsView() && table.Query != "":
		return u.addStatement(syntax.Parse(sqltext.Scan(table.Query)), table.Name.Database, nil, shown)
	}
	return unkeepable(Volatile, "%s is not a MergeTree table", shown)
}

// shown names a table as far as the caller may know it.
func (p *Plan) shown(table *catalog.Table) string {
	if p.basis.visible[table.Name] == nil {
		return "a table beneath it"
	}
	return table.Name.String()
}

// unfollowedSettings bring in SQL, other servers or a transaction, unless they have one of neutralValues.
var (
	unfollowedSettings = append([]string{
		"additional_table_filters", "additional_result_filter", "parallel_replicas_custom_key", "implicit_table_at_top_level", "dialect",
		"allow_experimental_parallel_reading_from_replicas", "enable_parallel_replicas", "select_sequential_consistency",
		"implicit_transaction",
	}, sqltext.Constructing...)
	neutralValues = []string{"", "0", "false", "{}", "clickhouse"}
)

func isNeutral(value string) bool { return slices.Contains(neutralValues, strings.ToLower(value)) }

func unfollowed(setting string) error {
	return unkeepable(Volatile, "the check does not cover what the setting %s brings in", setting)
}

func (p *Plan) unfollowedSetting() string {
	for _, name := range unfollowedSettings {
		if !isNeutral(p.setting(name)) {
			return name
		}
	}
	return ""
}

// setting returns the value that the statement runs with, its SETTINGS clauses aside.
func (p *Plan) setting(name string) string {
	for _, forced := range p.Settings {
		if forced.Name == name {
			return forced.Value
		}
	}
	return cmp.Or(p.settings[name], p.basis.server.Settings[name].Value)
}
