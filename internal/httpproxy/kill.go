package httpproxy

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"

	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/pool"
)

const stopTimeout = 5 * time.Second

// nameForStopping returns the id by which a read can be stopped, and gives it
// one as the server would if it has none. It returns nothing if the client may
// hand its id on to the next query, which must not be hit.
func (r *request) nameForStopping(c *call) string {
	if r.statement.QueryID == "" {
		id := uuid.NewString()
		c.params = c.params.with("query_id", id)
		return id
	}
	if replace, err := r.flag("replace_running_query"); replace || err != nil {
		return ""
	}
	return r.statement.QueryID
}

// stopAbandoned kills a read whose client has left. On its own the server
// notices a closed connection only when it next writes to it.
func (x *exchange) stopAbandoned(upstream *pool.Upstream, queryID string) {
	if queryID == "" || !x.left() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.ctx), stopTimeout)
	defer cancel()
	sql := "KILL QUERY WHERE query_id = " + sqltext.QuoteString(queryID) + " AND user = " + sqltext.QuoteString(x.request.statement.Login.User) + " FORMAT Null"
	reply, err := x.request.question(sql).do(ctx, upstream)
	if err != nil {
		x.Log.Debug("could not stop a read whose client left", "upstream", upstream.Name(), "cause", err)
		return
	}
	reply.Close()
}

// broadcast sends KILL QUERY to every server, since any may run the query.
// Answers in an arbitrary format cannot be joined, so the client gets one: see best.
func (x *exchange) broadcast(decision *pipeline.Decision) (pipeline.Result, error) {
	upstreams := x.Cluster.Upstreams()
	answers, errs := make([]*heldReply, len(upstreams)), make([]error, len(upstreams))
	home := x.upstreams("")[0]
	var sent sync.WaitGroup
	for i, upstream := range upstreams {
		sent.Go(func() { answers[i], errs[i] = x.sendKill(upstream, upstream == home, decision) })
	}
	sent.Wait()
	answer := best(answers)
	if answer == nil {
		return pipeline.Result{}, errs[0]
	}
	answer.writeTo(x.client)
	return pipeline.Result{Failed: answer.failed}, nil
}

func (x *exchange) sendKill(upstream *pool.Upstream, isHome bool, decision *pipeline.Decision) (*heldReply, error) {
	c, err := x.request.call(message{sql: decision.SQL, settings: decision.Settings})
	if err != nil {
		return nil, err
	}
	if !isHome {
		c.params = c.params.without(sessionParams...)
	}
	ctx := x.ctx
	if !upstream.Up() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, stopTimeout)
		defer cancel()
	}
	reply, err := c.do(ctx, upstream)
	if err != nil {
		return nil, err
	}
	return reply.hold()
}

// best prefers an exception, since a query may have survived, and else the
// longest answer, which lists the most queries. It ignores nil answers.
func best(answers []*heldReply) *heldReply {
	var chosen *heldReply
	for _, answer := range answers {
		switch {
		case answer == nil:
		case answer.failed:
			return answer
		case chosen == nil || len(answer.body) > len(chosen.body):
			chosen = answer
		}
	}
	return chosen
}
