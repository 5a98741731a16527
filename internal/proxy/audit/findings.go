package audit

import (
	"context"
	"time"

	"chproxy-dedup/internal/tools/doctor"
)

// doctor runs at most once in findingsPeriod, and gets at most half of the budget.
const findingsPeriod = 10 * time.Second

func (a *Auditor) findingsAreDueLocked(now time.Time) bool {
	current := a.Policy()
	return current.Catalog.User != "" && a.Catalog.Now().Sub(a.findingsRead) >= findingsPeriod && a.findings.isDue(now, current.Audit.Budget/2)
}

// refreshFindings keeps the last ones if doctor cannot run.
func (a *Auditor) refreshFindings(ctx context.Context) {
	a.mu.Lock()
	a.findingsRead = a.Catalog.Now()
	a.mu.Unlock()
	account := a.Catalog.Account()
	if account == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	report, err := doctor.Run(ctx, doctor.Options{Policy: a.Policy(), Cluster: a.Cluster, Login: account.Login()})
	if err != nil {
		a.Metrics.AuditsSkipped.WithLabelValues("findings").Inc()
		return
	}
	counts := map[[2]string]float64{}
	for _, finding := range report.Findings {
		counts[[2]string{string(finding.ID), string(finding.Severity)}]++
	}
	for _, finding := range a.Report().Findings {
		counts[[2]string{string(finding.ID), string(finding.Severity)}] += 0 // one that has gone falls to zero
	}
	a.results.setFindings(report.Findings)
	for labels, count := range counts {
		a.Metrics.Findings.WithLabelValues(labels[:]...).Set(count)
	}
}
