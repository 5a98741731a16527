package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

const (
	// memoryPatience is how many handshake timeouts a request waits for memory.
	memoryPatience = 3
	// maxRepeats is how often a read that DDL has overtaken is planned again.
	maxRepeats = 3
)

// Client is a listener's side of one statement. Its methods send what the
// job's [Decision] says. After an error, the listener tells its client.
type Client interface {
	Place() Place
	// Relay makes one attempt, and streams the reply to the client: through the
	// recording, unless that is nil. The server's exception is a reply like any other.
	Relay(context.Context, failover.Attempt, *answers.Recording) (Result, error)
	// Upload carries an insert's data for its plan, and answers the client.
	Upload(context.Context, *insert.Plan) (Result, error)

	// Collect makes one attempt, and holds the reply. The server's exception is
	// its error. Calls for different servers may overlap.
	Collect(context.Context, failover.Attempt) (*answers.Answer, error)
	// Merge makes one reply of those that Collect has returned.
	Merge([]*answers.Answer) *answers.Answer
	// Replay gives the client a reply that is held.
	Replay(*answers.Answer) error

	// WireFormat names all that a reply's bytes depend on, besides the statement.
	WireFormat() []string
	// Recheck has the server check the login, unless it did so for this connection.
	Recheck(context.Context) error
	// Watch returns a context that also ends when the client cancels, until stop.
	Watch(context.Context) (_ context.Context, stop func())
}

// Result is how a server's reply ended.
type Result struct {
	Failed bool
	Code   proto.Error // of the server's exception, if it is known
	// Abandoned tells that the client cancelled or left.
	Abandoned bool
	// Unmeasured tells that the reply was copied unread, so its end was not seen.
	Unmeasured          bool
	Deduplicated        bool // the server dropped inserted blocks as repeats
	RowsRead, BytesRead uint64
	// ReplyBytes is set over HTTP, where the server buffers a reply that is recorded.
	ReplyBytes int64
}

// Complete reports whether the reply is a whole answer.
func (r Result) Complete() bool { return !r.Failed && !r.Abandoned && !r.Unmeasured }

// Job is the life of one request. A listener has it admitted, reads the
// statement, runs it and ends it. It is used by one goroutine at a time.
type Job struct {
	Decision
	// Policy is the one in force at admission.
	Policy *policy.Policy
	// Memory is charged for all that is held for the request, until End.
	Memory *memory.Hold

	pipeline *Pipeline
	ctx      context.Context // of Run
	stmt     *statement.Statement
	client   Client
	began    time.Time
	pose     *Pose // set by Explain

	planningBytes int64 // of Memory, until the statement is decided
	cannotPlan    error // there is room to send it, but not to plan it

	repeats  int // of the decision
	change   *catalog.Change
	decided  bool
	refusal  *statement.Refusal // in a dry run, the one that was not sent
	failure  *statement.Refusal // an error of the proxy's own that is no refusal
	upstream *pool.Upstream     // of the last attempt that may have arrived
	cached   bool               // answered without a query of its own
	finished bool
}

// Admit begins a request. authenticate has the server check the login, unless it has,
// and names the user. Until then the request can hold little, and plans nothing.
func (p *Pipeline) Admit(ctx context.Context, protocol statement.Protocol, authenticate func() (user string, _ error)) *Job {
	current := p.Policy()
	return &Job{
		Decision: Decision{caller: "other"},
		Policy:   current,
		Memory:   p.config.Memory.Request(ctx, memoryPatience*current.Limits.HandshakeTimeout, authenticate),
		pipeline: p,
		stmt:     &statement.Statement{Protocol: protocol},
		began:    time.Now(),
	}
}

// Run decides about a statement, and has the client carry it out.
func (j *Job) Run(ctx context.Context, stmt *statement.Statement, client Client) error {
	j.ctx, j.stmt, j.client = ctx, stmt, client
	j.began = time.Now()
	if err := j.scan(); err != nil {
		return err
	}
	for {
		if err := j.decide(ctx); err != nil {
			return err
		}
		result, err := j.execute(ctx)
		if err == nil {
			j.Finish(result)
		}
		if !errors.Is(err, reads.ErrOvertaken) || j.repeats == maxRepeats {
			return err
		}
		if err := j.beginAgain(); err != nil {
			return err
		}
	}
}

