package pipeline

import (
	"context"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
)

// share answers a read with a freshness window: from a kept answer, from an equal read under way, or by running it.
func (j *Job) share(ctx context.Context) (Result, error) {
	waiting, stop := j.client.Watch(ctx)
	answer, recording, err := j.pipeline.config.Answers.Lookup(waiting, j.sharedRead())
	stop()
	if err != nil {
		return Result{}, err
	}
	if answer != nil {
		defer answer.Close()
		if err := j.client.Recheck(ctx); err != nil {
			return Result{}, err
		}
		j.cached = true
		return Result{}, j.client.Replay(answer)
	}
	return j.relayRecorded(ctx, recording)
}

// relayRecorded runs the read, and ends its recording.
func (j *Job) relayRecorded(ctx context.Context, recording *answers.Recording) (Result, error) {
	// After a panic, this frees the readers who wait for the answer.
	defer func() { _ = recording.Finish(answers.Failed) }()
	// The validator may be a few seconds old. Rows read under a grant that came and went since must not be kept under it.
	if !j.read.RightsHold(ctx) {
		_ = recording.Finish(answers.Failed) // it has no client yet
		j.unkept = reads.RightsUnknown
		return j.relay(ctx, nil)
	}
	result, err := j.relay(ctx, recording)
	ending := answers.Failed
	switch {
	case err == nil && result.Complete():
		ending = answers.Complete
	case result.Abandoned || ctx.Err() != nil:
		ending = answers.Abandoned
	}
	undelivered := recording.Finish(ending)
	if ending != answers.Complete {
		j.countUnkept(incomplete)
	} else if !recording.Kept() {
		j.countUnkept(tooLarge)
	}
	if undelivered != nil && err == nil {
		return result, undelivered
	}
	return result, err
}
