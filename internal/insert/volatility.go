package insert

import (
	"chproxy-dedup/internal/schema/volatile"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// volatileColumns holds the columns whose value can differ between two attempts.
type volatileColumns map[string]volatile.Level

// inTokens judges the tokens from first up to end.
func (columns volatileColumns) inTokens(text *sqltext.Text, first, end int) volatile.Level {
	worst := volatile.Steady
	for i := first; i < end; i++ {
		worst = max(worst, volatile.At(text, i))
		if text.IsName(i) && !text.Is(i+1, "(") {
			worst = max(worst, columns[text.Value(i)])
		}
	}
	return worst
}

// in judges an expression.
func (columns volatileColumns) in(expression string) volatile.Level {
	text := sqltext.Scan(expression)
	return columns.inTokens(text, 0, len(text.Tokens))
}

// raise reports whether it changed anything.
func (columns volatileColumns) raise(name string, to volatile.Level) bool {
	if to <= columns[name] {
		return false
	}
	columns[name] = to
	return true
}

// addDefaults adds the columns that the table computes because they are not supplied.
func (columns volatileColumns) addDefaults(table *catalog.Table, supplied func(string) bool) {
	// A default may use a column that comes after it.
	for changed := true; changed; {
		changed = false
		for _, column := range table.Columns {
			if column.DefaultExpression == "" || isInsertable(column) && supplied(column.Name) {
				continue
			}
			if columns.raise(column.Name, columns.in(column.DefaultExpression)) {
				changed = true
			}
		}
	}
}

func (columns volatileColumns) has(name string) bool { return columns[name] != volatile.Steady }

func isInsertable(column catalog.Column) bool {
	return column.Kind != "MATERIALIZED" && column.Kind != "ALIAS"
}

// addAliases adds what a view's query computes under a name of its own.
func (columns volatileColumns) addAliases(query string) {
	text := sqltext.Scan(query)
	for changed := true; changed; {
		changed = false
		starts := []int{0} // where the expression began, at each depth of brackets
		for i := range text.Tokens {
			top := len(starts) - 1
			switch {
			case text.IsAny(i, "(", "["):
				starts = append(starts, i+1)
			case text.IsAny(i, ")", "]") && top > 0:
				starts = starts[:top]
			case text.IsAny(i, ",", "SELECT"):
				starts[top] = i + 1
			case text.Is(i, "AS") && text.IsName(i+1):
				if columns.raise(text.Value(i+1), columns.inTokens(text, starts[top], i)) {
					changed = true
				}
			}
		}
	}
}
