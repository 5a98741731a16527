package compare

import (
	"context"
	"fmt"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// viewsOf returns the queries of the views that a statement leads to. It skips a read that leaves
// the server through one of them or through a table, since reading a queue takes its messages.
func (c *Comparer) viewsOf(ctx context.Context, text *sqltext.Text, database string, seen map[catalog.Name]bool) ([]*sqltext.Text, error) {
	var views []*sqltext.Text
	query := syntax.Parse(text)
	for _, source := range query.Sources {
		if source.Kind == syntax.Subquery || source.NameToken == syntax.None {
			continue
		}
		name := catalog.Name{Database: database, Table: query.Value(source.NameToken)}
		if source.DatabaseToken != syntax.None {
			name.Database = query.Value(source.DatabaseToken)
		}
		if seen[name] {
			continue
		}
		seen[name] = true
		table, err := c.view.Table(ctx, name.Database, name.Table)
		if err != nil {
			return nil, err
		}
		if table != nil && leavesServer(engine.Of(table.Engine).Source) {
			return nil, skip(fmt.Sprintf("%s is a %s table, which may leave the server", name, table.Engine))
		}
		if table == nil || table.Engine != "View" {
			continue
		}
		view := sqltext.Scan(table.Query)
		if err := checkRunnable(view, nil); err != nil {
			return nil, err
		}
		inner, err := c.viewsOf(ctx, view, table.Name.Database, seen)
		if err != nil {
			return nil, err
		}
		views = append(append(views, view), inner...)
	}
	return views, nil
}
