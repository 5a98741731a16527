package schema

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/ddl"
)

// parsed is what a table's definition and columns come to.
type parsed struct {
	*ddl.Create
	// all are the columns, with those that the caller may not see.
	all    []Column
	byName map[string]typedColumn
	// row has all the columns, for the binder.
	row bind.Table
}

type typedColumn struct {
	Column
	kind    datatype.Type
	visible bool
}

func (t *Table) parsed() *parsed {
	if t.parse == nil {
		return t.parseDefinition()
	}
	return t.parse()
}

func (t *Table) parseDefinition() *parsed {
	p := &parsed{Create: ddl.Parse(t.Definition), byName: make(map[string]typedColumn, len(t.Columns))}
	for _, column := range t.Columns {
		p.byName[column.Name] = typedColumn{column, datatype.Parse(column.Type), true}
	}
	for _, declared := range p.Columns {
		column, visible := p.byName[declared.Name]
		if !visible {
			column.Column, column.kind = Column{Name: declared.Name, Type: declared.Type}, datatype.Parse(declared.Type)
		}
		if declared.Kind != "" {
			column.Kind, column.DefaultExpression = declared.Kind, declared.Expression
		}
		p.byName[declared.Name], p.all = column, append(p.all, column.Column)
	}
	if len(p.all) < len(t.Columns) {
		p.all = t.Columns
	}
	p.row = bind.Table{Database: t.Name.Database, Name: t.Name.Table}
	for _, column := range p.all {
		p.row.Columns = append(p.row.Columns, bind.TableColumn{Name: column.Name, OutsideStar: column.Kind != "" && column.Kind != "DEFAULT"})
	}
	return p
}

// Declared returns the parts of the CREATE statement, which are all empty if the server hides it.
func (t *Table) Declared() *ddl.Create { return t.parsed().Create }

// Bound describes the table to a binder, with all its columns. It must not be modified.
func (t *Table) Bound() *bind.Table { return &t.parsed().row }

// Bind parses a list of expressions over one of the table's rows.
func (t *Table) Bind(sql string) *bind.Binder { return bind.OnRow(sql, t.Bound()) }

// Row parses an expression over one of the table's rows, to be written into other SQL.
func (t *Table) Row(sql string) *bind.Row { return bind.ParseRow(sql, t.Bound()) }

// Column finds a column that the caller may see.
func (t *Table) Column(name string) (Column, bool) {
	if t.parse == nil {
		if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
			return t.Columns[i], true
		}
	} else if column := t.parse().byName[name]; column.visible {
		return column.Column, true
	}
	return Column{}, false
}

// Has reports whether the table has a column that the caller may see.
func (t *Table) Has(name string) bool {
	_, visible := t.Column(name)
	return visible
}

// AllColumns include those that the caller may not see. They must not be modified.
func (t *Table) AllColumns() []Column { return t.parsed().all }

// Partial reports whether the table has columns that the caller may not see.
func (t *Table) Partial() bool { return len(t.AllColumns()) > len(t.Columns) }

// Declares reports whether the table has a column, whether or not the caller may see it.
func (t *Table) Declares(name string) bool { return t.Type(name).Class != 0 }

// Type returns the type of any column, and the zero Type if there is no such column.
func (t *Table) Type(name string) datatype.Type {
	if t.parse == nil && t.Has(name) {
		column, _ := t.Column(name)
		return datatype.Parse(column.Type)
	}
	return t.parsed().byName[name].kind
}

// TypeOf is the name of [Table.Type].
func (t *Table) TypeOf(name string) string { return t.Type(name).SQL }

// Alias returns the expression of an ALIAS column, and "" for any other.
func (t *Table) Alias(name string) string {
	if column := t.parsed().byName[name]; column.Kind == "ALIAS" {
		return column.DefaultExpression
	}
	return ""
}

// HasTTL reports whether a TTL of the table or of a column may remove or change what was stored.
func (t *Table) HasTTL() bool {
	declared := t.Declared()
	return declared.Engine.TTL != "" || slices.ContainsFunc(declared.Columns, func(c ddl.Column) bool { return c.TTL != "" })
}

// MayDescend reports whether a term of the sorting key may be descending.
func (t *Table) MayDescend() bool { return t.Definition == "" || t.Declared().Engine.Descends }

// Preserves reports whether a column of the table beneath keeps its values when read through this one.
func (t *Table) Preserves(beneath *Table, name string) bool {
	outer, inner := t.Type(name), beneath.Type(name)
	switch {
	case inner.Class == 0:
		return true
	case outer.Is(datatype.Unsigned) && inner.Is(datatype.Unsigned):
		return outer.Bits() >= inner.Bits()
	case inner.Is(datatype.Enum|datatype.JSON|datatype.Unknown) || len(inner.Elements) > 0:
		return unwrapped(outer) == unwrapped(inner)
	}
	// A time zone changes how a value is shown, and not the value.
	return outer.Family == inner.Family && slices.Equal(outer.Numbers, inner.Numbers)
}

func unwrapped(t datatype.Type) string {
	return strings.TrimRight(t.SQL[max(0, strings.Index(t.SQL, t.Family)):], ")")
}
