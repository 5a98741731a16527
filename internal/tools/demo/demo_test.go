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
		`through the proxy +1  one@shop.example  80\n +2  NULL  50\n +ClickHouse received .*argMax`,
		`retry +rows stored: 1\n +with the token +\S+`,
		`compare --config .*\n\n +differs .*\n.*11,250.*13,750`,
		`rewrites_total\{caller="checkout",strategy="final",table="shop.customers"\} 1`,
		`inserts_deduplicated_total\{table="shop.payments"\} 1`,
	} {
		if !regexp.MustCompile(want).MatchString(shown.String()) {
			t.Errorf("nothing matches %s in:\n%s", want, &shown)
		}
	}
}
