package policy

import (
	"math"
	"slices"
	"sync"
)

// ruleIndex finds the rules that overlap a pattern without visiting the others.
// Two patterns overlap only if they agree on the text before their first and after
// their last star, as far as both have any. It is safe for concurrent use.
type ruleIndex struct {
	rules  []Rule
	groups map[ruleShape][]int
	tables sync.Map // of tableID to map[ruleAffixes][]int, each built at its first use
}

// affixLengths are those of a glob's first and last part. A literal has wholeName for both.
type affixLengths struct{ prefix, suffix int }

const wholeName = math.MaxInt

type (
	ruleShape   struct{ database, table affixLengths }
	ruleAffixes struct{ database, table [2]string }
	// tableID names the hash table of one group's rules by their affixes of the given lengths.
	tableID struct{ group, compared ruleShape }
)

func (g glob) affixLengths() affixLengths {
	if g.literal() {
		return affixLengths{wholeName, wholeName}
	}
	return affixLengths{len(g[0]), len(g[len(g)-1])}
}

func (a affixLengths) shared(b affixLengths) affixLengths {
	return affixLengths{min(a.prefix, b.prefix), min(a.suffix, b.suffix)}
}

func (g glob) affixes(lengths affixLengths) [2]string {
	first, last := g[0], g[len(g)-1]
	return [2]string{first[:min(lengths.prefix, len(first))], last[len(last)-min(lengths.suffix, len(last)):]}
}

func (r *Rule) shape() ruleShape { return ruleShape{r.database.affixLengths(), r.table.affixLengths()} }

func (r *Rule) affixes(shape ruleShape) ruleAffixes {
	return ruleAffixes{r.database.affixes(shape.database), r.table.affixes(shape.table)}
}

func newRuleIndex(rules []Rule) *ruleIndex {
	index := &ruleIndex{rules: rules, groups: map[ruleShape][]int{}}
	for i := range rules {
		shape := rules[i].shape()
		index.groups[shape] = append(index.groups[shape], i)
	}
	return index
}

func (x *ruleIndex) table(id tableID) map[ruleAffixes][]int {
	if built, ok := x.tables.Load(id); ok {
		return built.(map[ruleAffixes][]int)
	}
	table := map[ruleAffixes][]int{}
	for _, i := range x.groups[id.group] {
		key := x.rules[i].affixes(id.compared)
		table[key] = append(table[key], i)
	}
	x.tables.Store(id, table)
	return table
}

// overlapping returns the rules that share a table with the pattern, in the file's order.
func (x *ruleIndex) overlapping(pattern *Rule) []*Rule {
	if x == nil { // of a Policy that was not parsed
		return nil
	}
	var candidates []int
	shape := pattern.shape()
	for group := range x.groups {
		compared := ruleShape{group.database.shared(shape.database), group.table.shared(shape.table)}
		candidates = append(candidates, x.table(tableID{group, compared})[pattern.affixes(compared)]...)
	}
	slices.Sort(candidates)
	rules := make([]*Rule, 0, len(candidates))
	for _, i := range candidates {
		if x.rules[i].overlaps(pattern) {
			rules = append(rules, &x.rules[i])
		}
	}
	return rules
}

// matching returns the rules for a table, in the file's order.
func (x *ruleIndex) matching(database, table string) []*Rule {
	return x.overlapping(&Rule{database: glob{database}, table: glob{table}})
}
