package inserts

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/testkit/proxytest"
)

var (
	firstHistory = flag.Uint64("history", 1, "the seed of the first drawn history")
	histories    = flag.Uint64("histories", 6, "how many histories to draw")
	historiesFor = flag.Duration("for", 0, "go on with further histories for this long")
)

// Each history goes to one database directly, and to another through two instances. Errors and rows must be the
// same, but for the steps that say otherwise, each of which is a row of the table in docs/inserts.md.
func TestDrawnHistoriesEndAsTheyDoDirectly(t *testing.T) {
	t.Parallel()
	for seed, began := *firstHistory, time.Now(); seed < *firstHistory+*histories || time.Since(began) < *historiesFor; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			h := newDrawnHistory(t, seed)
			for i := 0; i < 8 && !t.Failed(); i++ {
				h.step()
				h.compareRows()
			}
			if t.Failed() {
				t.Log("the history:\n" + strings.Join(h.log, "\n"))
			}
			h.past("DROP DATABASE $")
		})
	}
}

// graph is a table t, and what it feeds. Its ends hold the rows.
type graph struct {
	statements, ends []string
	// addsUp says that equal small inserts are ordinary in t.
	addsUp bool
}

var graphs = []graph{
	{statements: []string{"CREATE OR REPLACE TABLE $.t (id UInt64, n UInt64 DEFAULT 1)" + windowed}, ends: []string{"t"}},
	{
		statements: []string{"CREATE OR REPLACE TABLE $.t (id UInt64, n UInt64 DEFAULT 1)" +
			strings.Replace(windowed, "ORDER", "PARTITION BY intDiv(id, 10) % 5 ORDER", 1)},
		ends: []string{"t"},
	},
	{
		statements: []string{
			"CREATE OR REPLACE TABLE $.t (id UInt64, n UInt64 DEFAULT 1)" + windowed,
			"CREATE TABLE $.copy (id UInt64, n UInt64)" + windowed, "CREATE MATERIALIZED VIEW $.copier TO $.copy AS SELECT id, n FROM $.t",
		},
		ends: []string{"t", "copy"},
	},
	{
		statements: []string{"CREATE OR REPLACE TABLE $.t (id UInt64, n UInt64 DEFAULT 1)" + strings.Replace(windowed, "Merge", "SummingMerge", 1)},
		ends:       []string{"t"}, addsUp: true,
	},
}

// drawnWriters are users with a profile, a constraint or a quota, and a request's own settings.
var drawnWriters = []batch{
	{}, {}, {user: "small"}, {user: "capped"}, {user: "tokenless"}, {user: "viewer"}, {user: "metered"},
	batch{user: "blockwise"}.with("max_partitions_per_insert_block", "3"),
	batch{}.with("async_insert", "1"), batch{}.with("async_insert", "0"),
}

type drawnHistory struct {
	*rand.Rand
	graph
	direct, proxied *fixture
	instances       [2]*proxytest.Proxy
	links           [2]*link
	writer          batch
	nextID          uint64
	log             []string
}

func newDrawnHistory(t *testing.T, seed uint64) *drawnHistory {
	h := &drawnHistory{Rand: rand.New(rand.NewPCG(seed, 0))}
	native := h.IntN(2) == 0
	h.direct, h.proxied = newFixture(t, native, server), newFixture(t, native, server)
	h.graph, h.writer = graphs[h.IntN(len(graphs))], drawnWriters[h.IntN(len(drawnWriters))]
	h.note("native: %t, writer: %s %v", native, h.writer.user, h.writer.settings)
	for i := range h.instances {
		h.links[i] = h.proxied.serveBehindLink("limits: {memory_bytes: 64MiB}")
		h.instances[i] = h.proxied.proxy
	}
	h.past(h.statements...)

	return h
}

func (h *drawnHistory) note(format string, args ...any) {
	h.log = append(h.log, fmt.Sprintf(format, args...))
}

// past runs statements on both databases, without a proxy. The instances get the time that they may take to notice.
func (h *drawnHistory) past(statements ...string) {
	h.log = append(h.log, statements...)
	h.direct.exec(statements...)
	h.proxied.exec(statements...)
	for _, instance := range h.instances {
		instance.Clock.Advance(15 * time.Second)
	}
}

// fresh has rows that no earlier batch had.
func (h *drawnHistory) fresh(blocks, rows int) batch {
	b := h.writer
	b.blocks = ids(h.nextID, blocks, rows)
	h.nextID += uint64(blocks * rows)
	return b
}

var codeInText = regexp.MustCompile(`Code: (\d+)`)

func codeOf(err error) string {
	if exception, ok := errors.AsType[*ch.Exception](err); ok {
		return strconv.Itoa(int(exception.Code))
	}
	if match := codeInText.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return match[1]
	}
	return fmt.Sprint(err)
}

// both sends a batch each way, and reports whether it was taken.
func (h *drawnHistory) both(b batch, instance int) bool { return h.each(b, b, instance) }

func (h *drawnHistory) each(direct, proxied batch, instance int) bool {
	h.note("insert of %d blocks of %d rows from %d, through instance %d", len(proxied.blocks), len(proxied.blocks[0]), proxied.blocks[0][0], instance)
	want, got := h.direct.send(server.Endpoint, direct), h.proxied.send(h.instances[instance].Endpoint, proxied)
	if codeOf(got) != codeOf(want) {
		h.proxied.Errorf("the insert gives %v, and directly %v", got, want)
	}
	return want == nil
}

