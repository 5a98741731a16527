package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
)

func TestTheDemoShowsExactReadsAndAnInsertStoredOnce(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	screen, out := io.Pipe()
	go func() { out.CloseWithError(run(ctx, "../../../policies.yaml", func(string) bool { return true }, out)) }()

	var shown strings.Builder
	lines := bufio.NewScanner(screen)
	for lines.Scan() {
		shown.WriteString(lines.Text() + "\n")
		if lines.Text() == "Serving until Ctrl-C." {
			interrupt()
		}
	}
	if !errors.Is(lines.Err(), context.Canceled) {
		t.Fatalf("the demo ended with %v after:\n%s", lines.Err(), &shown)
	}
	for _, want := range []string{
		`dashboard \(eventual\) +1200\n\n`,
		`checkout \(exact\) +1000\n +ClickHouse received .*FINAL`,
		`without the proxy +550\n\n +the same with FINAL +500\n\n +through the proxy +450\n`,
		`through the proxy +1  one@shop.example  80\n +2  NULL  50\n\n`,
		`nothing has changed +delivered  500000\n +packed  1500000\n.*\n.*; kept\n`,
		`one more is delivered +delivered  500001\n +packed  1499999\n`,
		`audits_total\{caller="other",table="shop.customers",verdict="differs"\} 1`,
		`retry +rows stored: 1\n +with the token +\S+`,
		`compare --config .*(?s:.*)is 13,750 and should be 11,250`,
		`rewrites_total\{caller="checkout",strategy="final",table="shop.customers"\} 1`,
		`inserts_deduplicated_total\{table="shop.payments"\} 1`,
	} {
		if !regexp.MustCompile(want).MatchString(shown.String()) {
			t.Errorf("nothing matches %s in:\n%s", want, &shown)
		}
	}
}
