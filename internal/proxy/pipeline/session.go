package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

// Any instance can change an HTTP session, so its state has to be checked for
// each read. To spare that a query of its own, a read is planned on the state
// that was last seen, and carries a guard that fails if the state differs.
const (
	maxSessions     = 4096
	maxSessionBytes = 4 << 10
	// A query that fails later than this was analysed, and so has passed its guard.
	analysisTime = time.Second
)

var errSessionChanged = errors.New("the session may have changed")

type sessionKey [sha256.Size]byte

// lastSeen is a session's state.
type lastSeen struct {
	statement.State
	// unguardable tells that a guard failed although nothing had changed, as with enable_analyzer = 0.
	unguardable bool
}

func newSessions() *lru.Cache[sessionKey, lastSeen] {
	sessions, _ := lru.New[sessionKey, lastSeen](maxSessions) // fails only for a size below one
	return sessions
}

// sessionKey returns false for a client without a session that others can reach.
func (j *Job) sessionKey() (_ sessionKey, shared bool) {
	name := j.client.Place().Key
	if name == "" {
		return sessionKey{}, false
	}
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", name, j.stmt.Login.Password, j.stmt.Login.Roles, j.stmt.Database)), true
}

// planOnLastSeen reports whether it has made the decision. A read that needs no
// rewriting takes no guard, since it must reach the server as it was sent.
func (j *Job) planOnLastSeen(ctx context.Context) bool {
	key, shared := j.sessionKey()
	if !shared || j.text.Kind != sqltext.Select || j.stmt.HasTables || j.Policy.DryRun || j.repeats > 0 {
		return false
	}
	seen, known := j.pipeline.sessions.Get(key)
	if !known || seen.unguardable {
		return false
	}
	j.stmt.Session.Assume(seen.State)
	if j.plan(ctx) == nil && j.SQL != j.stmt.SQL {
		j.SQL, j.guarded = j.withGuard(seen.State)
	}
	if !j.guarded {
		j.stmt.Session.Forget()
		j.Decision = Decision{text: j.text}
	}
	return j.guarded
}

// withGuard puts the guard where the server evaluates it before it reads a row:
// LIMIT (guard) + 10, or else OFFSET (guard). An unused WITH is never evaluated.
func (j *Job) withGuard(state statement.State) (sql string, ok bool) {
	text := sqltext.Scan(j.SQL)
	end, limit := len(text.Tokens), -1
	var own []sqltext.Setting
	for i := 0; i < len(text.Tokens); i = text.Closing(i) + 1 {
		switch {
		case text.IsAny(i, "UNION", "EXCEPT", "INTERSECT") && !text.Is(i-1, "*"):
			end, limit, own = len(text.Tokens), -1, nil // the guard goes into the last SELECT
			if len(text.Settings()) > 0 {
				return "", false // and would not see the settings of the others
			}
		case text.IsAny(i, "LIMIT", "OFFSET") && text.At(i+1).Kind == sqltext.Number:
			limit = i + 1
		case text.Is(i, "SETTINGS") && text.Is(i+2, "="):
			list, _ := text.SettingsAt(i + 1)
			end, own = min(end, i), append(own, list...)
		case text.Is(i, ";"), text.Is(i, "FORMAT") && text.IsName(i+1) && (i+2 == len(text.Tokens) || text.IsAny(i+2, ";", "SETTINGS")):
			end = min(end, i)
		}
	}
	guard := state.Guard(j.sessionSettings(own))
	if limit >= 0 {
		at := text.At(limit).Start
		return j.SQL[:at] + guard + " + " + j.SQL[at:], true
	}
	at := text.At(end - 1).End
	return j.SQL[:at] + " OFFSET " + guard + j.SQL[at:], true
}

// sessionSettings are those on which the plan rests, less those that the statement sets for itself.
func (j *Job) sessionSettings(own []sqltext.Setting) map[string]string {
	settings := map[string]string{}
	for name, setting := range j.read.Consulted {
		inText := slices.ContainsFunc(own, func(s sqltext.Setting) bool { return s.Name == name })
		added := slices.ContainsFunc(j.Settings, func(s statement.Setting) bool { return s.Name == name })
		if !setting.Unknown && !inText && !added {
			settings[name] = setting.Value
		}
	}
	return settings
}

// mayHaveMetGuard reports whether an exception can be the guard's, or that of SQL for another state.
func (j *Job) mayHaveMetGuard(code proto.Error) bool {
	if !j.guarded || code == 0 || code == proto.ErrQueryWasCancelled {
		return false
	}
	return code == proto.ErrFunctionThrowIfValueIsNonZero || time.Since(j.began) < analysisTime
}

// rememberSession notes the state that a statement has learnt, or forgets one that it may have changed.
func (j *Job) rememberSession(result Result) {
	key, shared := j.sessionKey()
	if !shared || j.guarded {
		return
	}
	state, known := j.stmt.Session.State()
	if !known || !j.ReadOnly || state.Bytes() > maxSessionBytes {
		j.pipeline.sessions.Remove(key)
		return
	}
	was, seen := j.pipeline.sessions.Get(key)
	unchanged := seen && was.Equal(state)
	j.pipeline.sessions.Add(key, lastSeen{state, unchanged && (was.unguardable || j.repeats > 0 && !result.Failed)})
}
