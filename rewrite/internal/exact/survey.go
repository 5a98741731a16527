package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/syntax"
)

// survey learns whether the `final` setting alone would make a view exact,
// which needs neither its query nor any right to its tables. Its methods do
// nothing when there is no survey.
type survey struct {
	obstacle string
	pins     []Override
	// tombstones counts the tables that have one.
	tombstones int
	// scalar says that the server runs a subquery in order to describe the view, as mayInline has it do twice.
	scalar bool
	// indirect says that a further view needs care, so that the rewritten query is not whole.
	indirect bool
}

func (s *survey) obstruct(why string) {
	if s != nil {
		s.obstacle = cmp.Or(s.obstacle, why)
	}
}

// note takes account of a reference that FINAL alone would not serve.
func (s *survey) note(r *reference) {
	if s == nil {
		return
	}
	for _, l := range r.leaves {
		if l.keep != nil || l.barrier || l.whole || len(l.values) > 0 || r.looped {
			s.obstruct("a table beneath it needs more than FINAL")
		}
		s.pins = append(s.pins, l.pins...)
	}
}

func (s *survey) noteTombstone() {
	if s != nil {
		s.tombstones++
	}
}

func (n *names) hasScalarSubquery() bool {
	return slices.ContainsFunc(n.bound.Selects, func(s *syntax.Select) bool {
		e := s.Query.Expr
		isSet := e != nil && e.Parent.IsCall("in", "notIn", "globalIn", "globalNotIn") && e.Parent.Args[0] != e
		return s.Parent != nil && s.Query.Source == nil && s.Query.CTE == nil && !isSet
	})
}

// remedy gives the definition under which a view needs no rewrite, if there is one. It holds the
// view's own text, which this user may see, and the columns that decide which row is current.
func (e *expansion) remedy(surveyed *document, found *survey) string {
	const otherwise = "let this user read its tables"
	query := surveyed.Whole().String()
	if e.l.table.Hidden || found.indirect || !e.needsNothing(query) {
		return "Deduplicate in the view's own query, or " + otherwise
	}
	definition := "CREATE OR REPLACE VIEW " + strings.TrimSpace(e.l.table.Name.SQL()+" "+e.l.table.Declared().Security) + " AS " + query
	return "Redefine it: " + definition + "; or " + otherwise
}

// needsNothing tries another query for the view, and leaves no trace.
func (e *expansion) needsNothing(query string) bool {
	reads, err := slices.Clone(e.result.Reads), e.err
	body := e.viewDocument(query, &survey{}, false)
	fits := e.err == nil && !body.Changed() &&
		!slices.ContainsFunc(e.result.Reads[len(reads):], func(r Read) bool { return r.Passed != nil })
	e.result.Reads, e.err = reads, err
	return fits
}

// needed returns the pins that the tables met so far need.
func (s *survey) needed() []Override {
	if s == nil {
		return nil
	}
	return s.pins
}
