package statement

import (
	"errors"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/memory"
)

const prefix = "chproxy-dedup: "

// Refusal is the proxy's own answer to a statement that it will not send.
type Refusal struct {
	Code proto.Error // zero means NOT_IMPLEMENTED
	// Reason is a metric label: a constant in snake_case, never a client's text.
	Reason string
	Table  string // database.table, if one is to blame and the caller may see it
	Cause  string
	Remedy string

	nativeLabel string
}

func (r *Refusal) Error() string {
	text := prefix
	if r.Table != "" {
		text += r.Table + ": "
	}
	text += r.Cause
	switch {
	case r.Remedy == "":
		return text
	case strings.HasSuffix(text, "?"):
		return text + " " + r.Remedy
	}
	return text + ". " + r.Remedy
}

// AsRefusal finds a refusal in err. A shortage of memory is one.
func AsRefusal(err error) (*Refusal, bool) {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal, true
	}
	shortage, ok := errors.AsType[*memory.Shortage](err)
	if !ok {
		return nil, false
	}
	refusal := StatementMemory.Because("%s", shortage)
	if shortage.Lasting {
		refusal.Remedy = "Send less, or raise limits.memory_bytes in the policy"
	}
	return refusal, true
}

// Exception turns any error into what the client is sent. The server's own
// exceptions pass unchanged; everything else is marked as the proxy's.
func Exception(err error) (code proto.Error, message string) {
	if refusal, ok := AsRefusal(err); ok {
		if refusal.Code == 0 {
			return proto.ErrNotImplemented, refusal.Error()
		}
		return refusal.Code, refusal.Error()
	}
	if exception, ok := ch.AsException(err); ok {
		return exception.Code, strings.TrimPrefix(exception.Message, "DB::Exception: ")
	}
	return proto.ErrNetworkError, prefix + err.Error()
}
