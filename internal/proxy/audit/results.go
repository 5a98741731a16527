package audit

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/tools/doctor"
)

// Verdict is the outcome of one check. It is a metric label.
type Verdict string

// The verdicts. The first two are for an exact read, and the next two for an eventual one.
const (
	Confirmed Verdict = "confirmed"
	Fault     Verdict = "fault"
	Same      Verdict = "same"
	Differs   Verdict = "differs"
	// Unsettled is for a difference that changing data, or the SQL itself, may explain.
	Unsettled Verdict = "unsettled"
)

const maxTallies = 2000

// Report is what the audit has found since the start. It holds no value of any answer.
type Report struct {
	// Tallies have those with the most wrong answers first.
	Tallies []Tally
	Faults  []TurnedOff
	// Findings are doctor's as of FindingsTime, which is zero if it has not run.
	Findings     []doctor.Finding
	FindingsTime time.Time
}

// Tally counts the checks of one caller's reads of one table.
type Tally struct {
	Table, Caller                               string
	Confirmed, Faults, Same, Differs, Unsettled int
	// WorstError is relative to the true answer.
	WorstError float64
}

// results is safe for concurrent use.
type results struct {
	mu      sync.Mutex
	tallies map[[2]string]Tally
	rest    Report
}

func (a *Auditor) count(table, caller string, verdict Verdict, size float64) {
	table = metrics.Label(table)
	a.results.add(table, caller, verdict, size)
	if verdict == Differs || verdict == Fault {
		a.Metrics.AuditError.WithLabelValues(caller).Observe(size)
	}
	a.Metrics.Audits.WithLabelValues(table, caller, string(verdict)).Inc()
}

func (r *results) add(table, caller string, verdict Verdict, size float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tallies == nil {
		r.tallies = map[[2]string]Tally{}
	}
	if _, known := r.tallies[[2]string{table, caller}]; !known && len(r.tallies) >= maxTallies {
		table = metrics.OtherTables
	}
	t := r.tallies[[2]string{table, caller}]
	*map[Verdict]*int{Confirmed: &t.Confirmed, Fault: &t.Faults, Same: &t.Same, Differs: &t.Differs, Unsettled: &t.Unsettled}[verdict]++
	t.Table, t.Caller, t.WorstError = table, caller, max(t.WorstError, size)
	r.tallies[[2]string{table, caller}] = t
}

func (r *results) addFault(fault TurnedOff) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.rest.Faults, func(known TurnedOff) bool { return known.Use == fault.Use }) {
		r.rest.Faults = append(slices.Clip(r.rest.Faults), fault)
	}
}

func (r *results) setFindings(findings []doctor.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rest.Findings, r.rest.FindingsTime = findings, time.Now()
}

// Report returns slices that the caller may modify.
func (a *Auditor) Report() Report {
	a.results.mu.Lock()
	defer a.results.mu.Unlock()
	report := a.results.rest
	report.Faults, report.Findings = slices.Clone(report.Faults), slices.Clone(report.Findings)
	report.Tallies = slices.SortedFunc(maps.Values(a.results.tallies), func(x, y Tally) int {
		return cmp.Or(cmp.Compare(y.Faults, x.Faults), cmp.Compare(y.Differs, x.Differs), cmp.Compare(x.Table, y.Table), cmp.Compare(x.Caller, y.Caller))
	})
	return report
}
