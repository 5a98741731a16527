package pipeline

import (
	"context"
	"errors"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

// Source is where the answer to a checked read came from. It is a metric label.
type Source string

// The sources. A read without a check has none.
const (
	Kept    Source = "kept"    // nothing that the answer depends on has changed
	Updated Source = "updated" // the server has recomputed only what changed
	Fresh   Source = "fresh"   // the server has run the read in full
)

// check is the one that a read has passed, on the server that is to answer it.
type check struct {
	upstream *pool.Upstream
	since    time.Time // it began after this
	state    *reads.State
	// after is that of a second check, if one was made once the read's rows had been read.
	after *reads.State
}

// prepareCheck reports whether a check could spare the read its run.
func (j *Job) prepareCheck(ctx context.Context) bool {
	if j.stmt.NoCache || j.window > 0 && j.pipeline.config.Answers.Has(j.windowRead()) {
		return false
	}
	var err error
	if j.dependencies, err = j.keepable(ctx); err != nil {
		j.noteUnchecked(err)
	}
	return err == nil
}

// keepable returns an *Unkeepable if the request or its SQL rules a check out.
func (j *Job) keepable(ctx context.Context) (*reads.Dependencies, error) {
	dependencies, err := j.read.Dependencies()
	switch {
	case err != nil:
		return nil, err
	case j.pipeline.reads.IsOff(reads.KeptAnswer, dependencies.Tables...):
		return nil, &reads.Unkeepable{Reason: turnedOff, Cause: "the audit has turned kept answers off for one of its tables"}
	}
	return dependencies, j.separateFromRequest(ctx)
}

// noteUnchecked gives no reason for an answer that its freshness window keeps all the same.
func (j *Job) noteUnchecked(err error) {
	if j.window > 0 {
		return
	}
	j.unkept = reads.Unchecked
	if unkeepable, ok := errors.AsType[*reads.Unkeepable](err); ok {
		j.unkept = unkeepable.Reason
	}
}

// shareChecked makes the check on each server that is tried, once that has caught up if it must.
func (j *Job) shareChecked(ctx context.Context, advice answers.Advice) (Result, error) {
	return j.try(ctx, func(ctx context.Context, attempt failover.Attempt) (Result, error) {
		send := func(ctx context.Context, recording *answers.Recording) (Result, error) {
			// On another server, the read begins again from its plan.
			defer func(sql string, settings []statement.Setting) { j.SQL, j.Settings = sql, settings }(j.SQL, j.Settings)
			if j.check != nil {
				if err := j.useStates(ctx, advice.RowsRead); err != nil {
					return Result{}, err
				}
			}
			return j.client.Relay(ctx, attempt, recording)
		}
		if err := j.makeCheck(ctx, attempt.Upstream); err != nil {
			return Result{}, err
		}
		cache := j.pipeline.config.Answers
		switch {
		case j.window > 0:
			read := j.windowRead()
			if read.Uncounted = j.check != nil; j.check != nil {
				cache.Renew(read.Key, j.check.state.Digest, j.check.since)
			}
			return j.answer(ctx, read, send)
		case j.check != nil:
			// Replicas differ in their users' ids and for a time in their parts, so each has its own answer.
			read := answers.Read{Key: j.key(attempt.Upstream.Name()), Validator: j.check.state.Digest, Planned: j.began, Uncounted: true}
			if advice.Keep || cache.Has(read) {
				return j.answer(ctx, read, send)
			}
		}
		return j.timed(send)(ctx, nil)
	})
}

// makeCheck fails only if the client has cancelled. After any other failure the read runs without a check.
func (j *Job) makeCheck(ctx context.Context, upstream *pool.Upstream) error {
	j.check, j.source, j.fromStates = nil, "", ""
	since := j.read.Began()
	if len(j.read.Latest) > 0 {
		since = j.pipeline.config.Catalog.Now()
	}
	waiting, stop := j.client.Watch(ctx)
	defer stop()
	state, err := j.stateOn(waiting, upstream, since)
	if err != nil {
		j.noteUnchecked(err)
		return waiting.Err()
	}
	j.check, j.source = &check{upstream: upstream, since: since, state: state}, Fresh
	return nil
}

func (j *Job) stateOn(ctx context.Context, upstream *pool.Upstream, since time.Time) (*reads.State, error) {
	state, err := j.dependencies.Check(ctx, upstream, since)
	if err == nil && j.dependencies.Replicated() {
		// Behind a load balancer, the read may reach a replica that lacks the parts which the check has seen.
		err = j.pipeline.replicas.OneServer(ctx, upstream, j.stmt, since)
	}
	return state, err
}

// confirmedState checks again once the query has ended, and returns zero unless it finds the same state.
// An answer could otherwise hold the rows of an insert whose partition is dropped before the next check.
func (j *Job) confirmedState(ctx context.Context) answers.Validator {
	if j.check == nil {
		return answers.Validator{}
	}
	after, err := j.check.after, error(nil)
	if after == nil {
		after, err = j.dependencies.Check(ctx, j.check.upstream, j.pipeline.config.Catalog.Now())
	}
	if err != nil || after.Digest != j.check.state.Digest {
		return answers.Validator{}
	}
	return after.Digest
}

// explainKeeping makes a check, and returns the error that would rule one out for a running proxy.
func (j *Job) explainKeeping(ctx context.Context) error {
	dependencies, err := j.keepable(ctx)
	if err == nil {
		_, err = dependencies.Check(ctx, nil, j.read.Began())
	}
	return err
}
