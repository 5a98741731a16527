package pipeline

import (
	"context"
	"slices"

	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// Audit returns what checks a sample of the reads, once it runs.
func (p *Pipeline) Audit() *audit.Auditor { return p.auditor }

// offerToAudit does no I/O.
func (j *Job) offerToAudit(record Record, result Result) {
	if j.Policy.Audit.Budget == 0 || !j.decided {
		return
	}
	defer j.pipeline.auditor.Wake()
	if j.text.Kind != sqltext.Select || !j.text.Reads || result.Failed || result.Abandoned || len(j.stmt.SQL) > audit.MaxSQLBytes {
		return
	}
	mayBeStale := j.read == nil || j.Policy.DryRun ||
		slices.ContainsFunc(j.read.Tables, func(table reads.Table) bool { return table.Freshness == policy.Eventual.String() })
	if mayBeStale || j.source == Kept || j.fromStates != "" || len(j.read.CheaperForms()) > 0 {
		j.pipeline.auditor.Offer(audit.Kind{Shape: j.text.ShapeHash(), Caller: j.caller, Treatment: record.treatment() + string(j.source)}, j.sample)
	}
}

func (j *Job) sample() audit.Sample {
	exact := j.claimed
	exact.Hint = new(policy.Exact)
	sample := audit.Sample{
		Statement: j.sessionless, Who: j.who, Exact: j.Policy.Identify(exact), Upstream: j.upstream,
		Served: trial.Form{SQL: j.stmt.SQL}, DryRun: j.Policy.DryRun,
	}
	switch {
	case j.stmt.HasTables:
		sample.Statement = nil
	case j.stmt.Session == nil:
		sample.Statement = j.stmt
	case sample.Statement == nil && j.read != nil && len(j.text.Placeholders()) == 0: // planning has asked for the state
		sample.Statement = j.read.OutsideSession(j.ctx, j.stmt, j.text)
	}
	if j.read == nil || j.Policy.DryRun {
		return sample
	}
	sample.Served, sample.Forms = trial.FormOf(j.read), j.read.CheaperForms()
	switch {
	case j.source == Kept:
		sample.Kept, sample.Upstream = j.kept(reads.KeptAnswer), j.check.upstream
	case j.fromStates != "":
		sample.Kept, sample.Served, sample.Forms = j.kept(reads.KeptStates), trial.Form{SQL: j.fromStates}, nil
	}
	return sample
}

func (j *Job) kept(shortcut reads.Shortcut) *audit.Kept {
	dependencies, check, tables := j.dependencies, j.check, j.pipeline.config.Catalog
	return &audit.Kept{
		Shortcut: shortcut, Tables: dependencies.Tables, Key: j.key(check.upstream.Name()), State: check.state.Digest,
		Unchanged: func(ctx context.Context) bool {
			state, err := dependencies.Check(ctx, check.upstream, tables.Now())
			return err == nil && state.Digest == check.state.Digest
		},
	}
}
