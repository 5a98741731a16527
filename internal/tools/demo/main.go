// Command demo starts ClickHouse with a small shop, puts the proxy in front of
// it with the repository's policy, shows real queries, and keeps serving.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/policy"
)

//go:embed shop.sql
var shopSQL string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, "policies.yaml", isTaken, os.Stdout)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, policyFile string, mustMove func(address string) bool, out io.Writer) error {
	scratch, err := os.MkdirTemp("", "demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if policyFile, err = moveAddresses(policyFile, mustMove, scratch, out); err != nil {
		return err
	}
	upstream, err := upstreamOf(policyFile)
	if err != nil {
		return err
	}

	clickhouse, err := chtest.StartAt(upstream, chtest.Options{})
	if err != nil {
		return err
	}
	defer clickhouse.Close()
	if err := clickhouse.RunScript(ctx, shopSQL); err != nil {
		return err
	}

	proxy, err := server.Listen(server.Options{PolicyFile: policyFile, Version: "demo", Log: slog.Default()})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	go func() {
		t := tour{out: out, direct: upstream, policyFile: policyFile}
		t.proxy.Native, t.proxy.HTTP, t.admin = proxy.Addresses()
		if err := t.show(ctx); err != nil {
			stop(err)
		}
	}()
	defer stop(nil)
	if err := proxy.Run(ctx); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func upstreamOf(policyFile string) (chtest.Endpoint, error) {
	p, err := policy.Load(policyFile)
	if err != nil {
		return chtest.Endpoint{}, err
	}
	web, err := url.Parse(p.Upstreams[0].HTTP)
	if err != nil {
		return chtest.Endpoint{}, err
	}
	return chtest.Endpoint{Native: p.Upstreams[0].Native, HTTP: web.Host}, nil
}

// moveAddresses returns the policy file, or a copy with other ports if some are
// taken, so that the demo never talks to a ClickHouse that was already there.
func moveAddresses(policyFile string, mustMove func(string) bool, scratch string, out io.Writer) (string, error) {
	p, err := policy.Load(policyFile)
	if err != nil {
		return "", err
	}
	upstream, err := upstreamOf(policyFile)
	if err != nil {
		return "", err
	}
	var moves []string
	for _, address := range []string{upstream.Native, upstream.HTTP, p.Listen.Native, p.Listen.HTTP, p.Listen.Admin} {
		if !mustMove(address) {
			continue
		}
		free, err := chtest.FreeAddress()
		if err != nil {
			return "", err
		}
		fmt.Fprintf(out, "%s is taken, so the demo uses %s instead.\n", address, free)
		moves = append(moves, address, free)
	}
	if moves == nil {
		return policyFile, nil
	}
	text, err := os.ReadFile(policyFile)
	if err != nil {
		return "", err
	}
	moved := filepath.Join(scratch, filepath.Base(policyFile))
	return moved, os.WriteFile(moved, []byte(strings.NewReplacer(moves...).Replace(string(text))), 0o600)
}

func isTaken(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err != nil || listener.Close() != nil
}
