// Package forms finds SQL that gives a table's current rows for less than deduplicating all of them.
// Every form is exact for every literal, since a plan is reused for all.
//
// A form is one file, with its test, its SQL and its cost, and one entry of the list below. The forms share:
//
//	read.go        what the rewrite tells them, and what they answer
//	level.go       the SELECTs that a table's rows go through
//	expression.go  the expressions of those, written over a stored row
//	conditions.go  what the filters say of the rows that matter
//	scan.go        the extra pass over the stored rows
package forms

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/schema/review"
)

// Form is the way in which a strategy is written.
type Form string

// Plain deduplicates every row that the statement's key conditions leave.
const Plain Form = "plain"

// definition is one form.
type definition struct {
	form Form
	// propose returns the ways in which the form serves a read, best first, or says why there is none.
	propose func(*site) ([]proposal, *Obstacle)
	// pays judges a proposal that has an extra pass, and share is its usual threshold. The shares come from the dashboard benchmark.
	pays  func(offer Offer, gauge Gauge) bool
	share float64
}

// list has the forms in the order in which they are tried.
var list = []definition{
	{StoredRows, storedRows, leavesFewRows, 1},
	{TopKeys, topKeys, topKeysPay, 0.3},
	{CandidateKeys, candidateKeys, candidateKeysPay, 0.02},
	{Partitions, partitions, nil, 1},
	{KeyRange, keyRange, leavesFewRows, 0.6},
	{KeyFilter, keyFilter, nil, 1},
}

// proposal is one way to serve a read.
type proposal struct {
	Choice
	offer Offer
	// fallback has it wait until every form has had its turn.
	fallback bool
}

// Choose takes the first form that applies and pays. If there is none it returns nil, and why each was not taken.
func Choose(read Read) (*Choice, []Obstacle) {
	s, obstacle := newSite(read)
	if obstacle != nil {
		return nil, []Obstacle{*obstacle}
	}
	var fallbacks []proposal
	for _, d := range list {
		if s.IsOff(d.form) {
			s.decline(d.form, because("it was turned off for this table", ""))
			continue
		}
		proposals, obstacle := d.propose(s)
		s.decline(d.form, obstacle)
		for _, p := range proposals {
			if p.Form, p.offer.Form = d.form, d.form; p.fallback {
				fallbacks = append(fallbacks, p)
			} else if s.accepts(p) {
				return &p.Choice, nil
			}
		}
	}
	if i := slices.IndexFunc(fallbacks, s.accepts); i >= 0 {
		return &fallbacks[i].Choice, nil
	}
	return nil, s.declined
}

// accepts reports whether a proposal fits into the statement, and pays.
func (s *site) accepts(p proposal) bool {
	wraps := p.Candidates != nil || p.Instead != nil || p.Pins != nil
	if p.offer.Rows == 0 && (p.Form != StoredRows || p.offer.Scan != "") {
		p.offer.Rows = s.size()
	}
	var obstacle *Obstacle
	switch {
	case len(s.Render(p.Candidates)) > s.room():
		obstacle = because("its SQL would come too close to max_query_size", "Raise that setting, or shorten the filter")
	case p.Instead == nil && wraps && s.mayFailInPrewhere():
		obstacle = because("the server can fail on it where a filter or the key has a text index", "")
	case wraps && !s.MayWrap():
		obstacle = because("a subquery in the table's place would change what the statement means", "List the columns in place of *")
	case p.offer.Scan != "" && s.fixed(review.Steps...) != nil && s.Rows(p.offer.Scan) > 2*s.size():
		obstacle = s.fixed(review.Steps...)
	case !s.Pays(p.offer):
		obstacle = because("by the server's estimates it would save too little of the plain form, which reads about "+
			strconv.FormatUint(s.size(), 10)+" rows", "")
	}
	s.decline(p.Form, obstacle)
	return obstacle == nil
}

// room is how many bytes a form's condition may take.
func (s *site) room() int {
	const defaultQuerySize, share = 262144, 4
	value, _ := s.Setting("max_query_size")
	size, err := strconv.Atoi(value)
	if err != nil {
		size = defaultQuerySize
	}
	return size / share / len(s.Source.Select.Sources)
}

// mayFailInPrewhere reports whether a filter may be answered from a text index. The server then loses a column of the key:
//
//	SELECT count() FROM (SELECT * FROM notes FINAL PREWHERE id IN (1, 2)) WHERE body = 'red wine' -- Not found column id
func (s *site) mayFailInPrewhere() bool {
	texts := s.Table.TextIndexedColumns()
	return !s.Table.Log && (overlap(texts, s.own.key.Columns()) || s.MayFilterOn(texts))
}

// Obstacle is why a read did not get some forms. It holds none of the statement's literals, since a plan is reused for all.
type Obstacle struct {
	// Forms is empty if it stands in the way of all.
	Forms []Form
	// Remedy says what would allow them. It is empty if nothing would, or nothing is needed.
	Cause, Remedy string
}

// String gives the forms, the cause and the remedy in one line.
func (o Obstacle) String() string {
	var names []string
	for _, form := range o.Forms {
		names = append(names, string(form))
	}
	return strings.TrimSpace("No " + cmp.Or(strings.Join(names, " or "), "cheaper form") + ": " + o.Cause + ". " + o.Remedy)
}

func because(cause, remedy string) *Obstacle { return &Obstacle{Cause: cause, Remedy: remedy} }

// decline records an obstacle, which may be nil, once for all the forms that it stops.
func (s *site) decline(form Form, obstacle *Obstacle) {
	if obstacle == nil {
		return
	}
	i := slices.IndexFunc(s.declined, func(known Obstacle) bool { return known.Cause == obstacle.Cause })
	if i < 0 {
		i, s.declined = len(s.declined), append(s.declined, *obstacle)
	}
	if !slices.Contains(s.declined[i].Forms, form) {
		s.declined[i].Forms = append(s.declined[i].Forms, form)
	}
}
