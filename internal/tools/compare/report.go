package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/policy"
)

// Report is the outcome of a comparison. Its JSON keys are public.
type Report struct {
	Coverage Coverage  `json:"coverage"`
	Reads    []Read    `json:"reads"`
	Tables   []Summary `json:"tables"`
	// Advice is the changes to the policy that follow.
	Advice     []Advice `json:"advice"`
	Notes      []string `json:"notes,omitempty"`
	Incomplete bool     `json:"incomplete,omitempty"`
}

// Coverage says when and where the reads ran, and from which they were chosen.
type Coverage struct {
	Time          time.Time    `json:"time"`
	Server        string       `json:"server"`
	ServerVersion string       `json:"server_version"`
	Log           *LogCoverage `json:"query_log,omitempty"`
}

// LogCoverage is how much of the query log's reads of tables was taken.
type LogCoverage struct {
	From    time.Time `json:"from"`
	Sources []string  `json:"sources"`
	// ShapesLeftOut is a lower bound if there are several sources.
	ShapesLeftOut uint64 `json:"shapes_left_out"`
	Runs          uint64 `json:"runs"`
	RunsTaken     uint64 `json:"runs_taken"`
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

// compared are the verdicts of a read that ran in all its forms, the gravest first.
var compared = []Verdict{Fault, Differs, Unsettled, Same}

// Read is the statements of one shape.
type Read struct {
	SQL       string  `json:"sql"`
	Differs   bool    `json:"differs"` // an exact answer is not the raw one
	Verdict   Verdict `json:"verdict"`
	Detail    string  `json:"detail,omitempty"`
	User      string  `json:"user"`
	Caller    string  `json:"caller"`
	Runs      uint64  `json:"runs"`
	Rewritten uint64  `json:"rewritten_runs"`
	Repeats   uint64  `json:"repeats"`
	// Tried counts the statements that were compared, and Wrong those whose raw answer differed.
	Tried  int     `json:"statements_tried"`
	Wrong  int     `json:"statements_wrong"`
	Tables []Table `json:"tables"`
	// Difference sets the raw answers against the exact ones, over all statements tried. It is nil unless one differed.
	Difference *answerdiff.Difference `json:"difference,omitempty"`
	// Error is the greatest [answerdiff.Difference.Size] of any one statement.
	Error float64 `json:"error"`
	Cost  *Costs  `json:"cost,omitempty"` // of the first statement

	// gravest is the outcome that gave the verdict, worstSQL its statement, and sum the differences so far.
	gravest  outcome
	worstSQL string
	sum      answerdiff.Difference
}

func (r *Read) add(found outcome) {
	if r.Tried++; r.Tried == 1 {
		r.Tables, r.Cost = found.tables, found.costs
	}
	size := 0.0
	if found.raw != nil {
		r.sum.Add(found.raw)
	}
	if found.differs {
		size = found.raw.Size()
		r.Wrong++
		r.Differs = true
	}
	if r.Differs {
		r.Difference = new(r.sum)
	}
	rank, gravestRank := slices.Index(compared, found.verdict), slices.Index(compared, r.Verdict)
	if r.Tried == 1 || rank < gravestRank || rank == gravestRank && size > r.Error {
		r.Verdict, r.gravest, r.worstSQL = found.verdict, found, found.sql
	}
	r.Error = max(r.Error, size)
}

// Table is one that an exact read deduplicates, with what the policy gives the caller.
type Table struct {
	Name      string `json:"table"`
	Caller    string `json:"caller"`
	Freshness string `json:"freshness,omitempty"`
	Form      string `json:"form,omitempty"`
}

// Costs are those of a read's three forms.
type Costs struct {
	Raw       trial.Cost `json:"raw"`
	Rewritten trial.Cost `json:"rewritten"`
	Plain     trial.Cost `json:"plain"` // FINAL, wherever the engine has it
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
	// LargestError is the greatest [Read.Error].
	LargestError float64 `json:"largest_error"`
	// The server's CPU time for all runs, in each form.
	RawSeconds       float64 `json:"raw_cpu_seconds"`
	RewrittenSeconds float64 `json:"rewritten_cpu_seconds"`
	PlainSeconds     float64 `json:"plain_cpu_seconds"`

	// rightWhenRaw leaves out of Same the reads that may deduplicate by themselves.
	rightWhenRaw int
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
		if advice, ok := summary.advice(report.neverDiffered(summary.Name)); ok {
			report.Advice = append(report.Advice, advice)
		}
	}
	return report
}

// neverDiffered reports whether every caller's reads of a table that were compared had the same answer raw.
func (r *Report) neverDiffered(table string) bool {
	return !slices.ContainsFunc(r.Tables, func(s Summary) bool { return s.Name == table && s.Same+s.Refused < s.Reads })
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
		s.LargestError = max(s.LargestError, read.Error)
	case read.Verdict == Same:
		s.Same++
		if !read.gravest.picksOwnRows {
			s.rightWhenRaw++
		}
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

// Compared returns how many reads were run in all their forms, or needed no other.
func (r *Report) Compared() (n int) {
	for _, verdict := range compared {
		n += r.Count(verdict)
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

// advice suggests a freshness window once it would answer half of the runs.
func (s *Summary) advice(neverDiffered bool) (Advice, bool) {
	advice := Advice{Table: s.Name, Caller: s.Caller}
	eventual, exact := policy.Eventual.String(), policy.Exact.String()
	windowPays := s.Repeats > 0 && 2*s.Repeats >= s.Runs
	shared := fmt.Sprintf("%s of %s runs repeated an equal one within %s", formatCount(s.Repeats), formatCount(s.Runs), freshnessWindow)
	wrong := fmt.Sprintf("the raw answer is wrong for %d of %s", s.Differ, counted(s.Reads, "read"))
	switch {
	case s.Freshness == eventual && s.Differ > 0 && windowPays:
		advice.Freshness, advice.Reason = freshnessWindow.String(), wrong+", and "+shared
	case s.Freshness == eventual && s.Differ > 0:
		advice.Freshness, advice.Reason = exact, wrong
	case s.Freshness != eventual && s.rightWhenRaw == s.Reads && neverDiffered:
		advice.Freshness = eventual
		advice.Reason = "exactness changed no answer this time. Compare again just after a load, before you rely on that"
	case s.Freshness == exact && windowPays:
		advice.Freshness, advice.Reason = freshnessWindow.String(), shared
	}
	return advice, advice.Freshness != ""
}
