package pipeline

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

// maxFixBytes bounds the DDL that is searched for the tables of open problems.
const maxFixBytes = 64 << 10

// Shapes returns the shapes of recent reads, the most expensive first.
func (p *Pipeline) Shapes() []journal.Shape { return p.shapes.Ranked(time.Now()) }

// ResetJournal forgets the open problems and the shapes.
func (p *Pipeline) ResetJournal() {
	p.config.Metrics.Problems.Reset()
	p.shapes.Reset()
}

// origin is the source of a statement's problems. The same user's next statement of that shape shows whether they are fixed.
type origin struct {
	user, caller string
	shape        uint64
}

// updateJournal keeps what the status page needs to explain a finished statement.
func (j *Job) updateJournal(record Record, result Result) {
	from := origin{user: record.User, caller: record.Caller}
	if j.text != nil {
		from.shape = j.text.ShapeHash()
	}
	succeeded := j.decided && !result.Failed && !result.Abandoned
	found := j.problems(record)
	if succeeded && j.insert != nil {
		found = append(found, j.observeHazards(record)...)
	}
	if len(found) > 0 || succeeded && j.refusal == nil {
		j.pipeline.config.Metrics.Problems.Observe(journal.SourceOf(from), found...)
	}
	if succeeded && j.text.Kind.ChangesSchema() && j.text.Kind != sqltext.Mutation && len(j.text.SQL) <= maxFixBytes {
		j.pipeline.config.Metrics.Problems.Changed("a statement changed the table", func(table string) bool {
			_, name, qualified := strings.Cut(table, ".")
			return qualified && j.text.MayName(name)
		})
	}
	if j.decided && j.text.Kind == sqltext.Select && (j.upstream != nil || j.cached) {
		j.pipeline.shapes.Add(journal.Read{
			Shape: from.shape, Caller: record.Caller, SQL: record.SQL, Treatment: record.treatment(),
			Kept: j.cached, Time: record.Duration, RowsRead: record.RowsRead,
		})
	}
}

func (r Record) problem(kind journal.Kind, reason, table, cause, remedy string) journal.Problem {
	return journal.Problem{Kind: kind, Reason: reason, Table: table, Cause: cause, Remedy: remedy, User: r.User, SQL: r.SQL}
}

func (j *Job) problems(record Record) (found []journal.Problem) {
	switch refusal := j.refusal; {
	case refusal != nil && refusal.Reason != statement.ClientGone.Label:
		kind := journal.Refused
		if record.DryRun {
			kind = journal.WouldBeRefused
		}
		return []journal.Problem{record.problem(kind, record.Reason, refusal.Table, record.Cause, record.Remedy)}
	case j.failure != nil && j.failure.Code == proto.ErrUnknownStatusOfInsert:
		cause := j.withoutValues(j.failure.Cause)
		return []journal.Problem{record.problem(journal.UnknownOutcome, "", j.failure.Table, cause, j.failure.Remedy)}
	}
	for _, table := range j.tables() {
		if table.Unsupported != "" {
			cause, remedy := j.withoutValues(table.Reason), j.withoutValues(table.Remedy)
			found = append(found, record.problem(journal.NotExact, table.Unsupported, table.Name, cause, remedy))
		}
	}
	return found
}

// observeHazards records those that lie in the insert's tables, which any writer's
// next insert shows to be fixed. It returns the others, which are the sender's.
func (j *Job) observeHazards(record Record) (ofSender []journal.Problem) {
	var ofTables []journal.Problem
	for _, hazard := range j.insert.Hazards() {
		problem := record.problem(journal.Unprotected, string(hazard.Reason), j.insert.Table, hazard.Cause, hazard.Remedy)
		if hazard.Table.Table != "" {
			problem.Table = hazard.Table.String()
		}
		if hazard.Reason.InTables() {
			ofTables = append(ofTables, problem)
		} else {
			ofSender = append(ofSender, problem)
		}
	}
	// A hazard of the sender's may have ended the search for others.
	if len(ofTables) > 0 || len(ofSender) == 0 {
		j.pipeline.config.Metrics.Problems.Observe(journal.SourceOf(j.insert.Table), ofTables...)
	}
	return ofSender
}

// treatment names the strategies and forms of a read, or else its outcome.
func (r Record) treatment() string {
	var used []string
	for _, table := range r.Tables {
		if words := table.Treatment(); words != "" && !slices.Contains(used, words) {
			used = append(used, words)
		}
	}
	return cmp.Or(strings.Join(used, "; "), string(r.Outcome))
}

// Treatment names the strategy, and the form unless it is the plain one.
func (t TableRecord) Treatment() string {
	if t.Form == "" || t.Form == "plain" {
		return t.Strategy
	}
	return strings.TrimPrefix(t.Strategy+", "+t.Form, ", ")
}
