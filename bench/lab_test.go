package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/prometheus/procfs"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// hop is a process between the client and the server.
type hop struct {
	chtest.Endpoint
	pid int
}

func startProxy(b *testing.B, rules string, server *chtest.Server) hop {
	proxy := proxytest.StartProcess(b, rules, server.Endpoint)
	return hop{proxy.Endpoint, proxy.Pid}
}

// startHAProxy relays both ports in TCP mode, with haproxy's defaults.
func startHAProxy(b *testing.B, server *chtest.Server) hop {
	endpoint, err := chtest.FreeEndpoint()
	check(b, err)
	return runHAProxy(b, endpoint, fmt.Sprintf(`listen native
  bind %s
  server clickhouse %s
listen http
  bind %s
  server clickhouse %s
`, endpoint.Native, server.Native, endpoint.HTTP, server.HTTP))
}

// runHAProxy serves the sections, which listen on the endpoint.
func runHAProxy(b *testing.B, endpoint chtest.Endpoint, sections string) hop {
	config := filepath.Join(b.TempDir(), "haproxy.cfg")
	check(b, os.WriteFile(config, []byte(`global
  maxconn 1000
defaults
  mode tcp
  timeout connect 5s
  timeout client 10m
  timeout server 10m
`+sections), 0o600))
	command := exec.Command("haproxy", "-db", "-f", config)
	check(b, command.Start())
	b.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	chtest.Eventually(b, "haproxy listens", func() bool {
		conn, err := net.Dial("tcp", endpoint.HTTP)
		return err == nil && conn.Close() == nil
	})
	return hop{endpoint, command.Process.Pid}
}

// cpu is the time that the process has run, in user and kernel mode.
func (h hop) cpu(b *testing.B) time.Duration {
	process, err := procfs.NewProc(h.pid)
	check(b, err)
	stat, err := process.Stat()
	check(b, err)
	return time.Duration(stat.CPUTime() * float64(time.Second))
}

// peakMB is the most resident memory that the process has had.
func (h hop) peakMB(b *testing.B) float64 {
	process, err := procfs.NewProc(h.pid)
	check(b, err)
	status, err := process.NewStatus()
	check(b, err)
	return float64(status.VmHWM) / 1e6
}

func dial(b *testing.B, endpoint chtest.Endpoint, user string, compression ch.Compression) *ch.Client {
	client, err := ch.Dial(b.Context(), ch.Options{
		Address: endpoint.Native, User: user, Password: chtest.Password(user), Compression: compression, ReadTimeout: ch.NoTimeout,
	})
	check(b, err)
	b.Cleanup(func() { client.Close() })
	return client
}

// read runs a query whose result is one block of plain columns, and returns its number of rows.
func read(b *testing.B, client *ch.Client, sql string) (rows int, err error) {
	var result proto.Results
	err = client.Do(b.Context(), ch.Query{Body: sql, Result: result.Auto()})
	return result.Rows(), err
}

// timeInTurn returns each contender's time in each round. They take turns, so
// that a change in the machine's load hits all alike.
func timeInTurn(rounds int, contenders ...func(round int)) [][]time.Duration {
	samples := make([][]time.Duration, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			who := (round + turn) % len(contenders)
			began := time.Now()
			contenders[who](round)
			samples[who] = append(samples[who], time.Since(began))
		}
	}
	return samples
}

func total(times []time.Duration) (sum time.Duration) {
	for _, t := range times {
		sum += t
	}
	return sum
}

// alternate returns the median of each contender's times.
func alternate(rounds int, contenders ...func(round int)) (medians []time.Duration) {
	for _, times := range timeInTurn(rounds, contenders...) {
		medians = append(medians, median(times))
	}
	return medians
}

// compare is the figure for two durations.
func compare(name string, ours, baseline time.Duration, limit float64) figure {
	return figure{
		name: name, value: float64(ours) / float64(baseline), unit: "x", limit: limit,
		detail: fmt.Sprintf("%.4g ms, beside %.4g ms", ours.Seconds()*1000, baseline.Seconds()*1000),
	}
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
