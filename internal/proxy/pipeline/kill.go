package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

func (j *Job) isBroadcast() bool {
	return j.text.Kind == sqltext.Kill && !j.stmt.Opaque && len(j.pipeline.config.Cluster.Upstreams()) > 1
}

// broadcast runs a KILL on every server at once, since any may have the query.
// One that cannot be reached is taken to run nothing. Any other failure is the
// client's answer, since its query may have survived.
func (j *Job) broadcast(ctx context.Context) error {
	route := routeOver(j.stmt.Protocol, j.pipeline.config.Cluster.Upstreams())
	replies, errs := make([]*answers.Answer, len(route.Upstreams)), make([]error, len(route.Upstreams))
	ctx, stop := j.client.Watch(ctx)
	var sent sync.WaitGroup
	for i := range route.Upstreams {
		sent.Go(func() {
			one := failover.Route{Upstreams: route.Upstreams[i : i+1]}
			errs[i] = one.Try(ctx, func(ctx context.Context, attempt failover.Attempt) (err error) {
				replies[i], err = j.client.Collect(ctx, attempt)
				return err
			})
		})
	}
	sent.Wait()
	cancelled := ctx.Err()
	stop()

	unreached := route.Refusal
	for _, err := range errs {
		if _, undialled := errors.AsType[*pool.DialError](err); undialled {
			j.pipeline.config.Log.Warn("a KILL did not reach an upstream", "cause", err)
			unreached = err
		} else if err != nil {
			return cmp.Or(cancelled, err)
		}
	}
	replies = slices.DeleteFunc(replies, func(reply *answers.Answer) bool { return reply == nil })
	if len(replies) == 0 {
		return unreached
	}
	return j.client.Replay(j.client.Merge(replies))
}
