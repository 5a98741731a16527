package server

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFileIsNotLoadedWhileItsWriterPauses(t *testing.T) {
	const start = "version: 1\nlisten: {native: '127.0.0.1:0', http: '127.0.0.1:0', admin: '127.0.0.1:0'}\n"
	const rest = "tables: [{match: shop.orders, freshness: exact}, {match: shop.items, freshness: exact}]\n"
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "policies.yaml")
	check(os.WriteFile(path, []byte(start+"tables: [{match: shop.orders, freshness: exact}]\n"), 0o600))
	s, err := Listen(Options{PolicyFile: path, Log: slog.New(slog.DiscardHandler)})
	check(err)
	defer s.sockets.close()
	defer s.catalog.Close()

	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go s.watchFiles(ctx)
		synctest.Wait()

		file, err := os.Create(path)
		check(err)
		_, err = file.WriteString(start)
		check(err)
		time.Sleep(10 * settleTime)
		if rules := len(s.policy().Rules()); rules != 1 {
			t.Errorf("with the file half written the policy has %d rules", rules)
		}

		_, err = file.WriteString(rest)
		check(err)
		check(file.Close())
		time.Sleep(2 * settleTime)
		if rules := len(s.policy().Rules()); rules != 2 {
			t.Errorf("with the file closed the policy has %d rules", rules)
		}
	})
}
