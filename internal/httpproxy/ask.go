package httpproxy

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/pool"
)

var (
	loginParams   = []string{"user", "password", "quota_key", "role"}
	sessionParams = []string{"session_id", "session_timeout", "session_check"}
)

// serverError is an exception that the client is sent exactly as the server wrote it.
type serverError struct{ reply *heldReply }

func (e *serverError) Error() string { return string(e.reply.body) }

func (e *serverError) Unwrap() error { return &ch.Exception{Code: e.reply.code, Message: e.Error()} }

func (r *request) inSession() bool { return r.params.has("session_id") }

func (r *request) sessionKey() string {
	id, _ := r.params.first("session_id")
	return r.statement.Login.User + "\x00" + id
}

// question is a query of the proxy's own under the caller's login. Of the
// request's other parameters it takes only those named, and no query id.
func (r *request) question(sql string, keep ...string) call {
	c := call{method: http.MethodPost, path: "/", header: r.header.Clone()}
	c.params = r.params.only(slices.Concat(loginParams, keep)...).with("default_format", "RawBLOB")
	for _, name := range []string{"Accept-Encoding", "X-Clickhouse-Format", "X-Clickhouse-Query-Id"} {
		c.header.Del(name)
	}
	c.setText(sql)
	return c
}

// ask returns the answer and who gave it. An exception is a *serverError.
func (x *exchange) ask(ctx context.Context, repeatable bool, sql string, keep ...string) (string, *pool.Upstream, error) {
	reply, err := x.tryEach(x.upstreams(""), repeatable, func(upstream *pool.Upstream) (*reply, error) {
		return x.request.question(sql, keep...).do(ctx, upstream)
	})
	if err != nil {
		return "", nil, err
	}
	answer, err := reply.hold()
	if err != nil {
		return "", nil, err
	}
	if answer.failed {
		return "", reply.upstream, &serverError{answer}
	}
	return string(answer.body), reply.upstream, nil
}

// askSession asks with the request's database and roles, which beat the
// session's, and with its timeout, but never closes the session. The statement
// then has to run on the server that answered.
func (x *exchange) askSession(ctx context.Context, sql string) (answer string, err error) {
	answer, x.home, err = x.ask(ctx, false, sql, slices.Concat(sessionParams, []string{"database"})...)
	return answer, err
}

// checkLogin has the server check the credentials, roles and database, outside
// any session. Any user may set a parameter, and that costs half of any SELECT.
func (x *exchange) checkLogin() error {
	_, _, err := x.ask(x.ctx, true, "SET param_chproxy_dedup_login_check = 1", "database")
	return err
}

// preferLoginError returns what the server says over HTTP to a caller whom it
// turns away. That differs from what the catalog is told on the native port,
// and such a caller must not learn anything from a refusal.
func (x *exchange) preferLoginError(err error) error {
	if _, own := errors.AsType[*serverError](err); own {
		return err
	}
	if denied, ok := errors.AsType[*serverError](x.checkLogin()); ok {
		return denied
	}
	return err
}
