package pipeline

import (
	"context"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/reads/states"
	"chproxy-dedup/policy"
)

// heldStates are good while the definitions, the caller's rights and the policy stay the same.
type heldStates struct {
	states.Kept
	basis  answers.Validator
	policy *policy.Policy
}

// useStates has a checked read without a kept answer sent as a merge of kept states, if it has them or can gain by them.
// It fails only if the client has cancelled. After any other failure the read runs in full.
func (j *Job) useStates(ctx context.Context, rowsRead uint64) error {
	cache, table := j.pipeline.config.Answers, j.dependencies.Tables[0]
	if len(j.dependencies.Tables) > 1 || j.pipeline.reads.IsOff(reads.KeptStates, table) {
		return nil
	}
	key := answers.KeyOf(j.sessionless, "states", j.check.upstream.Name())
	held, _ := cache.Held(key).(heldStates)
	if held.basis != j.check.state.Basis || held.policy != j.Policy {
		held = heldStates{basis: j.check.state.Basis, policy: j.Policy}
	}
	waiting, stop := j.client.Watch(ctx)
	defer stop()
	hadStates := held.HasStates()
	next, err := held.Update(waiting, j.check.state.Contents[table.Name], cache.Repeats.Forced(), func() (states.Read, error) {
		read, err := j.pipeline.reads.StatesRead(waiting, j.dependencies, j.sessionless, j.who, j.check.upstream)
		read.RowsRead = rowsRead
		return read, err
	})
	if waiting.Err() != nil {
		return waiting.Err()
	}
	if err != nil {
		j.pipeline.config.Log.Debug("the read runs without kept states", "table", table.Name.String(), "cause", j.withoutValues(err.Error()))
	} else if next.Answer() != "" {
		if !j.confirmStates(waiting, next) {
			return waiting.Err()
		}
		if !j.sendInstead(next.Answer()) {
			next = states.Paused()
		} else if hadStates {
			j.source = Updated
		}
	}
	if held.Kept = next; !cache.Hold(key, held, held.Bytes()) {
		held.Kept = states.Paused()
		cache.Hold(key, held, 0)
	}
	return nil
}

// confirmStates checks again, for a mutation, an update or a change of rights that the states may show in part.
func (j *Job) confirmStates(ctx context.Context, kept states.Kept) bool {
	after, err := j.dependencies.Check(ctx, j.check.upstream, j.pipeline.config.Catalog.Now())
	if err != nil || after.Basis != j.check.state.Basis || !kept.Fits(after.Contents[j.dependencies.Tables[0].Name]) {
		return false
	}
	j.check.after = after
	return true
}

// sendInstead puts other SQL in the place of the plan's, and reports false if there is no room for it.
func (j *Job) sendInstead(sql string) bool {
	planned, settings := j.SQL, j.Settings
	if j.SQL = sql; j.sign() != nil {
		j.SQL, j.Settings, j.check.after = planned, settings, nil
		return false
	}
	j.fromStates = sql
	return true
}
