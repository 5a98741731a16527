//go:build cluster

package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chproxy-dedup/internal/testkit/chtest"
)

const (
	// A batch spans two partitions, so that a fault can fall between two commits.
	batchTable = "CREATE TABLE $.batches (writer UInt8, batch UInt64, row UInt8) ENGINE = ReplicatedMergeTree " +
		"PARTITION BY row % 2 ORDER BY (writer, batch, row)"
	batchRows = 10
	// pause is a client's between two statements, and its back-off.
	pause = 40 * time.Millisecond
)

// writerUsers differ, so that the writers do not all prefer one replica.
var writerUsers = [...]string{"ingest", "checkout", "dashboard", "default"}

// load is writers that send each numbered batch until it is acknowledged, and readers that must see all that are.
type load struct {
	*fixture
	acknowledged                  [len(writerUsers)]atomic.Uint64
	retries, reads, failed, wrong atomic.Uint64
	stopping                      atomic.Bool
	clients                       sync.WaitGroup
}

func startLoad(f *fixture, to chtest.Endpoint) *load {
	l := &load{fixture: f}
	for writer, user := range writerUsers {
		options := to.DriverOptions(chtest.Protocols[writer%2], user)
		options.Settings = clickhouse.Settings{"async_insert": 0}
		conn := chtest.Open(f, options)
		l.clients.Go(func() { l.write(conn, writer) })
	}
	for _, protocol := range chtest.Protocols {
		ask := f.connect(to, protocol, "viewer")
		l.clients.Go(func() { l.read(ask) })
	}
	return l
}

func (l *load) write(conn driver.Conn, writer int) {
	for ; !l.stopping.Load(); time.Sleep(pause) {
		for err := l.send(conn, writer); err != nil; err = l.send(conn, writer) {
			if l.stopping.Load() {
				l.Logf("writer %d leaves a batch unacknowledged: %v", writer, err)
				return
			}
			l.retries.Add(1)
			time.Sleep(pause)
		}
		l.acknowledged[writer].Add(1)
	}
}

func (l *load) send(conn driver.Conn, writer int) error {
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	batch, err := conn.PrepareBatch(ctx, l.expand("INSERT INTO $.batches"))
	if err != nil {
		return err
	}
	defer batch.Close()
	for row := range uint8(batchRows) {
		if err := batch.Append(uint8(writer), l.acknowledged[writer].Load(), row); err != nil {
			return err
		}
	}
	return batch.Send()
}

func (l *load) read(ask asker) {
	for ; !l.stopping.Load(); time.Sleep(pause) {
		sql, want := l.census()
		got, err := ask(sql)
		if err != nil {
			l.failed.Add(1)
			continue
		}
		l.reads.Add(1)
		if got != want && l.wrong.Add(1) <= 5 {
			l.Errorf("%s gave %s, want %s", sql, got, want)
		}
	}
}

// census counts the rows, and the distinct rows, of the batches that are acknowledged by now.
func (l *load) census() (sql, want string) {
	var limits []string
	var rows uint64
	for writer := range l.acknowledged {
		batches := l.acknowledged[writer].Load()
		limits = append(limits, fmt.Sprint(batches))
		rows += batches * batchRows
	}
	sql = "SELECT count(), uniqExact(writer, batch, row) FROM $.batches WHERE batch < [" + strings.Join(limits, ", ") + "][writer + 1]"
	return sql, fmt.Sprintf("%d\t%[1]d", rows)
}

func (l *load) batches() (total uint64) {
	for writer := range l.acknowledged {
		total += l.acknowledged[writer].Load()
	}
	return total
}

// awaitProgress returns once the cluster has taken writes and answered reads again.
func (l *load) awaitProgress() {
	for writer := range l.acknowledged {
		before := l.acknowledged[writer].Load()
		chtest.Eventually(l, "each writer has a batch acknowledged", func() bool { return l.acknowledged[writer].Load() > before })
	}
	reads := l.reads.Load()
	chtest.Eventually(l, "reads are answered", func() bool { return l.reads.Load() > reads+2 })
}

func (l *load) stop() {
	l.stopping.Store(true)
	l.clients.Wait()
}

func (l *load) String() string {
	return fmt.Sprintf("%d batches acknowledged, %d retries; %d reads answered, %d of them wrong; %d reads failed or refused",
		l.batches(), l.retries.Load(), l.reads.Load(), l.wrong.Load(), l.failed.Load())
}
