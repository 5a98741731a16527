package native

import (
	"context"
	"errors"
	"os"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// rejection is the server's exception, as both the client and the pipeline need it.
type rejection struct{ exception *protocol.Exception }

func (r rejection) Error() string { return r.exception.Error() }

func (r rejection) Unwrap() error {
	return &ch.Exception{Code: proto.Error(r.exception.Code), Name: r.exception.Name, Message: r.exception.Message}
}

// exceptionFor passes on the server's exceptions, and marks the rest as the proxy's.
func exceptionFor(cause error) []byte {
	if own, ok := errors.AsType[rejection](cause); ok {
		return own.exception.Append(nil)
	}
	code, message := statement.Exception(cause)
	return (&protocol.Exception{Code: int32(code), Name: "DB::Exception", Message: message}).Append(nil)
}

// lastWords is an error that ends a connection after packet is sent. It hides its cause, so that nothing is tried again.
type lastWords struct {
	packet []byte
	cause  error
}

func (e *lastWords) Error() string { return e.cause.Error() }

// farewell returns an error that tells the client of cause and then closes it.
func farewell(cause error) error { return &lastWords{exceptionFor(cause), cause} }

func causeOf(err error) error {
	if last, ok := errors.AsType[*lastWords](err); ok {
		return last.cause
	}
	return err
}

// unreadable closes a client whose packet could not be read. It tells why, unless the cause is the connection itself.
func unreadable(err error) error {
	_, refused := statement.AsRefusal(err)
	switch {
	case refused:
		return farewell(err)
	case errors.Is(err, protocol.ErrTooLarge):
		return farewell(statement.TooLarge.Because("%s", err))
	case errors.Is(err, protocol.ErrUnsupported):
		return farewell(statement.Unsupported.Because("%s", err))
	case errors.Is(err, protocol.ErrMalformed):
		return farewell(statement.Unreadable.Because("%s", err))
	case errors.Is(err, os.ErrDeadlineExceeded):
		return farewell(statement.ClientStalled.Because("the request stopped arriving"))
	}
	return &lastWords{cause: errors.Join(err, context.Canceled)}
}

// refuse is unreadable for a packet that is no part of a statement.
func (c *client) refuse(err error) error {
	err = unreadable(err)
	if refusal, ok := statement.AsRefusal(causeOf(err)); ok {
		c.Pipeline.Admit(c.ctx, statement.Native, c.authenticated).End(refusal)
	}
	return err
}

// fail ends a request with an exception for cause, if there is a cause and a
// place for one. It returns an error if the client's connection cannot go on.
func (c *client) fail(cause error) error {
	if cause == nil || c.ctx.Err() != nil {
		return cause
	}
	lost, wasLost := errors.AsType[*failover.Lost](causeOf(cause))
	if wasLost {
		c.Log.Warn("lost an upstream connection", "upstream", lost.Upstream.Name(), "cause", lost.Cause)
	}
	_, final := errors.AsType[*lastWords](cause)
	switch {
	case final:
		return cause
	case errors.Is(cause, errStateLost) || wasLost && c.pinned != nil:
		return farewell(cause)
	case errors.Is(cause, context.Canceled): // by the client, for which a server just ends the reply
		return c.write([]byte{byte(protocol.ServerEndOfStream)})
	}
	return c.write(exceptionFor(cause))
}

// loggable leaves out the text of exceptions and refusals, which may quote the statement.
func loggable(err error) string {
	if exception, ok := ch.AsException(err); ok {
		return exception.Code.String()
	}
	if refusal, ok := statement.AsRefusal(err); ok {
		return "refused " + refusal.Label(statement.Native)
	}
	return err.Error()
}
