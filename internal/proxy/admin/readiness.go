package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"chproxy-dedup/pool"
)

// serveReady also lists the dead ports that other upstreams make up for.
func (c *Config) serveReady(w http.ResponseWriter, _ *http.Request) {
	lines, status := c.notReady(), http.StatusServiceUnavailable
	if len(lines) == 0 {
		lines, status = []string{"ok"}, http.StatusOK
	}
	for _, upstream := range c.Cluster.Upstreams() {
		for _, port := range deadPorts(upstream) {
			lines = append(lines, fmt.Sprintf("the %s port of %s is down", port, upstream.Name()))
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprintln(w, strings.Join(lines, "\n"))
}

func deadPorts(upstream *pool.Upstream) (ports []string) {
	native, web := upstream.Health()
	if native != nil {
		ports = append(ports, "native")
	}
	if web != nil {
		ports = append(ports, "HTTP")
	}
	return ports
}

// notReady says why a new client would not be served, if it would not.
func (c *Config) notReady() (causes []string) {
	if c.Draining() {
		causes = append(causes, "draining")
	}
	if !slices.ContainsFunc(c.Cluster.Upstreams(), func(u *pool.Upstream) bool { return deadPorts(u) == nil }) {
		causes = append(causes, "no upstream is up")
	}
	for _, fault := range c.Faults() {
		causes = append(causes, fault.Summary)
	}
	return causes
}
