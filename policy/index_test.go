package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTheIndexFindsWhatAScanOfAllRulesFinds(t *testing.T) {
	patterns := []string{"a", "ab", "ba", "aba", "*", "a*", "ab*", "*a", "*ba", "a*a", "*b*", "a*b*a"}
	var rules []Rule
	for _, database := range patterns {
		for _, table := range patterns {
			rules = append(rules, Rule{database: newGlob(database), table: newGlob(table)})
		}
	}
	index := newRuleIndex(rules)
	for _, pattern := range rules {
		var overlapping, matching []*Rule
		database, table := pattern.database.String(), pattern.table.String()
		for i := range rules {
			if rules[i].overlaps(&pattern) {
				overlapping = append(overlapping, &rules[i])
			}
			if rules[i].Matches(database, table) {
				matching = append(matching, &rules[i])
			}
		}
		if got := index.overlapping(&pattern); !slices.Equal(got, overlapping) {
			t.Errorf("%s overlaps %v, want %v", pattern, got, overlapping)
		}
		if got := index.matching(database, table); !slices.Equal(got, matching) {
			t.Errorf("the table %s matches %v, want %v", pattern, got, matching)
		}
	}
}

// BenchmarkReload parses a policy of n rules and n callers, and compares it with itself.
func BenchmarkReload(b *testing.B) {
	for _, n := range []int{500, 5000} {
		var callers, tables strings.Builder
		for i := range n {
			pattern := []string{"shop.t%d", "tenant%d.*", "logs.t%d_*", "mirror*.t%d"}[i%4]
			fmt.Fprintf(&callers, "  c%d: {%s: u%[1]d}\n", i, []string{"user", "client", "user"}[i%3])
			fmt.Fprintf(&tables, "  - {match: %q, freshness: 1m, callers: {c%d: 5s}}\n", fmt.Sprintf(pattern, i), i)
		}
		text := []byte("callers:\n" + callers.String() + "tables:\n" + tables.String())
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				p, err := Parse("p.yaml", text)
				if err != nil || len(p.Loosens(p)) > 0 {
					b.Fatal(err)
				}
			}
		})
	}
}
