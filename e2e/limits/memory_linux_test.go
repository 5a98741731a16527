package limits_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"golang.org/x/sys/unix"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const (
	longest = 2<<20 - 1024
	// eighth is an eighth of the default sizes, with room for a syntax tree, whose bound does not depend on them.
	// Its timeout lets statements wait for their turn on a slow machine too.
	eighth = "limits: {max_query_bytes: 2MiB, memory_bytes: 88MiB, handshake_timeout: 40s}\nspool: {memory_bytes: 1MiB}\n"
)

// memoryCap counts writable memory, resident or not. Past it the kernel gives no more, and a Go process ends.
var memoryCap = unix.Rlimit{Cur: 1 << 30, Max: 1 << 30}

// siege is what a load works with. What it opens stays open until the case ends.
type siege struct {
	*testing.T
	door
	proxy *proxytest.Process
	table string
}

// atOnce starts n clients, and returns when each has sent all that it will.
func (s siege) atOnce(n int, begin func(i int) pending) []pending {
	all := make([]pending, n)
	var clients sync.WaitGroup
	for i := range all {
		clients.Go(func() {
			all[i] = begin(i)
			s.Cleanup(func() { all[i].Close() })
		})
	}
	clients.Wait()
	return all
}

// flood sends a statement from n clients, each of which must get one of the codes.
func (s siege) flood(n int, begin func(int) pending, codes ...proto.Error) {
	all := s.atOnce(n, begin)
	s.ordinaryTraffic()
	for _, p := range all {
		if got := p.await(); !slices.Contains(codes, got.code) {
			s.Errorf("got code %d, want one of %d: %.300s", got.code, codes, got.text)
		}
	}
}

func (s siege) ordinaryTraffic() {
	answers(s.T, s.run(s.proxy.Endpoint, call{user: "checkout", sql: countOf(s.table)}), "rows=2")
	answers(s.T, s.run(s.proxy.Endpoint, call{sql: "INSERT INTO " + s.table + " VALUES (1, 2)"}), "")
}

func (s siege) sending(c call) func(int) pending {
	return func(int) pending { return s.send(s.proxy.Endpoint, c) }
}

func list(item string) string { return strings.Repeat(item, longest/len(item)) }

// The server refuses a text of this size as a syntax error, which shows that it was sent.
var loads = []struct {
	name, settings string
	limitMB        int
	apply          func(siege)
}{
	{"8 statements of 2 MiB", "", 180, func(s siege) {
		ids := list("'123e4567-e89b-12d3-a456-426614174000',")
		s.flood(8, s.sending(call{user: "checkout", sql: countOf(s.table) + " WHERE id IN (" + ids + "1)"}), proto.ErrSyntaxError)
	}},
	{"8 statements of 2 million tokens", "", 210, func(s siege) {
		s.flood(8, s.sending(call{user: "checkout", sql: "SELECT " + list("1,") + "1 FROM " + s.table}),
			proto.ErrSyntaxError, proto.ErrMemoryLimitExceeded)
	}},
	{"8 large statements with a wrong password", "", 60, func(s siege) {
		c := call{user: "checkout", password: "wrong", sql: "SELECT " + list("1,") + "1"}
		begin := s.sending(c)
		if s.name == "http" {
			c.sql = gzipped(c.sql)
			begin = func(int) pending { return post(s.proxy.Endpoint, c, len(c.sql), "Content-Encoding: gzip\r\n") }
		}
		s.flood(8, begin, proto.ErrAuthenticationFailed)
	}},
	{"100 requests that stall before a login", "", 100, func(s siege) {
		s.atOnce(100, func(int) pending { return stall(s.door, s.proxy.Endpoint) })
		s.ordinaryTraffic()
	}},
	{"4 MiB of VALUES with a subquery", "", 80, func(s siege) {
		sql := "INSERT INTO " + s.table + " VALUES ((SELECT 1), 1)" + list(",(1,1)") + list(",(1,1)")
		s.flood(1, s.sending(call{user: "viewer", sql: sql}), proto.ErrQueryIsTooLarge)
	}},
	{"20 stalled readers of kept answers", "cache: {max_bytes: 16MiB}", 110, func(s siege) {
		for i := range 20 {
			sql := fmt.Sprintf("SELECT repeat('%06d', 100000) FROM %s ARRAY JOIN range(6)", i, s.table)
			p := s.atOnce(1, s.sending(call{user: "dashboard", sql: sql}))[0]
			_, err := io.CopyN(io.Discard, p, 100_000)
			must(s.T, err)
		}
		s.ordinaryTraffic()
	}},
	{"60 stalled uploads", "", 90, func(s siege) {
		const clients, size = 60, 1_200_000
		server.Must(s.T, "CREATE TABLE "+s.table+"_log (s String) ENGINE = MergeTree ORDER BY s"+
			" SETTINGS non_replicated_deduplication_window = 10")
		s.atOnce(clients, func(int) pending { return s.upload(s.proxy.Endpoint, s.table+"_log", size) })
		chtest.Eventually(s.T, "the proxy has taken the uploads in", func() bool {
			return s.proxy.Metric(s.T, "spool_bytes") > 0.99*clients*size
		})
		s.ordinaryTraffic()
	}},
}

func TestTheProcessStaysSmallAndServesOthers(t *testing.T) {
	proxy := proxytest.StartProcess(t, rules, server.Endpoint)
	for _, load := range loads {
		t.Run(load.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, d door) {
				proxy.WritePolicy(t, rules+eighth+load.settings)
				proxy.Restart(t)
				must(t, unix.Prlimit(proxy.Pid, unix.RLIMIT_DATA, &memoryCap, nil))
				load.apply(siege{t, d, proxy, customers(t)})
				peak := peakMB(t, proxy)
				t.Logf("peak memory: %d MB", peak)
				if peak >= load.limitMB {
					t.Errorf("the process took %d MB, and may take under %d", peak, load.limitMB)
				}
			})
		})
	}
}

// stall sends as much as is taken of a first message of 1 MiB that never ends.
func stall(d door, at chtest.Endpoint) pending {
	address, start := at.HTTP, []byte("GET /?query=")
	if d.name == "native" {
		address, start = at.Native, binary.AppendUvarint([]byte{0}, 1<<20)
	}
	conn, err := dial(address)
	if err != nil {
		return failed(err)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write(append(start, filler...))
	return pending{Conn: conn}
}

var filler = bytes.Repeat([]byte("a"), 1<<20-1)

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func peakMB(t *testing.T, proxy *proxytest.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.Pid))
	must(t, err)
	kibibytes, err := strconv.Atoi(string(peakLine.FindSubmatch(status)[1]))
	must(t, err)
	return kibibytes << 10 / 1e6
}

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return packed.String()
}
