package insert

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/insert/formats"
	"chproxy-dedup/internal/insert/removals"
	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// This file alone decides whether an insert is a retry. In order:
//
//  1. It is the retry of an equal attempt whose success did not reach its writer,
//     unless a removal has taken some of that attempt's rows since.
//  2. It is a new write if it is small, and equal inserts are ordinary in its table.
//  3. It is the retry of any equal insert since the last removal, which its content token tells the server.

const (
	// smallRows is the size from which a batch does not recur by chance.
	smallRows = 100
	// An unanswered attempt is remembered for retryPeriod, among those of maxRemembered different inserts.
	retryPeriod   = 15 * time.Minute
	maxRemembered = 16384
	maxEqual      = 1024 // attempts of one insert
)

// tokenKind is what an insert gets unless it is known to be a retry.
type tokenKind uint8

const (
	withoutToken tokenKind = iota // the server compares the values
	contentToken
	newWrite     // a request token, which a known retry gets again
	requestToken // which no other request gets
)

// chooseKind is for an insert that may get a token. Any token takes the place of the server's own check,
// which compares the values that it has computed. So where the bytes do not tell those, that check stays.
func (p *Plan) chooseKind(data *content, omits bool) tokenKind {
	mode := p.rule.Token
	if mode == policy.TokenAuto && p.graph.takesEqualInserts() && data.hasFewerRows(smallRows) {
		// Whatever the client has chosen, so little data is cut alike on each attempt.
		p.verdict.hazards = slices.DeleteFunc(p.verdict.hazards, func(h Hazard) bool { return h.contentOnly && h.Reason == clientSettings })
		if p.verdict.has(asyncInsert) {
			return requestToken
		}
		return newWrite
	}
	constant := data.isConstant()
	if !constant {
		p.verdict.add(Hazard{
			Reason: notConstant, Cause: "its VALUES hold expressions, so the text does not identify the rows", Remedy: "Send literals",
		})
	}
	usable := constant && !p.verdict.barsContentToken()
	switch {
	case mode == policy.TokenRequest, mode == policy.TokenQueryID && (p.stmt.QueryID == "" || !usable):
		return requestToken
	case !usable:
		return withoutToken
	case mode == policy.TokenAuto && (omits || p.hashesComputedColumns()):
		p.verdict.add(Hazard{
			Reason: omittedDefault, Cause: "the server may fill in a field with now() or the like, so equal data can be a new write",
			Remedy: "If it never is, set `token: content` for this table, and if it always is, `token: request`",
		})
		return withoutToken
	}
	return contentToken
}

// takesEqualInserts reports whether the named table feeds no view, and its rows add up or their order decides.
func (g *Graph) takesEqualInserts() bool {
	table := g.tables[0]
	switch table.Traits().Combines {
	case engine.Summing, engine.Aggregating, engine.Coalescing, engine.Collapsing:
		return len(table.Dependents) == 0
	case engine.Replacing:
		return len(table.Dependents) == 0 && table.Roles().Version == ""
	default:
		return false
	}
}

// hashesComputedColumns reports whether ClickHouse alone would keep a repeat
// for the sake of a column that is not in the column list. A shard hashes what
// the Distributed table has filled in, and older servers hash all defaults.
func (p *Plan) hashesComputedColumns() bool {
	forwarded := func(c catalog.Column) bool { return c.Kind == "DEFAULT" && p.graph.computed.has(c.Name) }
	return len(p.graph.computed) > 0 && !p.settings.server.AtLeast(26, 2) ||
		p.graph.distributed && slices.ContainsFunc(p.graph.tables[0].Columns, forwarded)
}

// chooseToken returns the token for a server, or "". Each server has its own record of removals.
func (s *sealed) chooseToken(ctx context.Context, at systables.Source) string {
	switch {
	case s.kind == requestToken:
		return token.Request()
	case s.open == nil:
		return ""
	}
	mine := &sending{affinity: s.affinity, graph: s.graph, fields: s.data.fields}
	earlier := s.planner.retries.earlier(s.open, s.sending)
	if s.kind != withoutToken || earlier != nil && earlier.token != "" {
		mine.removals = s.planner.removals.State(ctx, at, s.graph.windowed(), s.notBefore)
	}
	switch s.kind {
	case contentToken:
		s.identity.Removals = mine.removals.Marks
		mine.token, mine.inDoubt = s.identity.Token(), mine.removals.InDoubt
	case newWrite:
		mine.token = token.Request()
	default:
	}
	for {
		// An attempt in doubt may have been answered. It then stands only for the content token that it should have had.
		applies := earlier != nil && (!earlier.inDoubt || s.kind == contentToken)
		if applies && (earlier.token == "" || earlier.token == mine.token || !s.lostRowsSince(ctx, at, earlier, mine.removals)) {
			s.verdict.repeat, s.verdict.known = true, true
			return earlier.token
		}
		if earlier != nil && mine.removals.InDoubt {
			// The server is likely down. Once it is back, the next retry can still take the earlier token.
			s.verdict.inDoubt = mine.inDoubt
			return mine.token
		}
		if earlier = s.planner.retries.record(s.open, cmp.Or(earlier, s.sending), mine); earlier == nil {
			s.sending, s.verdict.inDoubt = mine, mine.inDoubt
			return mine.token
		}
	}
}

