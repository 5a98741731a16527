package httpproxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

const (
	// maxKnownLogins is how many logins are remembered as valid.
	maxKnownLogins = 1 << 16
	loginTimeout   = time.Minute
)

var (
	loginParams   = []string{"user", "password", "quota_key", "role"}
	sessionParams = []string{"session_id", "session_timeout", "session_check"}
)

func (r *request) inSession() bool { return r.params.has("session_id") }

func (r *request) sessionKey() string {
	id, _ := r.params.first("session_id")
	return r.statement.Login.User + "\x00" + id
}

// question is a query of the proxy's own under the caller's login.
type question struct {
	call
	sql string
}

func (q question) do(ctx context.Context, upstream *pool.Upstream) (*reply, error) {
	q.setText(q.sql)
	return q.call.do(ctx, upstream)
}

// question takes only those of the request's other parameters that are named, and no query id.
func (r *request) question(sql string, keep ...string) question {
	c := call{method: http.MethodPost, path: "/", header: r.header.Clone()}
	c.params = r.params.only(slices.Concat(loginParams, keep)...).with("default_format", "RawBLOB")
	for _, name := range []string{"Accept-Encoding", "Content-Encoding", "Content-Type", "X-Clickhouse-Format", "X-Clickhouse-Query-Id"} {
		c.header.Del(name)
	}
	return question{c, sql}
}

// ask returns the answer and who gave it. An exception is a *serverError.
func (x *exchange) ask(ctx context.Context, route failover.Route, question question) (text string, from *pool.Upstream, err error) {
	err = route.Try(ctx, func(ctx context.Context, attempt failover.Attempt) error {
		reply, err := question.do(ctx, attempt.Upstream)
		if err != nil {
			return err
		}
		from = attempt.Upstream
		if x.sent && reply.isBusy() {
			return reply.busy()
		}
		answer, err := reply.hold()
		if err == nil {
			x.Pipeline.Occupy(x.request.statement.Login.User)()
			text = string(answer.Reply)
		}
		return err
	})
	return text, from, err
}

// askSession asks with the request's database and roles, which beat the
// session's, and with its timeout, but never closes the session. The statement
// then has to run on the server that answered.
func (x *exchange) askSession(ctx context.Context, sql string, settings []statement.Setting) (answer string, err error) {
	// Since 26.8 default_format is a setting, and this query's would hide the session's.
	question := x.request.question(sql+" FORMAT RawBLOB", slices.Concat(sessionParams, []string{"database"})...)
	question.params = question.params.without("default_format").withSettings(settings...)
	answer, x.home, err = x.ask(ctx, x.route(), question)
	return answer, err
}

// checkLogin has the server check the credentials, roles and database, outside any session.
func (x *exchange) checkLogin(ctx context.Context, sql string) error {
	route := x.route()
	route.Repeatable = true
	_, _, err := x.ask(ctx, route, x.request.question(sql, "database"))
	if isDenial(err) {
		x.knownLogins.Remove(x.loginKey())
	}
	return err
}

func isDenial(err error) bool {
	own, ok := errors.AsType[*serverError](err)
	return ok && (own.status == http.StatusUnauthorized || own.status == http.StatusForbidden)
}

type loginKey [sha256.Size]byte

func (x *exchange) loginKey() loginKey {
	login := x.request.statement.Login
	return sha256.Sum256([]byte(strconv.Quote(login.User) + login.Password))
}

// authenticate has the server check the login, so that the request may use its user's share of
// memory. It asks once for each login, and grants no access: the server still checks every statement.
func (x *exchange) authenticate() (user string, _ error) {
	user, key := x.request.statement.Login.User, x.loginKey()
	if _, known := x.knownLogins.Get(key); known {
		return user, nil
	}
	// An INSERT that has arrived whole is stored even if its client has left.
	ctx, cancel := context.WithTimeout(x.lifetime, loginTimeout)
	defer cancel()
	// A read of system.one does not count towards a quota.
	err := x.checkLogin(ctx, "SELECT 1")
	if own, answered := errors.AsType[*serverError](err); err != nil && (!answered || own.code == 0 || isDenial(err)) {
		return "", err
	}
	x.knownLogins.Add(key, struct{}{})
	return user, nil
}

// Recheck sets a parameter: any user may, and that costs half of any SELECT.
func (x *exchange) Recheck(ctx context.Context) error {
	return x.checkLogin(ctx, "SET param_chproxy_dedup_login_check = 1")
}

// preferLoginError returns what the server says over HTTP to a caller whom it
// turns away. That differs from what the catalog is told on the native port,
// and such a caller must not learn anything from a refusal.
func (x *exchange) preferLoginError(err error) error {
	if _, own := errors.AsType[*serverError](err); own {
		return err
	}
	if denied, ok := errors.AsType[*serverError](x.Recheck(x.ctx)); ok {
		return denied
	}
	return err
}
