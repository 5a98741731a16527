package httpproxy

import (
	"context"
	"net/http"
	"time"

	"chproxy-dedup/internal/gate"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// exchange is one request and its reply.
type exchange struct {
	*Server
	ctx context.Context // ends soon after the client has left
	// left reports that the client has closed its connection, or the sending half
	// of it, or was cut off by a drain.
	left    func() bool
	policy  *policy.Policy
	client  *client
	request *request
	// home is the server that holds the request's session, once it has answered.
	home *pool.Upstream
}

// serve returns an error only if the client has not been answered.
func (x *exchange) serve(r *http.Request) error {
	address, err := clientAddress(r, x.policy.Listen.TrustedProxies)
	if err != nil {
		return x.refuse(err)
	}
	if err := gate.RefusedFrom(connOf(r), address.Addr()); err != nil {
		x.client.Header().Set("Connection", "close")
		return err
	}
	if x.request, err = parseRequest(r, address); err != nil {
		return x.refuse(err)
	}
	if !x.request.runsSQL() {
		return x.servePage()
	}
	// net/http takes such a body for empty, and an INSERT would succeed without its rows.
	if r.Method == http.MethodPost && r.Header["Content-Length"] == nil && r.TransferEncoding == nil {
		x.client.Header().Set("Connection", "close")
		return x.refuse(lengthRequired())
	}
	room := &room{
		Allowance: x.textMemory.Allow(x.policy.Limits.MaxQueryBytes),
		limit:     int(x.policy.Limits.MaxQueryBytes),
		window:    window{ctx: x.ctx, patience: statementPatience * x.policy.Limits.HandshakeTimeout, shared: x.windowBytes},
	}
	defer room.Release()
	defer room.window.release()
	forms := x.Spools.New(x.policy.Spool)
	defer forms.Close()
	if err := x.request.readStatement(x.client, room, forms); err != nil {
		return x.refuse(err)
	}
	x.client.setPatience(dataPatience)
	return x.serveStatement(&x.request.statement)
}

func (x *exchange) serveStatement(stmt *statement.Statement) error {
	if x.request.inSession() {
		stmt.Session = statement.NewSession(x.askSession)
	}
	asked := time.Now()
	decision, err := x.Pipeline.Decide(x.ctx, stmt)
	if err != nil {
		return x.preferLoginError(err)
	}
	if x.request.unseenValues && decision.MayNeedExact {
		x.request.data = &valuesGuard{data: x.request.data}
	}
	if decision.MayNeedExact {
		err = stmt.CheckTemporary(x.ctx, decision.Text)
	}
	var result pipeline.Result
	switch {
	case err != nil:
	case decision.Text.Insert != nil:
		result, err = x.insert(decision)
	case decision.Broadcast:
		result, err = x.broadcast(decision)
	case decision.Window > 0:
		result, err = x.runCached(decision, asked)
	default:
		result, err = x.run(x.client, decision)
	}
	result.Failed = result.Failed || err != nil
	decision.Finish(result)
	return err
}

// run sends a statement that has no data, and relays its reply to w. The
// result is Failed unless the reply was a success and ended properly. On an
// error nothing was written.
func (x *exchange) run(w http.ResponseWriter, decision *pipeline.Decision) (pipeline.Result, error) {
	message := message{sql: decision.SQL, settings: decision.Settings, stoppable: decision.Retryable}
	// A session's state is on one server, so only a server that is gone is passed over.
	reply, err := x.sendToFirst(x.upstreams(""), decision.Retryable && !x.request.inSession(), message)
	if err != nil {
		return pipeline.Result{}, err
	}
	return x.relay(w, reply), nil
}

// upstreams returns the servers to try, in order: the session's, else those
// that a key such as a token picks, else the least loaded.
func (x *exchange) upstreams(key string) []*pool.Upstream {
	switch {
	case x.home != nil:
		return []*pool.Upstream{x.home}
	case x.request.inSession():
		return x.Cluster.ForKey(x.request.sessionKey())
	case key != "":
		return x.Cluster.ForKey(key)
	}
	return x.Cluster.ForRead()
}
