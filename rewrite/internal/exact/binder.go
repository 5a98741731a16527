package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// newBinder tells a binder what the request knows. Nothing is looked up until the binder is asked.
func (d *document) newBinder(parsed *syntax.Statement) *bind.Binder {
	return bind.New(parsed, bind.Env{
		Table:         d.describeSource,
		Param:         func(name string) (string, bool) { value := d.parameter(name); return value, value != "" },
		IsSQLFunction: func(name string) bool { return d.sqlFunction(name) != "" },
		Changed: func(name string) bool {
			return !d.Setting(name).Unknown && d.MayLack(Override{Name: name, Value: cmp.Or(settings.Default(name), "0")})
		},
	})
}

// catalogTable returns the table or the view that a source names. It is nil for a subquery, a CTE, a table
// function, a table of the server itself or of another one, and a table that the reader cannot see.
func (d *document) catalogTable(source *syntax.Source) *Table {
	name := d.sourceName(source)
	switch {
	case source.Kind == syntax.Subquery, source.Select != nil && source.Select.Remote, isServerDatabase(name.Database):
		return nil
	case source.Kind == syntax.Function:
		if !d.callsView(source) {
			return nil
		}
		name = d.viewName(source)
	case source.Database.Absent():
		if cte, certain := d.resolve().isCTE(source, name.Table); cte || !certain || slices.Contains(d.Temporary, name.Table) {
			return nil
		}
	}
	if table := d.lookup(name); table != nil && (!table.Hidden || d.privileged) {
		return table
	}
	return nil
}

func (d *document) describeSource(source *syntax.Source) *bind.Table {
	table := d.catalogTable(source)
	if table == nil {
		return nil
	}
	described := &bind.Table{Database: table.Name.Database, Name: table.Name.Table, Partial: table.Partial()}
	for _, column := range table.Columns {
		described.Columns = append(described.Columns, bind.TableColumn{Name: column.Name, OutsideStar: !d.inStar(source, column)})
	}
	if table.IsView() {
		described.View = d.bindView(source, table)
	}
	return described
}

// bindView binds a view's query, which is not rewritten here. Past the limits it returns nil.
func (d *document) bindView(source *syntax.Source, view *Table) *bind.Binder {
	if d.followed += len(view.Query); view.Query == "" || d.depth >= maxIndirection || d.followed > maxExpandedBytes {
		return nil
	}
	text := sqltext.Scan(view.Query)
	if text.Depth > syntax.MaxDepth {
		return nil
	}
	body := d.newDocument(syntax.Parse(text), splice.Fixed(text), d, source.Select)
	body.via, body.arguments = source, d.viewArguments(source)
	body.privileged = d.privileged || view.Declared().Definer
	return body.bound
}

// documentOf returns the document that a binder belongs to, such as that of a [bind.Column] within a view.
func (w *rewriter) documentOf(b *bind.Binder) *document { return w.documents[b] }
