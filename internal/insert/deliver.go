package insert

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

const (
	maxReplays = 4
	// replayPatience is how long a server may take to come back or to finish the lost attempt.
	replayPatience = 10 * time.Second
	firstPause     = 10 * time.Millisecond
	longestPause   = 500 * time.Millisecond
)

// notYet is why a replay has to wait.
type notYet string

func (e notYet) Error() string { return string(e) }

// Attempt is one sending of a sealed insert.
type Attempt struct {
	failover.Attempt
	// QueryID is the client's, or else one that all attempts share, so that
	// the server refuses a replay while an earlier attempt runs.
	QueryID string
	Replay  bool
	// Settings are the token and its pins. They beat the request's.
	Settings []statement.Setting
	Upload   *Upload
}

// Route says where an insert can go.
type Route struct {
	// Choose returns the servers for a key, or the one that holds the client's state.
	Choose func(key string) failover.Route
	// QueryID is that of every attempt.
	QueryID string
	// Bound tells that the client's state ends with the connection, and so rules out a replay.
	Bound bool
	// Send makes an attempt, and returns nil once the server has acknowledged
	// it. The server's refusal is a *ch.Exception, and the proxy's a
	// *statement.Refusal. Any other error is a lost reply, unless [failover.NothingDone].
	Send func(context.Context, Attempt) error
}

// deliver sends a sealed insert to the server that its token picks, or to the
// next while none has been sent any data. It returns the error of the only
// attempt that counts, or else a refusal which says that the outcome is unknown.
func (s *sealed) deliver(ctx context.Context, route Route) error {
	attempt := Attempt{QueryID: route.QueryID, Upload: s.upload}
	began := time.Now()
	way := route.Choose(s.affinity)
	err := way.Try(ctx, func(ctx context.Context, next failover.Attempt) error {
		attempt.Attempt = next
		return route.Send(ctx, attempt)
	})
	if s.givesWay(err) {
		return s.deliver(ctx, route)
	}
	if err == nil && s.verdict.repeat {
		return s.confirmQuorum(ctx, route, attempt, began)
	}
	movable := lostKeeper(err) && len(way.Peers) > 1
	if !isInDoubt(err) && !movable || ctx.Err() != nil {
		return s.explainConstraint(err)
	}
	obstacle := s.replayObstacle(route)
	if obstacle == nil {
		if obstacle = s.replay(ctx, route, attempt, began, err); obstacle == nil {
			s.warnOfRestart(ctx, attempt, began)
			return s.confirmQuorum(ctx, route, s.last, began)
		}
	} else if ch.IsException(err) {
		return err
	}
	return s.unknownOutcome(err, obstacle)
}

// isInDoubt reports whether an attempt left it open if the rows are stored.
func isInDoubt(err error) bool {
	if _, refused := errors.AsType[*statement.Refusal](err); refused || err == nil || wasNotSent(err) {
		return false
	}
	return !ch.IsException(err) || ch.IsErr(err, proto.ErrUnknownStatusOfInsert)
}

func wasNotSent(err error) bool {
	_, waiting := errors.AsType[notYet](err)
	return waiting || failover.NothingDone(err)
}

// lostKeeper reports an error that one replica can have while the others work. A part of the rows may be stored.
func lostKeeper(err error) bool {
	return ch.IsErr(err, proto.ErrTableIsReadOnly, proto.ErrKeeperException, proto.ErrNoZookeeper, proto.ErrNotInitialized)
}

// isTransient reports whether a replay was turned away by something that passes.
func isTransient(err error) bool {
	return wasNotSent(err) || lostKeeper(err) || ch.IsErr(err,
		proto.ErrQueryWithSameIDIsAlreadyRunning, proto.ErrSessionIsLocked, proto.ErrUnsatisfiedQuorumForPreviousWrite)
}

