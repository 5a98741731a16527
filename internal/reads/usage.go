package reads

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// usage follows the SQL that a read runs: its own, and that of views, computed columns and row policies.
// It judges that to be deterministic, and errs towards too many columns, since it takes a name for a column of every table.
type usage struct {
	plan   *Plan
	tables map[catalog.Name]*catalog.Table
	names  map[string]bool
	// star is set by *, COLUMNS and the like, and starHasAliases by the setting that gives those the ALIAS columns.
	star, starHasAliases bool
}

const includeAliases = "asterisk_include_alias_columns"

func (p *Plan) newUsage() *usage {
	u := &usage{plan: p, tables: map[catalog.Name]*catalog.Table{}, names: map[string]bool{}}
	maps.Copy(u.tables, p.basis.visible)
	maps.Copy(u.tables, p.basis.hidden)
	maps.DeleteFunc(u.tables, func(_ catalog.Name, table *catalog.Table) bool { return table == nil })
	u.starHasAliases = !isNeutral(p.setting(includeAliases))
	return u
}

// addExpression takes one that is evaluated on the rows of a table.
func (u *usage) addExpression(sql string, table *catalog.Table, subject string) error {
	return u.addStatement(syntax.ParseExpression(sqltext.Scan(sql)), table.Name.Database, table, subject)
}

// addStatement returns an *Unkeepable, whose cause begins with subject, unless the statement is deterministic and reads only known tables.
func (u *usage) addStatement(st *syntax.Statement, database string, row *catalog.Table, subject string) error {
	var binder *bind.Binder
	tableOf := func(source *syntax.Source) *catalog.Table {
		if source.Kind == syntax.Subquery {
			return nil
		}
		return u.tables[catalog.Name{Database: cmp.Or(binder.NameOf(source.Database), database), Table: binder.NameOf(source.Name)}]
	}
	binder = bind.New(st, bind.Env{
		Table: func(source *syntax.Source) *bind.Table { return boundTable(tableOf(source)) },
		Row:   boundTable(row),
		Param: func(name string) (string, bool) { return u.plan.basis.params[name].value, u.plan.basis.params[name].ok },
	})
	roots := slices.Clone(st.Exprs)
	settings := slices.Clone(st.Shared)
	for _, s := range st.Selects {
		roots, settings = append(roots, s.Roots()...), append(settings, s.Settings...)
		u.star = u.star || len(s.Items) == 0
	}
	if cause := binder.Nondeterministic(fixedByKey...); cause != nil || st.Doubtful {
		return unkeepable(Volatile, "%s has %s, which can change while the tables stay as they are", subject, describeNode(cause))
	}
	for _, source := range st.Sources {
		u.star = u.star || source.Join.Natural || source.In && tableOf(source) != nil
		// The plan is volatile if a name after IN is a table that the rewrite did not find.
		named := source.Kind == syntax.Table && (source.In || source.Database.Absent() && st.Declares(source.Name.Text))
		if tableOf(source) == nil && source.Query == nil && !named {
			return unkeepable(Volatile, "%s reads something other than a MergeTree table", subject)
		}
		if row != nil && !source.In {
			return unkeepable(Volatile, "%s has a subquery", subject)
		}
	}
	for e := range syntax.Walk(roots...) {
		u.star = u.star || e.Kind == syntax.Asterisk && (e.Parent == nil || function.Of(e.Parent.Name).Name != "count")
		if e.Kind != syntax.Identifier {
			continue
		}
		if row != nil && e.Source != nil && binder.Resolve(e).Kind != bind.SourceColumn {
			return unkeepable(Volatile, "%s reads another table", subject)
		}
		for _, part := range binder.PathOf(e) {
			u.names[firstPart(part)] = true
		}
	}
	return u.addSettings(settings)
}

// fixedByKey are the functions that give one value for all reads that can share an answer.
var fixedByKey = []string{"currentUser", "currentDatabase", "timezone", "timeZone"}

func (u *usage) addSettings(settings []sqltext.Setting) error {
	for _, setting := range settings {
		changed := setting.Param || !isNeutral(setting.Value)
		if changed && (setting.Name == "profile" || slices.Contains(unfollowedSettings, setting.Name)) {
			return unfollowed(setting.Name)
		}
		u.starHasAliases = u.starHasAliases || changed && setting.Name == includeAliases
	}
	return nil
}

// firstPart makes one name of a Nested column and its members.
func firstPart(name string) string {
	name, _, _ = strings.Cut(name, ".")
	return name
}

func describeNode(e *syntax.Expr) string {
	switch {
	case e == nil || e.Kind == syntax.Opaque:
		return "syntax that the proxy does not know"
	case e.Kind == syntax.Call:
		return "a call of " + e.Name
	}
	return "a call of " + e.Path[0].Text
}

func boundTable(table *catalog.Table) *bind.Table {
	if table == nil {
		return nil
	}
	bound := &bind.Table{Database: table.Name.Database, Name: table.Name.Table, Partial: len(table.AllColumns()) == 0}
	for _, column := range table.AllColumns() {
		bound.Columns = append(bound.Columns, bind.TableColumn{Name: column.Name, OutsideStar: column.Kind != "" && column.Kind != "DEFAULT"})
	}
	return bound
}

// driftingDefaults follows the computed columns that are used. It returns those that are deterministic only where they are stored.
func (u *usage) driftingDefaults(table *catalog.Table) (defaults []tableColumn, _ error) {
	pending := slices.DeleteFunc(slices.Clone(table.AllColumns()), func(c catalog.Column) bool { return c.DefaultExpression == "" })
	for {
		next := slices.IndexFunc(pending, func(c catalog.Column) bool {
			return u.names[firstPart(c.Name)] || u.star && c.Kind != "EPHEMERAL" && (c.Kind != "ALIAS" || u.starHasAliases)
		})
		if next < 0 {
			return defaults, nil
		}
		column := pending[next]
		pending = slices.Delete(pending, next, next+1)
		switch err := u.addExpression(column.DefaultExpression, table, "a computed column of "+u.plan.shown(table)); {
		case err == nil:
		case column.Kind == "ALIAS" || !table.Traits().MergeTree:
			return nil, err
		default:
			defaults = append(defaults, tableColumn{table, column.Name})
		}
	}
}
