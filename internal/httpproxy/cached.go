package httpproxy

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"chproxy-dedup/internal/answers"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/statement"
)

// incidentalHeaders differ between requests for one answer. Every other header
// is in the key, since a row policy can read it with getClientHTTPHeader.
var incidentalHeaders = []string{
	"User-Agent", "X-Clickhouse-Query-Id", "X-Forwarded-For", "X-Real-Ip", "X-Request-Id", "X-Amzn-Trace-Id",
	"Traceparent", "Tracestate", "Referer",
}

// runCached is run for a read with a freshness window.
func (x *exchange) runCached(decision *pipeline.Decision, asked time.Time) (pipeline.Result, error) {
	answer, recording, err := x.Answers.Lookup(x.ctx, x.request.answerKey(), decision.Window, asked)
	if err != nil {
		return pipeline.Result{}, err
	}
	if answer != nil {
		if err := x.checkLogin(); err != nil {
			return pipeline.Result{}, err
		}
		return pipeline.Result{Cached: true, Failed: x.replay(answer) != nil}, nil
	}
	// Otherwise an exception can follow a status of 200, inside a compressed body that ends properly.
	decision.Settings = append(slices.Clip(decision.Settings), statement.Setting{Name: "wait_end_of_query", Value: "1"})
	recording.Start(flushing{x.client})
	result, err := x.run(recorder{x.client, recording}, decision)
	if recording.Finish(err == nil && !result.Failed) != nil {
		result.Failed = true
	}
	return result, err
}

func (r *request) answerKey() answers.Key {
	wireFormat := []string{r.method}
	for _, name := range handlerParams {
		if name != "query" && name != "query_id" {
			wireFormat = append(wireFormat, r.params.only(name).encode())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.header)) {
		if !slices.Contains(incidentalHeaders, name) {
			for _, value := range r.header[name] {
				wireFormat = append(wireFormat, name+": "+value)
			}
		}
	}
	return answers.KeyOf(&r.statement, wireFormat...)
}

func (x *exchange) replay(answer *answers.Answer) error {
	header := x.client.Header()
	maps.Copy(header, answer.Header)
	header[restoreCase("X-Clickhouse-Query-Id")] = []string{cmp.Or(x.request.statement.QueryID, uuid.NewString())}
	header.Set("Age", strconv.Itoa(int(time.Since(answer.Started).Seconds())))
	x.client.WriteHeader(http.StatusOK)
	_, err := x.client.Write(answer.Reply)
	return err
}

// recorder sends a reply's head to the client, and its body through a recording.
type recorder struct {
	*client
	recording *answers.Recording
}

func (r recorder) WriteHeader(status int) {
	r.recording.Header = r.Header().Clone()
	for _, name := range []string{"Date", restoreCase("X-Clickhouse-Progress")} {
		delete(r.recording.Header, name)
	}
	r.client.WriteHeader(status)
}

func (r recorder) Write(part []byte) (int, error) { return r.recording.Write(part) }

// FlushError leaves flushing to the goroutine that writes to the client.
func (recorder) FlushError() error { return nil }

type flushing struct{ *client }

func (f flushing) Write(part []byte) (int, error) {
	n, err := f.client.Write(part)
	if err == nil {
		err = f.FlushError()
	}
	return n, err
}
