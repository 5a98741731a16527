package httpproxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
)

// statuses are those that ClickHouse gives the codes a proxy can meet. Any other code is a 500.
var statuses = map[proto.Error]int{
	proto.ErrRequiredPassword:     http.StatusUnauthorized,
	proto.ErrUnknownUser:          http.StatusForbidden,
	proto.ErrWrongPassword:        http.StatusForbidden,
	proto.ErrAuthenticationFailed: http.StatusForbidden,
	proto.ErrIPAddressNotAllowed:  http.StatusForbidden,
	proto.ErrAccessDenied:         http.StatusForbidden,
	proto.ErrBadArguments:         http.StatusBadRequest,
	proto.ErrSyntaxError:          http.StatusBadRequest,
	proto.ErrIncorrectData:        http.StatusBadRequest,
	proto.ErrTypeMismatch:         http.StatusBadRequest,
	proto.ErrIllegalColumn:        http.StatusBadRequest,
	proto.ErrCannotCompileRegexp:  http.StatusBadRequest,
	proto.ErrTooDeepAst:           http.StatusBadRequest,
	proto.ErrTooBigAst:            http.StatusBadRequest,
	proto.ErrUnknownTable:         http.StatusNotFound,
	proto.ErrUnknownDatabase:      http.StatusNotFound,
	proto.ErrUnknownFunction:      http.StatusNotFound,
	proto.ErrUnknownIdentifier:    http.StatusNotFound,
	proto.ErrUnknownType:          http.StatusNotFound,
	proto.ErrUnknownFormat:        http.StatusNotFound,
	proto.ErrUnknownSetting:       http.StatusNotFound,
	proto.ErrUnknownRole:          http.StatusNotFound,
	proto.ErrTimeoutExceeded:      http.StatusRequestTimeout,
	proto.ErrHTTPLengthRequired:   http.StatusLengthRequired,
	proto.ErrQueryIsTooLarge:      http.StatusRequestEntityTooLarge,
	proto.ErrNotImplemented:       http.StatusNotImplemented,
	proto.ErrSocketTimeout:        http.StatusServiceUnavailable,
}

// serverError is an exception that the client is sent exactly as the server wrote it.
type serverError struct {
	*answers.Answer
	status int
	code   proto.Error // zero if something in front of the server wrote it
}

func (e *serverError) Error() string { return string(e.Reply) }

func (e *serverError) Unwrap() error { return &ch.Exception{Code: e.code, Message: e.Error()} }

// fail answers with an exception in ClickHouse's form, which drivers show. A reply that has begun is cut off.
func (x *exchange) fail(err error) {
	if x.client.begun {
		x.client.aborted = true
		return
	}
	own, ok := errors.AsType[*serverError](err)
	if !ok {
		own = exceptionFor(err)
	}
	maps.Copy(x.client.Header(), own.Header)
	x.writeHeader(own.status, err)
	_, _ = x.client.Write(own.Reply)
}

func exceptionFor(err error) *serverError {
	code, message := statement.Exception(err)
	status := cmp.Or(statuses[code], http.StatusInternalServerError)
	if refusal, ok := statement.AsRefusal(err); ok && refusal.Reason == statement.UnknownPath.Label {
		status = http.StatusNotFound
	}
	body := fmt.Appendf(nil, "Code: %d. DB::Exception: %s. (%s)\n", int(code), strings.TrimRight(message, ". \n"), code.String())
	header := http.Header{
		"Content-Type":                {"text/plain; charset=UTF-8"},
		"X-Content-Type-Options":      {"nosniff"},
		"Content-Length":              {strconv.Itoa(len(body))},
		"X-ClickHouse-Exception-Code": {strconv.Itoa(int(code))},
	}
	return &serverError{&answers.Answer{Header: header, Reply: body}, status, code}
}

func unreadable(cause, remedy string) error {
	return statement.Unreadable.Because("%s", cause).Advise(remedy)
}

func tooManyFields() error {
	return unreadable(fmt.Sprintf("the request has more than %d parameters or form fields", maxFields), "Send fewer")
}

// brokenBody makes an error the client's fault, unless it is already explained.
func brokenBody(err error) error {
	if _, refused := statement.AsRefusal(err); refused || ch.IsException(err) || failover.NothingDone(err) {
		return err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return statement.ClientStalled.Because("the request's body stopped arriving")
	}
	return statement.Unreadable.Because("the request's body cannot be read: %.200s", err)
}
