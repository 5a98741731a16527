package insert

import (
	"bytes"
	"context"
	"errors"
	"io"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/protocol"
)

// Carrier is a listener's part in an insert that gets a token. It only moves bytes.
type Carrier struct {
	// Header is the table's, if the data is native blocks.
	Header []protocol.Column
	// Receive copies the client's data to the upload, up to its end or until the
	// upload is full. It is nil if the statement's text holds all data.
	Receive func(*Upload) error
	// Decode turns what Wire took into what Content took, for text that is held compressed.
	Decode func(io.Reader) io.Reader
	// Route sends an upload that is complete.
	Route Route
	// Stream takes the place of Route if the upload is full, or Receive returned
	// protocol.ErrOpaque. It sends what is held and then the rest, without a token.
	Stream func(*Upload) error
}

// Run holds the data, derives its token and sends both. It returns nil once
// the server has acknowledged the insert. It is only for a plan that WantsToken.
func (p *Plan) Run(ctx context.Context, carrier Carrier) error {
	err := p.run(ctx, carrier)
	if err != nil {
		p.planner.invitations.Remove(p.invitation)
	}
	return err
}

func (p *Plan) run(ctx context.Context, carrier Carrier) error {
	upload := &Upload{spool: p.planner.spools.New(p.stmt.Login.User, p.limits)}
	defer upload.spool.Close()
	upload.content = newContent(p.text, carrier.Header, func() io.Reader {
		if carrier.Decode != nil {
			return carrier.Decode(upload.Reader())
		}
		return upload.Reader()
	})
	defer upload.content.digest.close()

	var err error
	if carrier.Receive != nil {
		err = carrier.Receive(upload)
	}
	switch {
	case upload.full != nil && (err == nil || errors.Is(err, upload.full)):
		p.withhold(spoolHazard(upload.full))
		return carrier.Stream(upload)
	case errors.Is(err, protocol.ErrOpaque):
		p.Relay()
		return carrier.Stream(upload)
	case err != nil:
		return err
	}
	sealed, err := p.seal(ctx, upload.content)
	if err != nil {
		return err
	}
	sealed.upload = upload
	route := carrier.Route
	route.Send = func(ctx context.Context, attempt Attempt) error {
		if err := sealed.address(ctx, &attempt); err != nil {
			return err
		}
		return carrier.Route.Send(ctx, attempt)
	}
	return sealed.deliver(ctx, route)
}

// Relay takes the place of Run for an insert whose data the proxy cannot decode.
func (p *Plan) Relay() {
	p.withhold(Hazard{
		Reason: opaqueUpload, Cause: "the proxy cannot find the end of the upload", Remedy: "On the native protocol, turn compression on",
	})
}

func (p *Plan) withhold(why Hazard) {
	p.verdict.origin = noToken
	p.verdict.add(why)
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
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Wire takes the bytes as they are to go upstream. It never fails, so that none is lost.
func (u *Upload) Wire() io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if u.full == nil {
			_, u.full = u.spool.Write(p)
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
func (u *Upload) EndBlock() { u.content.digest.endBlock() }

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
