package inserts

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"golang.org/x/sys/unix"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestRealProcess(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	proxy := proxytest.StartProcess(t, "spool: {dir: '"+dir+"'}\n", server.Endpoint)
	t.Run("StaysUnder100MBForAGigabyte", func(t *testing.T) {
		onBoth(t, func(f *fixture) {
			f.exec("CREATE TABLE $.heavy (pad FixedString(1024) EPHEMERAL, id UInt64 DEFAULT length(pad))" + windowed)
			if err := sendGigabyte(f, proxy.Endpoint); err != nil {
				f.Fatal(err)
			}
			f.expectRows("heavy", 1<<20)
			peak := peakMemory(f.T, proxy.Pid)
			if f.Logf("peak resident memory: %d MB", peak/1e6); peak >= 100e6 || proxy.Metric(f.T, "inserts_total", "table="+f.db+".heavy", "token=injected") != 1 {
				f.Errorf("the insert got no token, or took %d bytes", peak)
			}
		})
	})
	t.Run("LeavesNoSpoolFileWhenKilled", func(t *testing.T) {
		f := newFixture(t, true, server)
		err := f.send(proxy.Endpoint, batch{blocks: ids(0, 1, 2_000_000), before: func(int) error {
			chtest.Eventually(t, "the spool is on disk", func() bool { return proxy.Metric(t, "spool_bytes", "medium=disk") > 0 })
			proxy.Crash()
			return nil
		}})
		if left, _ := filepath.Glob(filepath.Join(dir, "*")); err == nil || len(left) > 0 {
			t.Errorf("the error is %v, and the folder holds %v", err, left)
		}
		f.expectRows("t", 0)
		proxy.Restart(t)
	})
	t.Run("SendsTheWholeInsertWhenTheDiskFillsUp", func(t *testing.T) {
		if err := unix.Prlimit(proxy.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1_000_003, Max: 1_000_003}, nil); err != nil {
			t.Fatal(err)
		}
		for _, native := range []bool{true, false} {
			f := newFixture(t, native, server)
			if err := f.send(proxy.Endpoint, batch{blocks: ids(0, 3, 500_000)}); err != nil {
				f.Fatal(err)
			}
			f.expect("SELECT count(), sum(id) FROM $.t", "1500000\t1124999250000")
		}
		if got := proxy.Metric(t, "inserts_unprotected_total", "reason=spool_disk"); got != 2 {
			t.Errorf("%v inserts met the full disk", got)
		}
	})
}

// sendGigabyte sends 2^20 rows of 1 KiB, which the server discards.
func sendGigabyte(f *fixture, to chtest.Endpoint) error {
	const pieces = 16
	piece, sql := bytes.Repeat([]byte("0123456789abcdef"), 1<<30/pieces/16), f.named("INSERT INTO $.heavy (pad) ")
	if f.native {
		client, err := ch.Dial(f.Context(), ch.Options{Address: to.Native})
		if err != nil {
			return err
		}
		defer client.Close()
		column, sent := &proto.ColFixedStr{Buf: piece, Size: 1024}, 0
		return client.Do(f.Context(), ch.Query{Body: sql + "VALUES", Input: proto.Input{{Name: "pad", Data: column}}, OnInput: func(context.Context) error {
			if sent++; sent < pieces {
				return nil
			}
			column.Reset()
			return io.EOF
		}})
	}
	var body []io.Reader
	for range pieces {
		body = append(body, bytes.NewReader(piece))
	}
	response, err := http.Post(to.URL()+"/?query="+url.QueryEscape(sql+"FORMAT RowBinary"), "", io.MultiReader(body...))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return nil
}

func peakMemory(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Fatal(err)
	}
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	if _, err := fmt.Sscan(figure, &kibibytes); err != nil {
		t.Fatal(err)
	}
	return kibibytes << 10
}
