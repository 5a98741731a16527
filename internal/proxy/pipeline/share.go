package pipeline

import (
	"context"
	"time"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
)

// sender runs the read, and streams the reply through the recording unless that is nil.
type sender func(context.Context, *answers.Recording) (Result, error)

// share answers a read whose answer may be kept, by a freshness window or by a check.
func (j *Job) share(ctx context.Context) (result Result, err error) {
	cache := j.pipeline.config.Answers
	id := cache.Repeats.ID(j.stmt)
	advice, began := cache.Repeats.Advise(id), time.Now()
	switch {
	case advice.Check && j.prepareCheck(ctx):
		result, err = j.shareChecked(ctx, advice)
	case j.window > 0:
		result, err = j.answer(ctx, j.windowRead(), j.relay)
	default:
		result, err = j.timed(j.relay)(ctx, nil)
	}
	switch took := time.Since(began); {
	case j.source == Kept || j.source == Updated:
		cache.Repeats.NoteShortcut(id, took)
	case j.fromStates != "": // the first states cost a full run, and are to pay later
	case !j.cached:
		cache.Repeats.NoteRun(id, answers.Run{
			QueryTime: j.queryTime, CheckTime: took - j.queryTime, RowsRead: result.RowsRead, BytesRead: result.BytesRead,
			Fits: err == nil && result.Complete() && result.ReplyBytes <= cache.MaxAnswerBytes(), Kept: j.keptWithState,
		})
	}
	return result, err
}

// timed notes how long the server takes over the read itself.
func (j *Job) timed(send sender) sender {
	return func(ctx context.Context, recording *answers.Recording) (Result, error) {
		began := time.Now()
		defer func() { j.queryTime = time.Since(began) }()
		return send(ctx, recording)
	}
}

// answer gives the client a kept answer, or that of an equal read under way, or else sends the read and records its reply.
func (j *Job) answer(ctx context.Context, read answers.Read, send sender) (Result, error) {
	waiting, stop := j.client.Watch(ctx)
	answer, recording, err := j.pipeline.config.Answers.Lookup(waiting, read)
	stop()
	if err != nil {
		return Result{}, err
	}
	if answer == nil {
		return j.recordAnswer(ctx, recording, j.timed(send))
	}
	defer answer.Close()
	// The server has checked a session's login when it told its state.
	if j.stmt.Session == nil {
		if err := j.client.Recheck(ctx); err != nil {
			return Result{}, err
		}
	}
	j.cached = true
	asOf := answer.AsOf()
	if j.check != nil {
		j.source = Kept
		asOf = j.check.since
	}
	return Result{}, j.client.Replay(&answers.Answer{Header: answer.Header, Reply: answer.Reply, Started: asOf})
}

// recordAnswer runs the read, and ends its recording.
func (j *Job) recordAnswer(ctx context.Context, recording *answers.Recording, send sender) (Result, error) {
	// After a panic, this frees the readers who wait for the answer.
	defer func() { _ = recording.Finish(answers.Failed) }()
	// The validator may be a few seconds old. Rows read under a grant that came and went since must not be kept under it.
	if j.window > 0 && !j.read.RightsHold(ctx) {
		_ = recording.Finish(answers.Failed) // it has no client yet
		j.unkept = reads.RightsUnknown
		return send(ctx, nil)
	}
	result, err := send(ctx, recording)
	ending, unkept := answers.Failed, incomplete
	switch {
	case err == nil && result.Complete():
		if recording.State = j.confirmedState(ctx); j.window > 0 || recording.State != (answers.Validator{}) {
			ending = answers.Complete
		} else {
			unkept = reads.Changing
		}
	case result.Abandoned || ctx.Err() != nil:
		ending = answers.Abandoned
	}
	undelivered := recording.Finish(ending)
	if ending != answers.Complete {
		j.countUnkept(unkept)
	} else if !recording.Kept() {
		j.countUnkept(tooLarge)
	}
	j.keptWithState = recording.Kept() && recording.State != (answers.Validator{})
	if undelivered != nil && err == nil {
		return result, undelivered
	}
	return result, err
}
