package states

import (
	"fmt"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

func list(items []string) string { return strings.Join(items, ", ") }

// each lists the items, each in a format.
func each(format string, items []string) string {
	formatted := make([]string, len(items))
	for n, item := range items {
		formatted[n] = fmt.Sprintf(format, item)
	}
	return list(formatted)
}

func quoted(texts []string) (literals []string) {
	for _, text := range texts {
		literals = append(literals, sqltext.QuoteString(text))
	}
	return literals
}

func names(count int, nameOf func(int) string) (all []string) {
	for n := range count {
		all = append(all, nameOf(n))
	}
	return all
}

// pairs gives each value an alias.
func pairs(values []string, nameOf func(int) string) (items []string) {
	for n, value := range values {
		items = append(items, value+" AS "+nameOf(n))
	}
	return items
}

func aliased(values []string, nameOf func(int) string) string { return list(pairs(values, nameOf)) }