// sending is how an attempt went to the server. It is immutable.
type sending struct {
	token, affinity string
	removals        removals.State
	graph           *Graph
	fields          formats.Fields
	// inDoubt is set for a content token that was derived while removals were unknown. No later insert derives it again.
	inDoubt bool
}

// attempt is an insert whose success has not reached a writer yet, or whose token was in doubt.
type attempt struct {
	key         string
	user, table string
	size        int64 // as it is held

	// The retries' lock guards these.
	writer  *writer // who waits for it, or nil
	sending *sending
	sent    bool // a server may have got it
	expires time.Time
}

// awaitsRetry reports whether the next equal insert takes the attempt over.
func (a *attempt) awaitsRetry(now time.Time) bool {
	return a.writer == nil && now.Before(a.expires) || a.writer != nil && a.writer.isGone()
}

// retries is what an instance has seen of inserts. It is safe for concurrent use.
type retries struct {
	now func() time.Time
	// queueSetting holds the latest inserts' async_insert, or "" if that was not part of the token.
	queueSetting *lru.Cache[string, string]

	mu       sync.Mutex
	attempts *lru.Cache[string, []*attempt]
}

func newRetries(now func() time.Time) *retries {
	return &retries{now: now, queueSetting: newLRU[string, string](maxRemembered), attempts: newLRU[string, []*attempt](maxRemembered)}
}

// recognize reports whether the same insert came before. The token's format has
// async_insert in it, so a retry that changes the setting takes its first attempt's
// value. That is safe for one block only: the queue numbers a whole insert as block 0.
func (r *retries) recognize(id token.Identity, isOneBlock func() bool) (_ token.Identity, repeat bool) {
	plain := id
	plain.Settings = maps.Clone(id.Settings)
	delete(plain.Settings, queueSetting)
	first, repeat, _ := r.queueSetting.PeekOrAdd(plain.Token(), strings.Clone(id.Settings[queueSetting]))
	if !repeat || first == id.Settings[queueSetting] || !isOneBlock() {
		return id, repeat
	}
	if first != "" {
		plain.Settings[queueSetting] = first
	}
	return plain, true
}

// begin gives fresh's writer the oldest equal attempt that awaits a retry, or else fresh.
// Equal inserts whose writers all wait are different attempts.
func (r *retries) begin(fresh *attempt) *attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	equal, _ := r.attempts.Get(fresh.key)
	if i := slices.IndexFunc(equal, func(a *attempt) bool { return a.awaitsRetry(now) }); i >= 0 {
		// The writer that left may be sending it right now.
		equal[i].writer, equal[i].sent = fresh.writer, true
		return equal[i]
	}
	equal = slices.DeleteFunc(equal, func(a *attempt) bool { return a.writer == nil })
	r.attempts.Add(fresh.key, append(equal[max(0, len(equal)-maxEqual):], fresh))
	return fresh
}

// earlier returns how the attempt was sent, unless that is own.
func (r *retries) earlier(a *attempt, own *sending) *sending {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.sending == own {
		return nil
	}
	return a.sending
}

// record replaces old with next. If another request has replaced it first, it returns that one's.
func (r *retries) record(a *attempt, old, next *sending) *sending {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.sending != old {
		return a.sending
	}
	a.sending = next
	return nil
}

// end forgets the attempt if its success has arrived, or if no server got it. A writer whose attempt was taken over has no say.
func (r *retries) end(a *attempt, w *writer, sent, arrived bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.writer != w {
		return
	}
	a.writer, a.sent, a.expires = nil, a.sent || sent, r.now().Add(retryPeriod)
	if a.sent && (!arrived || a.sending != nil && a.sending.inDoubt) {
		return
	}
	equal, _ := r.attempts.Peek(a.key)
	equal = slices.DeleteFunc(equal, func(other *attempt) bool {
		sameToken := a.sending != nil && other.sending != nil && other.sending.token == a.sending.token
		return other == a || arrived && sameToken && other.writer == nil
	})
	if len(equal) == 0 {
		r.attempts.Remove(a.key)
	} else {
		r.attempts.Add(a.key, equal)
	}
}

// largestAwaited returns the size of the user's largest attempt on a table whose retry needs its token, or 0.
func (r *retries) largestAwaited(user, table string) (size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	for _, a := range slices.Concat(r.attempts.Values()...) {
		if a.user == user && a.table == table && a.sending != nil && a.sending.token != "" && a.awaitsRetry(now) {
			size = max(size, a.size)
		}
	}
	return size
}
