package insert

import (
	"strings"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// volatileColumns holds the columns whose value can differ between two attempts.
type volatileColumns map[string]function.Volatility

// formula is what a value's volatility follows from: that of its functions, and that of the names that it reads.
type formula struct {
	own   function.Volatility
	names []string
}

// Every insert goes through the same few definitions, so each is parsed once.
const maxParsed = 4096

var (
	parsedExpressions = newLRU[string, formula](maxParsed)
	parsedAliases     = newLRU[string, map[string]formula](maxParsed)
)

func (f *formula) add(exprs ...*syntax.Expr) {
	for e := range syntax.Walk(exprs...) {
		switch {
		case e.Kind == syntax.Opaque:
			f.own = function.Random
		case e.Kind == syntax.Call:
			f.own = max(f.own, function.Of(e.Name).Volatility)
		case e.Kind == syntax.QueryExpr || e.Source != nil:
			f.own = max(f.own, function.Drifting)
		case e.Kind == syntax.Identifier:
			f.addName(e.Path)
		}
	}
}

// addName takes each part of a dotted name, since any may be the column.
func (f *formula) addName(path []syntax.Ident) {
	var parts []string
	for _, part := range path {
		parts = append(parts, part.Text)
	}
	whole := strings.Join(parts, ".")
	if function.NeedsNoBrackets(whole) {
		f.own = max(f.own, function.Drifting)
	}
	f.names = append(append(f.names, parts...), whole)
}

func formulaOf(expressions string) formula {
	f, known := parsedExpressions.Get(expressions)
	if !known {
		f.add(syntax.ParseExpression(sqltext.Scan(expressions)).Exprs...)
		parsedExpressions.Add(expressions, f)
	}
	return f
}

func aliasesOf(query string) map[string]formula {
	aliases, known := parsedAliases.Get(query)
	if known {
		return aliases
	}
	aliases = map[string]formula{}
	for _, s := range syntax.Parse(sqltext.Scan(query)).Selects {
		for name, definitions := range s.Aliased {
			f := aliases[name]
			f.add(definitions...)
			aliases[name] = f
		}
	}
	parsedAliases.Add(query, aliases)
	return aliases
}

func (columns volatileColumns) of(f formula) function.Volatility {
	worst := f.own
	for _, name := range f.names {
		worst = max(worst, columns[name])
	}
	return worst
}

// in judges a list of expressions, such as a key.
func (columns volatileColumns) in(expressions string) function.Volatility {
	if expressions == "" {
		return function.Deterministic
	}
	return columns.of(formulaOf(expressions))
}

func (columns volatileColumns) has(name string) bool { return columns[name] != function.Deterministic }

// add takes named formulas, which may use each other in any order.
func (columns volatileColumns) add(formulas map[string]formula) {
	for changed := true; changed; {
		changed = false
		for name, f := range formulas {
			if level := columns.of(f); level > columns[name] {
				columns[name], changed = level, true
			}
		}
	}
}

// addDefaults adds the columns that the table computes because they are not supplied.
func (columns volatileColumns) addDefaults(table *catalog.Table, supplied func(string) bool) {
	defaults := map[string]formula{}
	for _, column := range table.Columns {
		if column.DefaultExpression != "" && (!isInsertable(column) || !supplied(column.Name)) {
			defaults[column.Name] = formulaOf(column.DefaultExpression)
		}
	}
	columns.add(defaults)
}

// addAliases adds what a view's query computes under a name of its own.
func (columns volatileColumns) addAliases(query string) { columns.add(aliasesOf(query)) }

func isInsertable(column catalog.Column) bool {
	return column.Kind != "MATERIALIZED" && column.Kind != "ALIAS"
}

// ComputesColumn reports whether a table's defaults, or a materialized view's query,
// give a column a value that depends on when the row is inserted.
func ComputesColumn(table *catalog.Table, column string) bool {
	computed := volatileColumns{}
	computed.addDefaults(table, suppliesNothing)
	computed.addAliases(table.Query)
	return computed.has(column)
}
