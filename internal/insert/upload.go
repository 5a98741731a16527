package insert

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"syscall"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/protocol"
)

// Carrier is a listener's part in an insert that is held. It only moves bytes.
type Carrier struct {
	// Header is the table's, if the data is native blocks.
	Header []protocol.Column
	// Receive copies the client's data to the upload, up to its end or until the
	// upload is full. It is nil if the statement's text holds all data.
	Receive func(*Upload) error
	// Decode turns what Wire took into the data in its format: text that is held compressed, or blocks.
	Decode func(io.Reader) io.Reader
	// Route sends an upload that is complete.
	Route Route
	// Acknowledge gives the client the end of the reply once Route has succeeded. With flush, it must not stay in a buffer.
	Acknowledge func(flush bool) error
	// Socket is the client's, if it is known.
	Socket syscall.Conn
	// Stream takes the place of Route if the upload is full, or Receive returned
	// protocol.ErrOpaque. It sends what is held and then the rest, without a token.
	Stream func(*Upload) error
}

// Run holds the data, derives its token and sends both. It returns nil once the
// server and the client have had their parts. It is only for a plan that is Held.
func (p *Plan) Run(ctx context.Context, carrier Carrier) error {
	upload := &Upload{spool: p.planner.spools.New(p.stmt.Login.User, p.limits)}
	upload.awaitedSize = sync.OnceValue(func() int64 { return p.planner.retries.largestAwaited(p.stmt.Login.User, p.Table) })
	defer upload.spool.Close()
	upload.content = newContent(p.text, carrier.Header, func() io.Reader {
		if carrier.Decode != nil {
			return carrier.Decode(upload.Reader())
		}
		return upload.Reader()
	})
	defer upload.content.digest.Close()

	var err error
	if carrier.Receive != nil {
		err = carrier.Receive(upload)
	}
	overflows := upload.full != nil && (err == nil || errors.Is(err, upload.full))
	switch {
	case !overflows && !errors.Is(err, protocol.ErrOpaque):
	case p.tooManyBlocks != nil:
		return p.tooManyBlocks
	case !overflows:
		p.Relay()
		return carrier.Stream(upload)
	case upload.mayBeRetry():
		return &statement.Refusal{
			Code: proto.ErrNotEnoughSpace, Reason: "spool_full", Table: p.name.String(), Remedy: "Send it again later",
			Cause: "the insert may be a retry, which needs its token, and it cannot be held: " + upload.full.Error(),
		}
	default:
		p.withhold(spoolHazard(upload.full))
		return carrier.Stream(upload)
	}
	if err != nil {
		return err
	}
	s := &sealed{Plan: p, upload: upload, data: upload.content, writer: &writer{socket: carrier.Socket}}
	return s.send(ctx, carrier)
}

func (s *sealed) send(ctx context.Context, carrier Carrier) (err error) {
	arrived := false
	defer func() { s.endAttempt(arrived) }()
	if err := s.seal(ctx); err != nil {
		return err
	}
	route := carrier.Route
	route.Send = func(ctx context.Context, attempt Attempt) error {
		s.address(ctx, &attempt)
		err := carrier.Route.Send(ctx, attempt)
		s.sent = s.sent || !wasNotSent(err)
		return err
	}
	if err := s.deliver(ctx, route); err != nil {
		return err
	}
	arrived, err = s.writer.answer(carrier.Acknowledge)
	return err
}

func (s *sealed) endAttempt(arrived bool) {
	if s.open != nil {
		s.planner.retries.end(s.open, s.writer, s.sent, arrived)
	}
}

// Relay takes the place of Run for an insert whose data the proxy cannot decode.
func (p *Plan) Relay() {
	p.withhold(Hazard{
		Reason: opaqueUpload, Cause: "the proxy cannot find the end of the upload", Remedy: "On the native protocol, turn compression on",
	})
}

func (p *Plan) withhold(why Hazard) {
	if p.verdict.origin != clientToken {
		p.verdict.origin, why.Unsafe = noToken, true
		p.verdict.add(why)
	}
}

func spoolHazard(full error) Hazard {
	switch {
	case errors.Is(full, spool.ErrInsertLimit):
		return Hazard{Reason: spoolLimit, Cause: full.Error(), Remedy: "Send smaller inserts, or raise the limit"}
	case errors.Is(full, spool.ErrBudget):
		return Hazard{Reason: spoolBudget, Cause: full.Error(), Remedy: "Raise the limit"}
	}
	return Hazard{Reason: spoolDisk, Cause: full.Error(), Remedy: "Make room in spool.dir"}
}

// Upload is the data that follows an INSERT's text. It is valid until [Plan.Run] returns.
type Upload struct {
	spool   *spool.Spool
	content *content
	// full is why the spool took no more. What came before the copy could stop is in excess.
	full   error
	excess bytes.Buffer
	// awaitedSize is that of the largest unanswered attempt which this may be the retry of.
	awaitedSize func() int64
}

// mayBeRetry reports whether an upload that is full is no larger than an unanswered attempt so far.
func (u *Upload) mayBeRetry() bool { return u.spool.Size()+int64(u.excess.Len()) <= u.awaitedSize() }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Wire takes the bytes as they are to go upstream. It never fails, so that none is lost.
func (u *Upload) Wire() io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if u.full == nil {
			_, u.full = u.spool.Write(p)
			if errors.Is(u.full, spool.ErrBudget) && u.spool.Size()+int64(len(p)) <= u.awaitedSize() {
				u.spool.Overdraw(u.awaitedSize())
				_, u.full = u.spool.Write(p)
			}
		}
		if u.full != nil {
			u.excess.Write(p)
		}
		return len(p), nil
	})
}

// Content takes the same data without any compression. It fails once the upload is full, which ends a copy.
func (u *Upload) Content() io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if u.full != nil {
			return 0, u.full
		}
		return u.content.Write(p)
	})
}

// EndBlock marks the end of a native block, the closing one included.
func (u *Upload) EndBlock(block protocol.Block) { u.content.endBlock(block) }

// Width is the most columns that a native block had, as far as that is known.
func (u *Upload) Width() int { return u.content.blockWidth }

// IsShort reports whether all that Wire took fits into a socket's buffer, so that one write sends it without a wait.
func (u *Upload) IsShort() bool { return u.full == nil && u.spool.Size() <= 16<<10 }

// Full returns why no more can be held, or nil.
func (u *Upload) Full() error { return u.full }

// Reader reads what Wire took.
func (u *Upload) Reader() io.Reader {
	return io.MultiReader(u.spool.Reader(), bytes.NewReader(u.excess.Bytes()))
}

// WriteTo sends what Wire took, by sendfile where w allows it.
func (u *Upload) WriteTo(w io.Writer) (int64, error) {
	n, err := u.spool.WriteTo(w)
	if err != nil || u.full == nil {
		return n, err
	}
	// Without a token there is no second attempt, and the rest may take long.
	u.spool.Close()
	more, err := u.excess.WriteTo(w)
	return n + more, err
}

// ReadLast fills p with the last bytes that Wire took, so that a listener need not keep a frame while it arrives.
func (u *Upload) ReadLast(p []byte) error {
	excess := u.excess.Bytes()
	spooled := max(0, len(p)-len(excess))
	copy(p[spooled:], excess[max(0, len(excess)-len(p)):])
	return u.spool.ReadLast(p[:spooled])
}
