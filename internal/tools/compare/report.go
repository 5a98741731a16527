package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/policy"
)

// Report is the outcome of a comparison. Its JSON keys are public.
type Report struct {
	Reads  []Read    `json:"reads"`
	Tables []Summary `json:"tables"`
	// Advice is the changes to the policy that follow.
	Advice     []Advice `json:"advice"`
	Notes      []string `json:"notes,omitempty"`
	Incomplete bool     `json:"incomplete,omitempty"`
}

// Verdict is what came of one read.
type Verdict string

// The verdicts.
const (
	Same      Verdict = "same"
	Differs   Verdict = "differs"   // the raw answer is wrong
	Unsettled Verdict = "unsettled" // the raw answer moves too much to tell
	Fault     Verdict = "fault"     // the rewrite disagrees with the plain form
	Refused   Verdict = "refused"
	Skipped   Verdict = "skipped"
	Failed    Verdict = "failed" // on the server
)

// Read is one statement, which stands for all of its shape.
type Read struct {
	SQL     string  `json:"sql"`
	Differs bool    `json:"differs"` // the exact answer is not the raw one
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail,omitempty"`
	User    string  `json:"user"`
	Caller  string  `json:"caller"`
	Runs    uint64  `json:"runs"`
	Repeats uint64  `json:"repeats"`
	Tables  []Table `json:"tables"`
	Change  *Change `json:"change,omitempty"` // from the raw answer to the exact one
	Cost    *Costs  `json:"cost,omitempty"`
}

// Table is one that an exact read deduplicates, with what the policy gives the caller today.
type Table struct {
	Name      string `json:"table"`
	Caller    string `json:"caller"`
	Freshness string `json:"freshness,omitempty"`
	Form      string `json:"form,omitempty"`
}

// Costs are those of a read's three forms.
type Costs struct {
	Raw       Cost `json:"raw"`
	Rewritten Cost `json:"rewritten"`
	Plain     Cost `json:"plain"` // FINAL, wherever the engine has it
}

// Cost is that of one run.
type Cost struct {
	CPUSeconds float64 `json:"cpu_seconds"` // on the server
	Seconds    float64 `json:"seconds"`
	RowsRead   uint64  `json:"rows_read"`
}

func tablesOf(rewritten, plainest *reads.Plan, today policy.Identity) []Table {
	tables := []Table{}
	for _, table := range slices.Concat(rewritten.Tables, plainest.Tables) {
		if table.Strategy+table.Form == "" || slices.ContainsFunc(tables, func(t Table) bool { return t.Name == table.Name }) {
			continue
		}
		database, name, _ := strings.Cut(table.Name, ".")
		rule := today.Read(database, name)
		tables = append(tables, Table{Name: table.Name, Caller: rule.Caller, Freshness: rule.Freshness.String(), Form: table.Form})
	}
	return tables
}

// Summary is the reads of one table by one caller. A read of two tables counts in full for both.
type Summary struct {
	Name      string `json:"table"`
	Caller    string `json:"caller"`
	Freshness string `json:"freshness,omitempty"`
	Reads     int    `json:"reads"`
	Differ    int    `json:"differ"`
	Same      int    `json:"same"`
	Refused   int    `json:"refused"`
	Runs      uint64 `json:"runs"`
	Repeats   uint64 `json:"repeats"`
	// LargestShare is the greatest [Change.Share].
	LargestShare float64 `json:"largest_share"`
	// The server's CPU time for all runs, in each form.
	RawSeconds       float64 `json:"raw_cpu_seconds"`
	RewrittenSeconds float64 `json:"rewritten_cpu_seconds"`
	PlainSeconds     float64 `json:"plain_cpu_seconds"`
}

func newReport(finished []Read) *Report {
	report := &Report{Reads: finished, Tables: []Summary{}, Advice: []Advice{}}
	for _, read := range finished {
		for _, table := range read.Tables {
			report.summaryOf(table).add(read)
		}
	}
	slices.SortFunc(report.Tables, func(a, b Summary) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Caller, b.Caller)) })
	for _, summary := range report.Tables {
		if advice, ok := summary.advice(); ok {
			report.Advice = append(report.Advice, advice)
		}
	}
	return report
}

func (r *Report) summaryOf(table Table) *Summary {
	at := slices.IndexFunc(r.Tables, func(s Summary) bool { return s.Name == table.Name && s.Caller == table.Caller })
	if at < 0 {
		at = len(r.Tables)
		r.Tables = append(r.Tables, Summary{Name: table.Name, Caller: table.Caller})
	}
	summary := &r.Tables[at]
	summary.Freshness = cmp.Or(summary.Freshness, table.Freshness)
	return summary
}

func (s *Summary) add(read Read) {
	s.Reads++
	s.Runs += read.Runs
	s.Repeats += read.Repeats
	switch {
	case read.Differs:
		s.Differ++
		s.LargestShare = max(s.LargestShare, read.Change.Share)
	case read.Verdict == Same:
		s.Same++
	case read.Verdict == Refused:
		s.Refused++
	}
	if read.Cost != nil {
		s.RawSeconds += float64(read.Runs) * read.Cost.Raw.CPUSeconds
		s.RewrittenSeconds += float64(read.Runs) * read.Cost.Rewritten.CPUSeconds
		s.PlainSeconds += float64(read.Runs) * read.Cost.Plain.CPUSeconds
	}
}

// Count returns how many reads have a verdict.
func (r *Report) Count(verdict Verdict) (n int) {
	for _, read := range r.Reads {
		if read.Verdict == verdict {
			n++
		}
	}
	return n
}

// Advice is a freshness that would suit a caller's reads of a table better.
type Advice struct {
	Table     string `json:"table"`
	Caller    string `json:"caller"`
	Freshness string `json:"freshness"`
	Reason    string `json:"reason"`
}

// advice suggests a window once it would answer half of the runs.
func (s *Summary) advice() (Advice, bool) {
	advice := Advice{Table: s.Name, Caller: s.Caller}
	eventual, exact := policy.Eventual.String(), policy.Exact.String()
	windowPays := s.Repeats > 0 && 2*s.Repeats >= s.Runs
	shared := fmt.Sprintf("%s of %s runs repeated an equal one within %s", formatNumber(float64(s.Repeats)), formatNumber(float64(s.Runs)), window)
	wrong := fmt.Sprintf("%d of %d reads are wrong now", s.Differ, s.Reads)
	switch {
	case s.Freshness == eventual && s.Differ > 0 && windowPays:
		advice.Freshness, advice.Reason = window.String(), wrong+", and "+shared
	case s.Freshness == eventual && s.Differ > 0:
		advice.Freshness, advice.Reason = exact, wrong
	case s.Freshness != eventual && s.Same == s.Reads:
		advice.Freshness = eventual
		advice.Reason = "exactness changed no answer this time. Compare again just after a load, before you rely on that"
	case s.Freshness == exact && windowPays:
		advice.Freshness, advice.Reason = window.String(), shared
	}
	return advice, advice.Freshness != ""
}
