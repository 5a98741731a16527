// Package bind says what the names of a parsed statement mean, and answers the questions that rest on that:
// which columns an expression uses, whether a result is a column unchanged, whether two expressions are
// the same, whether one is deterministic, and which aggregates a query has.
//
// It follows the server's analyzer. Where the answer depends on a release, a setting or a table that it
// cannot see, it says so, and a caller must then assume the worst.
package bind

import (
	"slices"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// Env is what a statement does not say itself. Any function may be nil.
type Env struct {
	// Table describes what a table's name or a table function reads, or returns nil. It is asked once for each source, and not for a CTE.
	Table func(*syntax.Source) *Table
	// Row is the table that an expression outside any SELECT is evaluated on. Without it, every name there is a column.
	Row *Table
	// Param returns the name that {name:Identifier} stands for.
	Param func(name string) (string, bool)
	// IsSQLFunction reports whether a user has defined a function. Without it, only an unknown name may be one.
	IsSQLFunction func(name string) bool
	// Changed reports whether a setting may differ from its default.
	Changed func(setting string) bool
}

// Table is what the binder needs of a table or a view.
type Table struct {
	Database, Name string
	Columns        []TableColumn
	// Partial says that it may have more columns.
	Partial bool
	// View, if set, is the bound query whose result it gives. Columns are then followed into that.
	View *Binder
}

// TableColumn is a column of a Table.
type TableColumn struct {
	Name string
	// OutsideStar is set if * leaves it out, as it does a MATERIALIZED column.
	OutsideStar bool
}

// Binder binds each name of one statement once, on first use. It is not safe for concurrent use.
type Binder struct {
	*syntax.Statement
	env       Env
	bindings  map[*syntax.Expr]Binding
	relations map[*syntax.Source]*relation
	outputs   map[*syntax.Select]*Outputs
	// listed counts the outputs that * has given.
	listed int
}

// New does no work until it is asked.
func New(statement *syntax.Statement, env Env) *Binder {
	return &Binder{
		Statement: statement, env: env,
		bindings: map[*syntax.Expr]Binding{}, relations: map[*syntax.Source]*relation{}, outputs: map[*syntax.Select]*Outputs{},
	}
}

// NameOf returns a name, with a parameter's value. It is "" if that has none.
func (b *Binder) NameOf(ident syntax.Ident) string {
	if !ident.Param {
		return ident.Text
	}
	if b.env.Param == nil {
		return ""
	}
	name, _ := b.env.Param(ident.Text)
	return name
}

// VisibleName is what qualifies a source's columns, or "".
func (b *Binder) VisibleName(source *syntax.Source) string {
	if source.Alias.Absent() && source.Kind == syntax.Table {
		return b.NameOf(source.Name)
	}
	return b.NameOf(source.Alias)
}

// Function describes what a Call calls. A SQL function, or a lambda with an alias, counts as unknown.
func (b *Binder) Function(call *syntax.Expr) function.Properties {
	if !call.Operator && (b.aliasesOf(call.Select, call.Name, isLambda) || b.env.IsSQLFunction != nil && b.env.IsSQLFunction(call.Name)) {
		return function.Properties{Name: call.Name, Volatility: function.Random}
	}
	return function.Of(call.Name)
}

func isLambda(e *syntax.Expr) bool { return e.Kind == syntax.Lambda || e.Kind == syntax.Opaque }

// aliasesOf reports whether any alias of this name that reaches a SELECT passes a test.
func (b *Binder) aliasesOf(s *syntax.Select, name string, test func(*syntax.Expr) bool) bool {
	for scope := range s.Scopes {
		if slices.ContainsFunc(scope.Aliased[name], test) {
			return true
		}
	}
	return false
}

func (b *Binder) changed(setting string) bool { return b.env.Changed != nil && b.env.Changed(setting) }