func (s *sealed) replayObstacle(route Route) error {
	switch {
	case len(s.verdict.hazards) > 0:
		return fmt.Errorf("it is unprotected (%s)", s.verdict.hazards[0].Reason)
	case s.token == "":
		return errors.New("it has no token")
	case route.Bound:
		return errors.New("its settings and other state were lost with the connection")
	case s.graph.distributed:
		return errors.New("the proxy cannot check the deduplication windows of other shards")
	}
	return nil
}

// replay follows an attempt that ended in err. It leaves that server only for a replica of it.
func (s *sealed) replay(ctx context.Context, route Route, attempt Attempt, began time.Time, err error) error {
	attempt.Replay = true
	way := route.Choose(s.affinity)
	deadline, pause := time.Now().Add(replayPatience), firstPause
	for replays := 0; ; pause = min(2*pause, longestPause) {
		if lostKeeper(err) || !attempt.Upstream.Up() {
			attempt.Upstream = nextPeer(way.Peers, attempt.Upstream)
		}
		way.Upstreams = []*pool.Upstream{attempt.Upstream}
		if err = s.checkWindows(ctx, attempt, began, deadline); err == nil {
			err = way.Try(ctx, func(ctx context.Context, _ failover.Attempt) error {
				err := route.Send(ctx, attempt)
				if !wasNotSent(err) {
					s.planner.metrics.InsertReplays.WithLabelValues(s.Table).Inc()
				}
				return err
			})
		}
		switch {
		case isInDoubt(err) && replays < maxReplays-1:
			replays++
			deadline = time.Now().Add(replayPatience)
		case !isTransient(err) || time.Now().After(deadline):
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextPeer returns the next replica that is up, or from if it has none.
func nextPeer(peers []*pool.Upstream, from *pool.Upstream) *pool.Upstream {
	at := slices.Index(peers, from)
	if at < 0 {
		return from
	}
	for _, peer := range slices.Concat(peers[at+1:], peers[:at]) {
		if peer.Up() {
			return peer
		}
	}
	return from
}

// warnOfRestart reports the one replay that can leave rows out. An unreplicated
// table remembers a token before it commits the part, and no query shows whether
// the server died in between.
func (s *sealed) warnOfRestart(ctx context.Context, attempt Attempt, began time.Time) {
	if !s.graph.hasUnreplicatedStore() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, replayPatience)
	defer cancel()
	if uptime, err := s.count(ctx, attempt.Upstream, "SELECT uptime()"); err == nil && uptime <= int(time.Since(began).Seconds()) {
		s.planner.log.Warn("the server restarted during an insert, and may have dropped a part of its replay",
			"table", s.Table, "query_id", attempt.QueryID, "remedy", "If it crashed, check the insert's rows")
	}
}

func (s *sealed) unknownOutcome(lost, obstacle error) error {
	s.verdict.unknown = true
	s.planner.metrics.InsertsUnknown.WithLabelValues(s.Table).Inc()
	remedy := "Check the table before sending it again"
	switch {
	case len(s.verdict.hazards) > 0:
	case s.kind == contentToken && !s.verdict.inDoubt:
		remedy = "Send the same insert again: within the table's deduplication window it is stored once"
	case s.open != nil:
		remedy = "Send the same insert again soon, to this instance of the proxy: it is then stored once"
	}
	cause := "the outcome of the insert is unknown, and a replay cannot settle it: " + describe(obstacle)
	if describe(lost) != describe(obstacle) {
		cause += ". The first attempt ended in: " + describe(lost)
	}
	return &statement.Refusal{Code: proto.ErrUnknownStatusOfInsert, Table: s.name.String(), Cause: cause, Remedy: remedy}
}

func describe(err error) string {
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok {
		return refusal.Cause
	}
	// Over HTTP the server's text may be compressed.
	if exception, ok := ch.AsException(err); ok && !utf8.ValidString(exception.Message) {
		return exception.Code.String()
	}
	return strings.TrimRight(err.Error(), ". \n")
}

// errorCode leaves out the server's text, which may quote data.
func errorCode(err error) string {
	if exception, ok := ch.AsException(err); ok {
		return exception.Code.String()
	}
	return err.Error()
}
