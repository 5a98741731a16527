package httpproxy

import "chproxy-dedup/internal/pipeline"

// insert streams an INSERT and its data to the first server that can be
// reached. On an error nothing was written to the client.
func (x *exchange) insert(decision *pipeline.Decision) (pipeline.Result, error) {
	reply, err := x.sendToFirst(x.upstreams(""), false, message{sql: decision.SQL, settings: decision.Settings, data: x.request.data})
	if err != nil {
		return pipeline.Result{}, err
	}
	return x.relay(x.client, reply), nil
}
