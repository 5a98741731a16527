package main

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// maxRepeats bounds the wait for a read to earn a kept answer.
const maxRepeats = 100

// repeatUntil repeats a read over HTTP until the proxy's header ends in the given word, and prints that reply.
func (t *tour) repeatUntil(ctx context.Context, label, source, sql string) {
	for range maxRepeats {
		began := time.Now()
		answer, header := t.post(ctx, sql)
		if t.err != nil {
			return
		}
		if strings.HasSuffix(header, source) {
			t.printf("\n")
			t.row(label, strings.ReplaceAll(strings.TrimSpace(answer), "\t", "  "))
			t.row("  took", time.Since(began).Round(time.Millisecond).String())
			t.row("  X-Chproxy-Dedup", header)
			return
		}
	}
	t.err = errors.New("the demo's read got no " + source + " answer")
}

func (t *tour) post(ctx context.Context, sql string) (answer, header string) {
	if t.err != nil {
		return "", ""
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.proxy.URL(), strings.NewReader(sql))
	if t.err = err; err != nil {
		return "", ""
	}
	request.SetBasicAuth("dashboard", "dashboard")
	answer, headers, err := send(request)
	t.err = err
	return answer, headers.Get("X-Chproxy-Dedup")
}

var auditMetrics = regexp.MustCompile(`(?m)^chproxy_dedup_audits_total.*verdict="differs".*$`)

// audit repeats a read until the audit's budget has allowed it a check of that.
func (t *tour) audit(ctx context.Context, sql string) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for t.err == nil && !t.metrics(ctx, auditMetrics) {
		t.post(ctx, sql)
		<-ticker.C
	}
}
