package httpproxy

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
)

// incidentalHeaders differ between requests for one answer. Every other header
// is in the key, since a row policy can read it with getClientHTTPHeader.
var incidentalHeaders = []string{
	"User-Agent", "X-Clickhouse-Query-Id", "X-Forwarded-For", "X-Real-Ip", "X-Request-Id", "X-Amzn-Trace-Id",
	"Traceparent", "Tracestate", "Referer", "Cache-Control", "Pragma",
}

// WireFormat implements [pipeline.Client].
func (x *exchange) WireFormat() []string {
	r := x.request
	format := []string{r.method}
	for _, name := range handlerParams {
		if name != "query" && name != "query_id" && !slices.Contains(sessionParams, name) {
			format = append(format, r.params.only(name).encode())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.header)) {
		if !slices.Contains(incidentalHeaders, name) {
			for _, value := range r.header[name] {
				format = append(format, name+": "+value)
			}
		}
	}
	return format
}

// Watch has nothing to add: the exchange's context ends when the client leaves.
func (x *exchange) Watch(ctx context.Context) (_ context.Context, stop func()) { return ctx, func() {} }

// Collect implements [pipeline.Client].
func (x *exchange) Collect(ctx context.Context, attempt failover.Attempt) (*answers.Answer, error) {
	c, err := x.request.call(x.message())
	if err != nil {
		return nil, err
	}
	if attempt.Upstream != x.route().Upstreams[0] {
		c.params = c.params.without(sessionParams...)
	}
	reply, err := c.do(ctx, attempt.Upstream)
	if err != nil {
		return nil, err
	}
	return reply.hold()
}

// Merge cannot join rows in an arbitrary format, so it takes the reply that lists the most.
func (x *exchange) Merge(replies []*answers.Answer) *answers.Answer {
	return slices.MaxFunc(replies, func(a, b *answers.Answer) int { return cmp.Compare(len(a.Reply), len(b.Reply)) })
}

// Replay implements [pipeline.Client].
func (x *exchange) Replay(answer *answers.Answer) error {
	header := x.client.Header()
	maps.Copy(header, answer.Header)
	if !answer.Started.IsZero() {
		header[restoreCase("X-Clickhouse-Query-Id")] = []string{cmp.Or(x.job.QueryID, uuid.NewString())}
		header.Set("Age", strconv.Itoa(int(time.Since(answer.Started).Seconds())))
	}
	x.writeHeader(http.StatusOK, nil)
	for piece := range slices.Chunk(answer.Reply, relayBufferBytes) {
		if _, err := x.client.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// record returns a writer that sends a reply's body to the client through the recording.
func (x *exchange) record(recording *answers.Recording) io.Writer {
	recording.Header = x.client.Header().Clone()
	for _, name := range []string{"Date", progressHeader} {
		delete(recording.Header, name)
	}
	recording.Start(flushing{x.client})
	return recording
}

type flushing struct{ *client }

func (f flushing) Write(part []byte) (int, error) {
	n, err := f.client.Write(part)
	if err == nil {
		err = f.control.Flush()
	}
	return n, err
}