// meant sends a repeat that the proxy must store. ClickHouse alone needs a token of the client's own for that.
func (h *drawnHistory) meant(b batch, instance int) {
	alone := b
	alone.inText = fmt.Sprintf("SETTINGS insert_deduplication_token = '%d'", h.Uint64())
	h.each(alone, b, instance)
}

func (h *drawnHistory) step() {
	ordinary := h.writer.user == ""
	switch b, instance := h.fresh(4, 30), h.IntN(2); h.IntN(8) {
	case 0:
		h.both(b, instance)
	case 1: // "An identical retry"
		h.both(b, instance)
		h.drawBystander()
		h.both(b, h.IntN(2))
	case 2: // "A client leaves before its reply, other rows are deleted, and it retries"
		if ordinary {
			h.loseReply(b, instance)
		}
	case 3: // "A load is deleted with `DELETE`, loaded again, and that is retried"
		if ordinary && h.both(b, instance) {
			for _, table := range h.ends {
				h.past(fmt.Sprintf("DELETE FROM $.%s WHERE id BETWEEN %d AND %d", table, b.blocks[0][0], h.nextID))
			}
			h.meant(b, h.IntN(2))
		}
	case 4: // "One increment is sent three times to a Summing table; its sum"
		if increment := h.fresh(1, 1); ordinary && h.addsUp {
			for range 3 {
				h.meant(increment, h.IntN(2))
			}
		}
	case 5:
		h.addColumnDuring(b, instance)
	case 6:
		h.besideNeighbour(b, instance)
	default:
		h.drawBystander()
	}
}

// drawBystander runs a statement that removes no row, and so must not make a retry new.
func (h *drawnHistory) drawBystander() {
	h.past([]string{
		"ALTER TABLE $.t UPDATE n = n WHERE id % 2 = 0 SETTINGS mutations_sync = 1", "OPTIMIZE TABLE $.t",
		"ALTER TABLE $.t MODIFY COMMENT 'changed'", "CREATE OR REPLACE TABLE $.other AS $.t",
	}[h.IntN(4)])
}

func (h *drawnHistory) loseReply(b batch, instance int) {
	b.blocks = append(b.blocks, []uint64{marked})
	h.note("a client leaves before its reply")
	if err := h.direct.send(server.Endpoint, b); err != nil {
		h.direct.Fatal(err)
	}
	h.proxied.proxy = h.instances[instance]
	h.proxied.abandon(h.links[instance], b)
	h.past([]string{"DELETE FROM $.t WHERE id = 999999999", "ALTER TABLE $.t MODIFY COLUMN n DEFAULT 2 - 1", "SELECT 1"}[h.IntN(3)])
	h.both(b, instance)
}

// addColumnDuring changes the table between two native blocks. An insert without a list of columns goes to a table of its own.
func (h *drawnHistory) addColumnDuring(b batch, instance int) {
	if b.unlisted = h.IntN(2) == 0; b.unlisted {
		b.table = "narrow"
		h.past("CREATE OR REPLACE TABLE $.narrow (id UInt64)" + windowed)
		defer func() {
			h.proxied.expect("SELECT count() FROM $.narrow", h.direct.exec("SELECT count() FROM $.narrow"))
		}()
	}
	alter := fmt.Sprintf("ALTER TABLE $.%s ADD COLUMN IF NOT EXISTS added%d UInt8", cmp.Or(b.table, "t"), h.nextID)
	h.note("%s, during the next insert", alter)
	during := func(f *fixture) batch {
		b.before = func(int) error {
			_, err := server.Post(f.Context(), "default", nil, f.named(alter))
			return err
		}
		return b
	}
	h.each(during(h.direct), during(h.proxied), instance)
	h.past(alter)
}

// besideNeighbour inserts while another user holds uploads open.
func (h *drawnHistory) besideNeighbour(b batch, instance int) {
	h.note("another user holds uploads open during the next insert")
	h.proxied.exec("CREATE TABLE IF NOT EXISTS $.noise (id UInt64)" + windowed)
	const uploads = 40
	door := newLink(h.proxied.T, h.instances[instance].Endpoint)
	opened, ended, release := make(chan struct{}, 2*uploads), make(chan error), make(chan struct{})
	noise := batch{table: "noise", user: "ingest", blocks: ids(0, 1, 100_000), before: func(int) error {
		opened <- struct{}{}
		<-release
		return errors.New("the neighbour gives up")
	}}
	for range uploads {
		go func() {
			err := noise.send(h.proxied.Context(), door.Endpoint, true, h.proxied.db)
			opened <- struct{}{}
			ended <- err
		}()
	}
	for range uploads {
		<-opened
	}
	h.both(b, instance)
	door.shims[0].CutAll()
	close(release)
	for range uploads {
		<-ended
	}
}

func (h *drawnHistory) compareRows() {
	for _, table := range h.ends {
		sql := "SELECT sum(n), sum(cityHash64(id) * n) FROM $." + table + " WHERE id != " + strconv.Itoa(marked)
		if got, want := h.proxied.exec(sql), h.direct.exec(sql); got != want {
			h.proxied.Errorf("the rows and the checksum of %s are %s, and directly %s", table, got, want)
		}
	}
}
