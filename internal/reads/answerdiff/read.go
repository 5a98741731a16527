package answerdiff

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Request is a statement, and the means to learn what it reads.
type Request struct {
	SQL string
	// Database is that of names without one.
	Database string
	// Table returns nil for a table that does not exist or cannot be seen.
	Table func(schema.Name) (*schema.Table, error)
	// Send gets one DESCRIBE.
	Send Sender
}

// Incomparable is the error that says why a statement must not be run again for a comparison.
type Incomparable struct {
	Obstacle Obstacle
	detail   string
}

func (i Incomparable) Error() string { return i.detail }

// Obstacle is a kind of [Incomparable]. It is a metric label.
type Obstacle string

// The obstacles.
const (
	NotOneSelect Obstacle = "not_one_select"
	LeavesServer Obstacle = "leaves_server"
	OverLimit    Obstacle = "over_limit"
)

// Because returns the error, with its text.
func (o Obstacle) Because(detail string) error { return Incomparable{o, detail} }

// Read is a SELECT that is safe to run again, with what its result's columns mean. It is not safe for concurrent use.
type Read struct {
	statement *bind.Binder
	// views are the queries of the views that it leads to.
	views   []*bind.Binder
	columns []column
}

// NewRead accepts one SELECT that stays on the server, also through its views and tables.
// Reading a queue, for one, would take its messages.
func NewRead(ctx context.Context, request Request) (*Read, error) {
	text := sqltext.Scan(request.SQL)
	if text.Kind != sqltext.Select {
		return nil, NotOneSelect.Because("only a SELECT is compared")
	}
	if text.Depth > syntax.MaxDepth {
		return nil, OverLimit.Because("its brackets nest too deep")
	}
	parsed := syntax.Parse(text)
	if _, whole := parsed.AsSubquery(); !whole || len(parsed.Queries) != 1 {
		return nil, NotOneSelect.Because("it is not one whole statement that returns its rows")
	}
	l := loader{lookUp: request.Table, tables: map[schema.Name]*bind.Table{}}
	statement, err := l.bind(parsed, request.Database)
	if err != nil {
		return nil, err
	}
	r := &Read{statement: statement, views: l.views}
	return r, r.describe(ctx, request.Send)
}

// loader binds a statement and the views beneath it.
type loader struct {
	lookUp func(schema.Name) (*schema.Table, error)
	tables map[schema.Name]*bind.Table
	views  []*bind.Binder
}

func (l *loader) bind(statement *syntax.Statement, database string) (*bind.Binder, error) {
	nameOf := func(source *syntax.Source) schema.Name {
		return schema.Name{Database: cmp.Or(source.Database.Text, database), Table: source.Name.Text}
	}
	var functions []string
	for _, call := range statement.Calls {
		functions = append(functions, call.Name.Text)
	}
	for _, source := range statement.Sources {
		switch source.Kind {
		case syntax.Function:
			functions = append(functions, source.Name.Text)
		case syntax.Table:
			if err := l.load(nameOf(source)); err != nil {
				return nil, err
			}
		}
	}
	if err := StaysOnServer(functions); err != nil {
		return nil, err
	}
	return bind.New(statement, bind.Env{Table: func(source *syntax.Source) *bind.Table {
		if source.Kind != syntax.Table {
			return nil
		}
		return l.tables[nameOf(source)]
	}}), nil
}

func (l *loader) load(name schema.Name) error {
	if _, seen := l.tables[name]; seen || name.Table == "" {
		return nil
	}
	l.tables[name] = nil // which ends a circle
	table, err := l.lookUp(name)
	if table == nil || err != nil {
		return err
	}
	if leavesServer(table.Traits().Source) {
		return LeavesServer.Because(fmt.Sprintf("%s is a %s table, which may leave the server", name, table.Engine))
	}
	bound := &bind.Table{Database: name.Database, Name: name.Table, Partial: table.Partial()}
	for _, c := range table.Columns {
		bound.Columns = append(bound.Columns, bind.TableColumn{Name: c.Name, OutsideStar: c.Kind != "" && c.Kind != "DEFAULT"})
	}
	if table.IsView() {
		if bound.View, err = l.bind(syntax.Parse(sqltext.Scan(table.Query)), name.Database); err != nil {
			return err
		}
		l.views = append(l.views, bound.View)
	}
	l.tables[name] = bound
	return l.load(table.Target)
}

// StaysOnServer returns an [Incomparable] if one of the names is a table function that may leave the server.
func StaysOnServer(functions []string) error {
	for _, name := range functions {
		if source, known := engine.Function(name); known && (leavesServer(source) || source == engine.Opaque) {
			return LeavesServer.Because(name + "() may leave the server")
		}
	}
	return nil
}

func leavesServer(source engine.Source) bool {
	return source == engine.External || source == engine.OtherServer
}

// describe learns the result's columns without running the read.
func (r *Read) describe(ctx context.Context, send Sender) error {
	var result proto.Results
	err := send(ctx, ch.Query{
		Body: "DESCRIBE " + asSubquery(r.statement.SQL), Result: result.Auto(),
		OnResult: func(context.Context, proto.Block) error {
			names, types := result[0].Data.(*proto.ColStr), result[1].Data.(*proto.ColStr)
			for i := range names.Rows() {
				r.columns = append(r.columns, column{name: names.Row(i), dataType: datatype.Parse(types.Row(i))})
			}
			return nil
		},
	})
	for i := range r.columns {
		r.interpret(i)
	}
	return err
}

func asSubquery(sql string) string {
	subquery, _ := syntax.Parse(sqltext.Scan(sql)).AsSubquery() // NewRead has seen that the statement is whole
	return subquery
}

// Mask takes the values that are not numbers out of a difference, and the literals out of
// the names that the server made up, such as countIf(equals(email, 'a')).
func (r *Read) Mask(d *Difference) {
	mask := func(name *string) {
		if !slices.ContainsFunc(r.columns, func(c column) bool { return c.name == *name && c.named }) {
			*name = sqltext.Scan(*name).MaskLiterals()
		}
	}
	for i := range d.Totals {
		mask(&d.Totals[i].Column)
	}
	if d.Worst == nil {
		return
	}
	mask(&d.Worst.Column)
	if d.Worst.Group = ""; !d.Worst.Numeric {
		d.Worst.Value, d.Worst.True = "", ""
	}
}
