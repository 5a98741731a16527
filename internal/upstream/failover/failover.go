// Package failover is the one rule for sending a request to one server after another.
package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"chproxy-dedup/pool"
)

// A server stops a query within about 100 ms of losing its connection. Until
// then it turns away another with the same id, or in the same session.
const (
	busyPause = 50 * time.Millisecond
	busyWaits = 40
)

// ErrBusy is wrapped by the error of an attempt that the server turned away
// because it has not yet let go of the sender's previous request.
var ErrBusy = errors.New("the server is still busy with the previous request")

var errNoUpstream = errors.New("no upstream is configured")

// Lost is a connection that failed during a request.
type Lost struct {
	Upstream *pool.Upstream
	Cause    error
	Stage    Stage
}

// Stage is how far a request had got.
type Stage int

// The stages, in their order.
const (
	Unsent   Stage = iota // the server cannot have carried it out
	Sent                  // it may have
	Answered              // the client has had a part in it, or of the reply
)

func (e *Lost) Error() string {
	consequence := "before the reply ended, so the statement's outcome is unknown"
	if e.Stage == Unsent {
		consequence = "before the statement was sent"
	}
	return fmt.Sprintf("the connection to ClickHouse at %s failed %s: %v", e.Upstream.Name(), consequence, e.Cause)
}

func (e *Lost) Unwrap() error { return e.Cause }

type passedOver struct{ error }

func (e passedOver) Unwrap() error { return e.error }

// PassOver marks the error of a server that did nothing, where another may do better.
func PassOver(cause error) error { return passedOver{cause} }

// NothingDone reports whether err shows that no server carried out the request.
func NothingDone(err error) bool {
	if lost, ok := errors.AsType[*Lost](err); ok {
		return lost.Stage == Unsent
	}
	_, undialled := errors.AsType[*pool.DialError](err)
	_, passed := errors.AsType[passedOver](err)
	return undialled || passed || errors.Is(err, ErrBusy)
}

// Route says where a request may go.
type Route struct {
	Upstreams []*pool.Upstream // in the order to try
	// Refusal is why there are none.
	Refusal error
	// Peers are those of Upstreams that hold replicas of all that an insert reaches, so that any of them drops its repeat.
	Peers []*pool.Upstream
	// Repeatable tells that carrying the request out twice does no harm.
	Repeatable bool
	// Before, if set, prepares a server. An error from it takes the place of the attempt's.
	Before func(context.Context, *pool.Upstream) error
	// After, if set, learns how each attempt ended, and returns that error or another.
	After func(*pool.Upstream, error) error
}

// Attempt is one sending of a request.
type Attempt struct {
	Upstream *pool.Upstream
	// Again tells that an earlier attempt met a broken connection or a busy server. This
	// one should use a new connection, and may find the earlier one still running.
	Again bool
}

// Send makes an attempt. The pool fails its connection if the server stops answering.
type Send func(context.Context, Attempt) error

// Try calls send until an attempt settles the request, and returns its error.
//
//   - After a *pool.DialError or a [PassOver], the next server gets the request.
//   - After a [Lost] connection, it goes on if it is Unsent, or Sent and Repeatable. A
//     connection can break on a sound server, so each gets a second chance while it is up:
//     at once if it got nothing, and else after the others.
//   - After [ErrBusy], the same server gets it again, for two seconds.
//
// Any other error is final. The request counts as running on a server during each attempt.
func (r Route) Try(ctx context.Context, send Send) error {
	err := cmp.Or(r.Refusal, errNoUpstream)
	var attempt Attempt
	var lostAt []*pool.Upstream
	for left, waits := r.Upstreams, 0; len(left) > 0; {
		attempt.Upstream = left[0]
		if err = r.attempt(ctx, attempt, send); err == nil || ctx.Err() != nil {
			return err
		}
		lost, wasLost := errors.AsType[*Lost](err)
		switch {
		case errors.Is(err, ErrBusy) && waits < busyWaits:
			waits++
			attempt.Again = true
			time.Sleep(busyPause)
		case wasLost && (lost.Stage == Unsent || lost.Stage == Sent && r.Repeatable):
			switch {
			case slices.Contains(lostAt, left[0]) || !left[0].Up():
				left = left[1:]
			case lost.Stage == Sent:
				left = slices.Concat(left[1:], left[:1])
			}
			lostAt = append(lostAt, attempt.Upstream)
			attempt.Again = true
		case NothingDone(err) && !errors.Is(err, ErrBusy):
			left = left[1:]
		default:
			return err
		}
	}
	return err
}

func (r Route) attempt(ctx context.Context, attempt Attempt, send Send) error {
	attempt.Upstream.Begin()
	defer attempt.Upstream.End()
	if r.Before != nil {
		if err := r.Before(ctx, attempt.Upstream); err != nil {
			return err
		}
	}
	err := send(ctx, attempt)
	if r.After != nil {
		return r.After(attempt.Upstream, err)
	}
	return err
}
