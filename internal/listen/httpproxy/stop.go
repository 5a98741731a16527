package httpproxy

import (
	"context"
	"time"

	"github.com/google/uuid"

	"chproxy-dedup/internal/sql/sqltext"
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

// stop kills a read that nobody waits for. On its own the server notices a closed connection only when it next writes to it.
func (x *exchange) stop(upstream *pool.Upstream, queryID string) {
	if queryID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.ctx), stopTimeout)
	defer cancel()
	user := x.request.statement.Login.User
	sql := "KILL QUERY WHERE query_id = " + sqltext.QuoteString(queryID) + " AND user = " + sqltext.QuoteString(user) + " FORMAT Null"
	reply, err := x.request.question(sql).do(ctx, upstream)
	if err != nil {
		x.Log.Debug("could not stop a read whose client left", "upstream", upstream.Name(), "cause", err)
		return
	}
	reply.Close()
}
