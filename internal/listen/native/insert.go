package native

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// tokened is an INSERT that is held, and may get a token.
//
// The token travels in the Query packet, but the client sends its blocks only
// after the server's header. So the client gets a header from the catalog or from
// an empty insert, the blocks are spooled, and then the statement is sent in earnest.
type tokened struct {
	*request
	plan *insert.Plan
	// header and blocks are nil if the data is part of the text.
	header []protocol.Column
	blocks *insert.Upload
	// answers tells that each block is due a packet, and answered counts those that the proxy has sent.
	answers  bool
	answered int
	last     ending // of the latest attempt
}

// Upload implements [pipeline.Client].
func (r *request) Upload(ctx context.Context, plan *insert.Plan) (pipeline.Result, error) {
	t := &tokened{request: r, plan: plan}
	var carrier insert.Carrier
	if !plan.HasInlineData() {
		if err := t.probe(ctx); err != nil || t.header == nil {
			return pipeline.Result{}, err
		}
		t.answers = t.expectsAnswers()
		carrier = insert.Carrier{Header: t.header, Receive: t.receive, Decode: t.asNativeFormat, Stream: t.stream}
	}
	carrier.Socket, carrier.Acknowledge = gate.Socket(t.conn), func(bool) error { return t.close() }
	if err := t.deliver(ctx, carrier); err != nil {
		return pipeline.Result{}, err
	}
	return t.last.Result, nil
}

// deliver has the plan hold the insert and send it, more than once if need be.
func (t *tokened) deliver(ctx context.Context, carrier insert.Carrier) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var abandoned error // of the attempt during which the client left or cancelled
	send := func(_ context.Context, attempt insert.Attempt) error {
		err := t.attempt(attempt)
		if _, gone := errors.AsType[*lastWords](err); gone || t.last.Abandoned {
			abandoned = err
			giveUp()
		}
		return err
	}
	carrier.Route = insert.Route{Choose: t.job.Route, QueryID: t.job.QueryID, Bound: t.pinned != nil, Send: send}
	err := t.plan.Run(ctx, carrier)
	return cmp.Or(abandoned, err)
}

// close gives the client the end of the last attempt's reply.
func (t *tokened) close() error {
	t.job.Finish(t.last.Result)
	if err := t.write(t.last.closing); err != nil {
		return &lastWords{cause: err}
	}
	return nil
}

// open sends the query, and returns when the server is ready for the blocks.
func (t *tokened) open(attempt failover.Attempt, query *protocol.Query) (*lease, error) {
	up, err := t.acquire(attempt)
	if err != nil {
		return nil, err
	}
	if t.blocks == nil {
		if err := t.send(up, query); err != nil {
			t.release(up, broken)
			return nil, up.lost(err, failover.Sent)
		}
		return up, nil
	}
	invited, err := t.invite(up, query)
	if err != nil {
		return nil, err
	}
	if slices.Equal(invited.header, t.header) {
		return up, nil
	}
	t.plan.HeaderWasWrong()
	onlyAdded := !slices.ContainsFunc(t.header, func(c protocol.Column) bool { return !slices.Contains(invited.header, c) })
	if onlyAdded && t.blocks.Width() > len(t.header) {
		return up, nil // the client knew of the new columns
	}
	t.decline(up, invited)
	if named := t.plan.Naming(t.header); onlyAdded && query.Text != named {
		again := *query
		again.Text = named
		return t.reopen(attempt, &again)
	}
	// The server would convert the blocks to the new columns without a word.
	return nil, &statement.Refusal{
		Code: proto.ErrIncompatibleColumns, Table: t.plan.Table,
		Cause: "the table's columns changed during the insert, so nothing was stored", Remedy: "Send the insert again",
	}
}

// reopen is open after a declined insert, whose id the server frees only a moment after its reply.
func (t *tokened) reopen(attempt failover.Attempt, query *protocol.Query) (*lease, error) {
	for deadline := time.Now().Add(asideTimeout); ; time.Sleep(time.Millisecond) {
		up, err := t.open(attempt, query)
		if !ch.IsErr(err, proto.ErrQueryWithSameIDIsAlreadyRunning) || time.Now().After(deadline) {
			return up, err
		}
	}
}
