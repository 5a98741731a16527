package reads

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// The plan of a query shows the row policies of all that it reads through FROM, at any depth. So
// one that shows none answers for the views beneath it, which spares an EXPLAIN at each level.

// noteUnfiltered takes a query whose plan shows no row policy.
func (e *environment) noteUnfiltered(query *syntax.Statement, database string) {
	names, plain := tablesIn(query, database)
	if !plain {
		return
	}
	for _, name := range names {
		table := e.basis.visible[name]
		if table == nil || e.unfiltered[name] {
			continue
		}
		e.unfiltered[name] = true
		// Beneath a definer, the plan shows the definer's policies and not the caller's.
		if table.Engine == "View" && !table.Declared().Definer {
			e.noteUnfiltered(syntax.Parse(sqltext.Scan(table.Query)), name.Database)
		}
	}
}

// isUnfiltered reports that the plan of a query would show no row policy.
func (e *environment) isUnfiltered(query *syntax.Statement) bool {
	names, plain := tablesIn(query, e.database)
	return plain && !slices.ContainsFunc(names, func(name catalog.Name) bool { return !e.unfiltered[name] })
}

// tablesIn is plain only for a query that reads nothing but named tables, and all through
// FROM. A plan leaves out an unused WITH, and the subqueries of expressions.
func tablesIn(query *syntax.Statement, database string) (names []catalog.Name, plain bool) {
	for _, s := range query.Selects {
		if s.CTEs != nil || s.With != nil || s.Parent != nil && (s.Query == nil || s.Query.Source == nil) {
			return nil, false
		}
	}
	for _, source := range query.Sources {
		switch {
		case source.Kind == syntax.Subquery, source.Kind == syntax.Function && source.Name.Text == "view":
		case source.Kind == syntax.Table && !source.In:
			names = append(names, nameOf(source, database))
		default:
			return nil, false
		}
	}
	return names, !query.Doubtful
}

func nameOf(source *syntax.Source, database string) catalog.Name {
	return catalog.Name{Database: cmp.Or(source.Database.Text, database), Table: source.Name.Text}
}
