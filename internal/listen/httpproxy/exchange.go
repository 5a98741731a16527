package httpproxy

import (
	"context"
	"net/http"
	"slices"

	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

// traceHeader tells the client what the proxy did.
const traceHeader = "X-Chproxy-Dedup"

// exchange is one request and its reply. It is a [pipeline.Client].
type exchange struct {
	*Server
	ctx context.Context // ends soon after the client has left
	// left reports that the client has closed its connection, or the sending half
	// of it, or was cut off by a drain.
	left    func() bool
	job     *pipeline.Job
	client  *client
	request *request
	// home is the server that holds the request's session, once it has answered.
	home *pool.Upstream
	sent bool // a server has begun to answer the statement
}

func (x *exchange) serve(r *http.Request) {
	address, err := clientAddress(r, x.job.Policy.Listen.TrustedProxies)
	if err == nil {
		// The gate has counted its refusal.
		if err := gate.RefusedFrom(connOf(r), address.Addr()); err != nil {
			x.client.Header().Set("Connection", "close")
			x.fail(err)
			return
		}
		x.request, err = parseRequest(r, address)
	}
	switch {
	case err != nil:
	case x.request.runsSQL():
		err = x.serveStatement(r)
	default:
		err = x.servePage()
	}
	x.job.End(err)
	if err != nil {
		x.fail(err)
	}
}

func (x *exchange) serveStatement(r *http.Request) error {
	// net/http takes such a body for empty, and an INSERT would succeed without its rows.
	if r.Method == http.MethodPost && r.Header["Content-Length"] == nil && r.TransferEncoding == nil {
		x.client.Header().Set("Connection", "close")
		return statement.NoLength.Because(
			"a POST with neither Content-Length nor a chunked Transfer-Encoding has no body that could be read")
	}
	if err := x.request.describe(); err != nil {
		return err
	}
	if x.knownLogins.Contains(x.loginKey()) {
		if err := x.job.Memory.Authenticate(); err != nil {
			return err
		}
	}
	forms := x.Spools.New(x.request.statement.Login.User, x.job.Policy.Spool)
	defer forms.Close()
	if err := x.request.readStatement(x.client, x.job, forms); err != nil {
		return err
	}
	x.client.setPatience(dataPatience)
	stmt := &x.request.statement
	if x.request.inSession() {
		stmt.Session = statement.NewSession(x.askSession)
	}
	if x.request.data != nil {
		defer x.outliveClient()()
	}
	err := x.job.Run(x.ctx, stmt, x)
	if err != nil && !x.job.Decided() {
		return x.preferLoginError(err)
	}
	return err
}

// Place implements [pipeline.Client].
func (x *exchange) Place() pipeline.Place {
	if !x.request.inSession() {
		return pipeline.Place{}
	}
	return pipeline.Place{Upstream: x.home, Key: x.request.sessionKey()}
}

// route has the servers for a request that is no statement.
func (x *exchange) route() failover.Route {
	return x.Pipeline.Route(statement.HTTP, x.request.statement.Login.User, x.Place())
}

// message returns the statement as the job has decided it, without its data.
func (x *exchange) message(more ...statement.Setting) message {
	m := message{sql: x.job.SQL, settings: slices.Concat(x.job.Settings, more), stoppable: x.job.ReadOnly}
	if x.job.QueryID != x.request.statement.QueryID {
		m.settings = append(m.settings, statement.Setting{Name: "query_id", Value: x.job.QueryID})
	}
	return m
}

// Relay implements [pipeline.Client].
func (x *exchange) Relay(ctx context.Context, attempt failover.Attempt, recording *answers.Recording) (pipeline.Result, error) {
	m := x.message()
	if recording != nil {
		// Otherwise an exception can follow a status of 200, inside a compressed body that ends properly.
		m = x.message(statement.Setting{Name: "wait_end_of_query", Value: "1"})
	}
	m.data = x.relayedData()
	reply, err := x.send(ctx, attempt.Upstream, m)
	if err != nil {
		return pipeline.Result{}, err
	}
	x.sent = true
	if attempt.Again && reply.isBusy() || m.data == nil && reply.failed() && x.job.CrowdedOut(reply.code(), string(reply.pending)) {
		return pipeline.Result{}, reply.busy()
	}
	if err := x.job.Confirm(ctx, reply.code()); err != nil {
		reply.abandon()
		return pipeline.Result{}, err
	}
	return x.relay(reply, recording), nil
}

// writeHeader begins the reply. refused is the error that the client is told, if any.
func (x *exchange) writeHeader(status int, refused error) {
	x.client.Header().Set(traceHeader, x.job.Trace(refused))
	x.client.WriteHeader(status)
}
