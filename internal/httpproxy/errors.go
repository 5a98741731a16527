package httpproxy

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/statement"
)

const reasonUnknownPath = "unknown_path"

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

// fail answers with an exception in ClickHouse's form, which drivers show.
func (x *exchange) fail(err error) {
	if own, ok := errors.AsType[*serverError](err); ok {
		own.reply.writeTo(x.client)
		return
	}
	code, message := statement.Exception(err)
	status, known := statuses[code]
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok && refusal.Reason == reasonUnknownPath {
		status = http.StatusNotFound
	} else if !known {
		status = http.StatusInternalServerError
	}
	body := fmt.Sprintf("Code: %d. DB::Exception: %s. (%s)\n", int(code), strings.TrimRight(message, ". \n"), code.String())
	header := x.client.Header()
	header.Set("Content-Type", "text/plain; charset=UTF-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header["X-ClickHouse-Exception-Code"] = []string{strconv.Itoa(int(code))}
	x.client.WriteHeader(status)
	_, _ = x.client.Write([]byte(body))
}

// refuse counts a refusal that comes before the pipeline could.
func (x *exchange) refuse(err error) error {
	x.Pipeline.Refuse(statement.HTTP, err)
	return err
}

func unreadable(cause, remedy string) error {
	return &statement.Refusal{Code: proto.ErrBadArguments, Reason: "unreadable_request", Cause: cause, Remedy: remedy}
}

func unsupported(cause, remedy string) error {
	return &statement.Refusal{Reason: "unsupported_request", Cause: cause, Remedy: remedy}
}

func tooManyFields() error {
	return unreadable(fmt.Sprintf("the request has more than %d parameters or form fields", maxFields), "Send fewer")
}

func tooLarge(limit int) error {
	return &statement.Refusal{
		Code:   proto.ErrQueryIsTooLarge,
		Reason: "too_large",
		Cause:  fmt.Sprintf("the statement is longer than the limit of %d bytes", limit),
		Remedy: "Shorten it, or raise limits.max_query_bytes in the policy",
	}
}

func tooManyWindows() error {
	return &statement.Refusal{
		Code:   proto.ErrMemoryLimitExceeded,
		Reason: "window_memory",
		Cause:  fmt.Sprintf("the requests in progress with large compression windows have used up the %d MiB that they share", sharedWindowBytes>>20),
		Remedy: "Try again later, or compress at a lower level or in smaller frames",
	}
}

func lengthRequired() error {
	return &statement.Refusal{
		Code:   proto.ErrHTTPLengthRequired,
		Reason: "unreadable_request",
		Cause:  "a POST with neither Content-Length nor a chunked Transfer-Encoding has no body that could be read",
		Remedy: "Send one of them",
	}
}

func formNotHeld(err error) error {
	return &statement.Refusal{
		Code:   proto.ErrQueryIsTooLarge,
		Reason: "form_not_held",
		Cause:  fmt.Sprintf("a form is held in the spool until it is complete, and this one cannot be: %s", err),
		Remedy: "Send smaller external tables, or give the spool more room",
	}
}

func lateSubquery() error {
	return &statement.Refusal{
		Reason: "late_subquery",
		Cause:  fmt.Sprintf("the VALUES have a subquery after their first %d MiB, too late to apply the policy to it", valuesWindow>>20),
		Remedy: "Send such rows in a smaller INSERT, or use INSERT … SELECT",
	}
}

func brokenBody(err error) error {
	if _, explained := errors.AsType[*statement.Refusal](err); explained {
		return err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return &statement.Refusal{Code: proto.ErrSocketTimeout, Reason: "client_stalled", Cause: "the request's body stopped arriving"}
	}
	return unreadable(fmt.Sprintf("the request's body cannot be read: %.200s", err), "")
}

func noHTTPUpstream() error {
	return &statement.Refusal{
		Code:   proto.ErrNoElementsInConfig,
		Reason: "no_http_upstream",
		Cause:  "no upstream has an HTTP URL",
		Remedy: "Set upstreams[].http in the policy, or pass --upstream-http",
	}
}