func (j *Job) beginAgain() error {
	j.repeats++
	j.Decision, j.decided = Decision{text: j.text, caller: j.caller}, false
	return j.Memory.Take(j.planningBytes)
}

// Confirm is called when the server begins its answer, with the code of its exception or 0, and before the
// client gets any of it. After an error the answer is dropped: the statement was planned for tables that have changed.
func (j *Job) Confirm(ctx context.Context, code proto.Error) error {
	if !j.ReadOnly {
		return nil
	}
	// SQL that was written for another definition can fail in many ways, such as FINAL on a plain table.
	return j.confirmPlan(ctx, code != 0 && !slices.Contains(unrelatedToPlan, code) && j.outcome() == Rewritten)
}

var unrelatedToPlan = []proto.Error{
	proto.ErrQueryWasCancelled, proto.ErrTimeoutExceeded, proto.ErrTooManySimultaneousQueries, proto.ErrQuotaExpired,
	proto.ErrMemoryLimitExceeded, proto.ErrAuthenticationFailed,
}

// confirmPlan looks for DDL through this instance, and with askServer for DDL past it too.
func (j *Job) confirmPlan(ctx context.Context, askServer bool) error {
	switch {
	case j.read == nil || j.Policy.DryRun:
		return nil
	case askServer && j.read.Outdated(ctx):
		return reads.ErrOvertaken
	}
	return j.read.Confirm(ctx)
}

// Decided reports whether the statement got as far as being sent.
func (j *Job) Decided() bool { return j.decided }

func (j *Job) execute(ctx context.Context) (Result, error) {
	if !j.ReadOnly {
		// What cannot be repeated is confirmed as late as it can be.
		if err := j.confirmPlan(ctx, true); err != nil {
			return Result{}, err
		}
		if j.stmt.Session != nil {
			defer j.stmt.Session.Forget()
		}
	}
	if j.text.Kind.ChangesSchema() {
		j.change = j.pipeline.config.Catalog.Begin(ctx, j.stmt, j.text)
	}
	switch {
	case j.insert != nil && j.insert.Held && !j.stmt.Opaque:
		return j.client.Upload(ctx, j.insert)
	case j.insert != nil && j.insert.Held:
		j.insert.Relay()
	case j.isBroadcast():
		return Result{}, j.broadcast(ctx)
	case j.mayShare():
		return j.share(ctx)
	}
	return j.relay(ctx, nil)
}

// relay sends the statement until a server replies to it.
func (j *Job) relay(ctx context.Context, recording *answers.Recording) (Result, error) {
	return j.try(ctx, func(ctx context.Context, attempt failover.Attempt) (Result, error) {
		return j.client.Relay(ctx, attempt, recording)
	})
}

// try makes one attempt after another along the statement's route.
func (j *Job) try(ctx context.Context, send func(context.Context, failover.Attempt) (Result, error)) (result Result, err error) {
	var key string
	if j.insert != nil && !j.Policy.DryRun {
		key = j.insert.ClientToken
	}
	counted := false
	err = j.Route(key).Try(ctx, func(ctx context.Context, attempt failover.Attempt) (err error) {
		if attempt.Again && j.ReadOnly && !counted {
			counted = true
			j.pipeline.config.Metrics.ReadRetries.WithLabelValues(string(j.stmt.Protocol)).Inc()
		}
		attempt.Again = attempt.Again || j.repeats > 0
		result, err = send(ctx, attempt)
		return err
	})
	return result, err
}

// RequestBytes is what a request holds beside its text and its large buffers: stacks, small buffers and descriptors.
const RequestBytes = 24 << 10

// End closes the job, with the error that the client is told, if any. A
// request that never became a statement is counted only if it has one. End may be called again.
func (j *Job) End(err error) {
	defer j.Memory.Release()
	if !j.finished && (err != nil || j.decided) {
		j.Finish(j.resultOf(err))
	}
}
