package forms

import (
	"slices"

	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/syntax"
)

// A statement beyond these limits is left plain.
const (
	maxTokens  = 5000
	maxSources = 64
	maxSteps   = 5000
)

var tooLarge = because("the statement is too large to be searched for one", "Shorten it, or pass long lists as parameters")

// site is a read with all that is known of the SELECTs around it.
type site struct {
	Read
	own *input
	// chain is the table's own level, and then each that reads all rows of the one before.
	chain []*level
	filters
	steps int
	// plainRows is nil until it is asked.
	plainRows *uint64
	declined  []Obstacle
}

// KeyConditions returns the conditions on a table's key that stand outside its SELECT, in the reader of a subquery, a CTE or a view.
func KeyConditions(read Read) []splice.Fragment {
	s, obstacle := newSite(read)
	if obstacle != nil {
		return nil
	}
	return allOf(those(s.conditionsOn(s.own), func(e expression) bool { return !e.mutable && e.level != s.chain[0] }))
}

func newSite(read Read) (*site, *Obstacle) {
	s := &site{Read: read, filters: filters{seen: map[*syntax.Select]bool{}}}
	if obstacle := s.checkMeaning(); obstacle != nil {
		return nil, obstacle
	}
	switch s.own = s.tableInput(read.Source, read.Table); {
	case !read.Source.Sample.Empty():
		return nil, because("the read has SAMPLE", "")
	case read.Source.Renames:
		return nil, because("the read gives the table's columns other names", "Write aliases in the SELECT list")
	case len(s.own.key) == 0:
		return nil, because("no term of the key compares in a filter as it does in a merge, which a float, a NULL or a tuple does not", "")
	}
	lv, obstacle := s.levelOf(read.Document, read.Source.Select, s.own)
	if obstacle != nil {
		return nil, obstacle
	}
	for ; lv != nil; lv = s.readerOf(lv) {
		if s.chain = append(s.chain, lv); !lv.passesRows() {
			break
		}
	}
	s.gather(s.top())
	return s, nil
}

// checkMeaning makes sure that names and rows mean what the forms take them to, also in a condition that is copied.
func (s *site) checkMeaning() *Obstacle {
	mayBeLambda := func(e *syntax.Expr) bool { return e.Kind == syntax.Lambda || e.Kind == syntax.Opaque }
	for d := s.Document; d != nil; d = d.Outer {
		switch {
		case d.Outer != nil && d.Via == nil:
			return because("the table is read by a SQL function or a setting's filter", "")
		case d.Whole().End > maxTokens || len(d.Sources) > maxSources:
			return tooLarge
		}
		for _, sel := range d.Selects {
			switch {
			case sel.Parent != nil && len(sel.Settings) > 0:
				return because("a subquery has SETTINGS of its own", "Move them to the end of the statement")
			case slices.ContainsFunc(sel.With, mayBeLambda):
				return because("WITH defines a function, which could replace one that a form calls", "Write its body in place of each call")
			}
		}
	}
	return s.unset("changes what a name or an aggregate means", "additional_table_filters", "final", "prefer_column_name_to_alias",
		"aggregate_functions_null_for_empty", "empty_result_for_aggregation_by_empty_set")
}

// mayHave reports whether a setting may be other than zero or empty.
func (s *site) mayHave(name string) bool { return s.MayLack(Setting{name, "0"}) }

// unset names the first of some settings that may be set, with its effect.
func (s *site) unset(effect string, names ...string) *Obstacle {
	if i := slices.IndexFunc(names, s.mayHave); i >= 0 {
		return because(names[i]+" is set, which "+effect, "Leave it unset for this user or read")
	}
	return nil
}

func (s *site) top() *level { return s.chain[len(s.chain)-1] }

// step reports whether the search may go on. Aliases and CTEs can multiply an expression, or form a circle.
func (s *site) step(steps int) bool {
	s.steps += steps
	return s.steps <= maxSteps
}

// size is about how many rows the plain form reads.
func (s *site) size() uint64 {
	if s.plainRows == nil {
		from, conditions := compose("%s FINAL", s.from(s.own)), s.conditionsOn(s.own)
		if s.Table.Log {
			from, conditions = s.from(s.own), those(conditions, isOnKey)
		}
		s.plainRows = new(s.Rows(s.Render(compose("SELECT 1 FROM %s%s%s", from, where(conditions), s.Clause(s.Pins)))))
	}
	return *s.plainRows
}

func (s *site) from(in *input) fragment { return raw(in.table.Name.SQL() + " AS " + s.Alias) }

func (s *site) column(name string) fragment {
	return compose("%s.%s", raw(s.Alias), splice.Quoted(name))
}

// keyTerms writes the terms of the table's key.
func (s *site) keyTerms() (terms []fragment) {
	for _, t := range s.own.key {
		terms = append(terms, raw(t.Under(s.Alias+".")))
	}
	return terms
}
