// Package inserts tests deduplication tokens from the client to the stored rows.
package inserts

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// server is the upstream of most tests, and with shard forms the cluster `two`.
var server, shard *chtest.Server

// The embedded engine has no queue for asynchronous inserts. With CLICKHOUSE_BINARY, the tests run either way.
var queue = flag.Bool("queue", true, "leave async_insert on where a test does not set it")

// withQueue adds what the flag asks for.
func withQueue(settings map[string]string) map[string]string {
	if *queue {
		return settings
	}
	all := map[string]string{"async_insert": "0"}
	maps.Copy(all, settings)
	return all
}

// profiles each have a user of their name.
var profiles = map[string]string{
	"tokenless": "<constraints><insert_deduplication_token><readonly/></insert_deduplication_token></constraints>",
	"small":     "<max_insert_block_size>100</max_insert_block_size><constraints><max_insert_block_size><max>1000</max></max_insert_block_size></constraints>",
	"blockwise": "<max_insert_block_size>10</max_insert_block_size><min_insert_block_size_rows>10</min_insert_block_size_rows><async_insert>0</async_insert>",
	"capped":    "<constraints><max_insert_block_size><max>500000</max></max_insert_block_size></constraints>",
	"bydate":    "<force_index_by_date>1</force_index_by_date>",
	"tokened":   "<insert_deduplication_token>from the profile</insert_deduplication_token>",
	"optedout":  "<deduplicate_insert>disable</deduplicate_insert>",
	"noquorum":  "<constraints><insert_quorum><readonly/></insert_quorum></constraints>",
}

// fallibleOptions have a user who may cause one error, and has no grant on system tables.
var fallibleOptions = chtest.Options{
	Quotas: "<faultless><interval><duration>2000000000</duration><errors>1</errors></interval></faultless>",
	Users: strings.Replace(chtest.User("fallible", "default", "<grants><query>GRANT SELECT, INSERT ON test*.*</query></grants>"),
		"<quota>default", "<quota>faultless", 1),
}

func TestMain(m *testing.M) {
	options := chtest.Options{Users: chtest.User("writer", "default", "<grants><query>GRANT INSERT ON granted.*</query></grants>")}
	options.Quotas = "<four><interval><duration>2000000000</duration><queries>4</queries></interval></four>"
	options.Users += strings.Replace(chtest.User("rationed", "default", ""), "<quota>default", "<quota>four", 1)
	// The quota key is the database, so each test has its own allowance.
	options.Quotas += "<keyed><keyed/><interval><duration>2000000000</duration><queries>5</queries></interval></keyed>"
	options.Users += strings.Replace(chtest.User("metered", "default", ""), "<quota>default", "<quota>keyed", 1)
	options.Quotas += fallibleOptions.Quotas
	options.Users += fallibleOptions.Users
	for name, settings := range profiles {
		options.Profiles += fmt.Sprintf("<%s>%s</%[1]s>", name, settings)
		options.Users += chtest.User(name, name, "")
	}
	if err := os.Setenv("CATALOG_PASSWORD", "dashboard"); err != nil {
		log.Fatal(err)
	}
	var err error
	if server, shard, err = chtest.StartShards(options); err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer shard.Close()
	m.Run()
}

const windowed = " ENGINE = MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000"

// fixture is a database with a table t, and a proxy in front of it.
type fixture struct {
	*testing.T
	native bool // or else HTTP
	server *chtest.Server
	db     string
	proxy  *proxytest.Proxy
}

// onBoth runs a test once for each protocol.
func onBoth(t *testing.T, test func(f *fixture)) {
	for name, native := range map[string]bool{"native": true, "http": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, native, server))
		})
	}
}

// withDriver is onBoth with a proxy, and clickhouse-go connected to it. That driver sends no query id.
func withDriver(t *testing.T, rules string, test func(f *fixture, conn driver.Conn)) {
	onBoth(t, func(f *fixture) {
		f.serve(rules)
		protocol := clickhouse.HTTP
		if f.native {
			protocol = clickhouse.Native
		}
		test(f, chtest.Open(f.T, f.proxy.DriverOptions(protocol, "ingest")))
	})
}

func newFixture(t *testing.T, native bool, on *chtest.Server) *fixture {
	f := &fixture{T: t, native: native, server: on, db: on.Database(t)}
	f.exec("CREATE TABLE $.t (id UInt64)" + windowed)
	return f
}

// named puts the database in the place of each dollar sign.
func (f *fixture) named(text string) string { return strings.ReplaceAll(text, "$", f.db) }

// serve starts a proxy, by default straight in front of the fixture's server. Its clock stands still.
func (f *fixture) serve(rules string, upstreams ...chtest.Endpoint) {
	if upstreams == nil {
		upstreams = []chtest.Endpoint{f.server.Endpoint}
	}
	f.proxy = proxytest.Start(f.T, f.named(rules), upstreams...)
	f.proxy.Clock.Stop()
}

// rule is a policy with one rule for the whole database.
func rule(keys string) string { return "tables: [{match: '$.*', " + keys + "}]\n" }

// exec goes past the proxy, and returns the last answer.
func (f *fixture) exec(statements ...string) (answer string) {
	f.Helper()
	for _, sql := range statements {
		answer = f.server.Must(f.T, f.named(sql))
	}
	return answer
}

func (f *fixture) expect(sql, want string) {
	f.Helper()
	if got := f.exec(sql); got != want {
		f.Errorf("%s gives %q, want %q", sql, got, want)
	}
}

func (f *fixture) expectRows(table string, want int) {
	f.Helper()
	f.expect("SELECT count() FROM $."+table, strconv.Itoa(want))
}

func (f *fixture) expectMetric(want float64, name string, labels ...string) {
	f.Helper()
	for i := range labels {
		labels[i] = f.named(labels[i])
	}
	if got := f.proxy.Metric(f.T, name, labels...); got != want {
		f.Errorf("%s%v is %v, want %v", name, labels, got, want)
	}
}

func (f *fixture) expectError(err error, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), f.named(part)) {
			f.Errorf("the error is %v, and should say %q", err, part)
		}
	}
}

// sent returns a setting's value in each finished insert of the database, in order.
func (f *fixture) sent(setting string) []string {
	f.Helper()
	// The server logs a query's end after it has replied.
	chtest.Eventually(f, "the inserts have ended", func() bool {
		return f.exec("SELECT count() FROM system.processes WHERE query_kind = 'Insert' AND position(query, '$.') > 0") == "0"
	})
	lines := f.exec("SYSTEM FLUSH LOGS", `SELECT concat('=', Settings['`+setting+`']) FROM system.query_log
		WHERE type = 'QueryFinish' AND query_kind = 'Insert' AND is_initial_query AND position(query, '$.') > 0 ORDER BY event_time_microseconds`)
	var values []string
	for line := range strings.Lines(lines) {
		values = append(values, strings.TrimSpace(line[1:]))
	}
	return values
}

// batch is one INSERT of ids: native blocks, or a TSV body.
type batch struct {
	table    string // t if empty
	column   string // id if empty
	blocks   [][]uint64
	user     string // default if empty
	queryID  string
	settings map[string]string
	inText   string // a SETTINGS clause
	compress ch.Compression
	unlisted bool // the statement has no list of columns
	// before runs ahead of each native block but the first, and of the end.
	before func(block int) error
}

// ids returns count blocks of size consecutive ids.
func ids(first uint64, count, size int) [][]uint64 {
	blocks := make([][]uint64, count)
	for i := range count * size {
		blocks[i/size] = append(blocks[i/size], first+uint64(i))
	}
	return blocks
}

// hundred is the ids from 0 to 99, in four blocks.
var hundred = batch{blocks: ids(0, 4, 25)}

func (b batch) into(table string) batch {
	b.table = table
	return b
}

func (b batch) as(user string) batch {
	b.user = user
	return b
}

func (b batch) with(setting, value string) batch {
	b.settings = map[string]string{setting: value}
	return b
}

// insert sends batches through the proxy, and each must succeed.
func (f *fixture) insert(batches ...batch) {
	f.Helper()
	for _, b := range batches {
		if err := f.send(f.proxy.Endpoint, b); err != nil {
			f.Fatal(err)
		}
	}
}

func (f *fixture) send(to chtest.Endpoint, b batch) error {
	return b.send(f.Context(), to, f.native, f.db)
}

func (b batch) send(ctx context.Context, to chtest.Endpoint, native bool, db string) error {
	ctx, cancel := context.WithTimeout(ctx, chtest.Patience)
	defer cancel()
	b.settings = withQueue(b.settings)
	user, column := cmp.Or(b.user, "default"), cmp.Or(b.column, "id")
	listed := "(" + column + ")"
	if b.unlisted {
		listed = ""
	}
	sql := fmt.Sprintf("INSERT INTO %s.%s %s %s ", db, cmp.Or(b.table, "t"), listed, b.inText)
	quotaKey := ""
	if user == "metered" {
		quotaKey = db
	}
	if !native {
		body := []byte(sql + "FORMAT TSV\n")
		for _, id := range slices.Concat(b.blocks...) {
			body = append(strconv.AppendUint(body, id, 10), '\n')
		}
		values := params(b.queryID, b.settings)
		if quotaKey != "" {
			values.Set("quota_key", quotaKey)
		}
		_, err := to.Post(ctx, user, values, string(body))
		return err
	}
	client, err := ch.Dial(ctx, ch.Options{Address: to.Native, User: user, Password: chtest.Password(user), Compression: b.compress, QuotaKey: quotaKey})
	if err != nil {
		return err
	}
	defer client.Close()
	query := b.query(sql+"VALUES", column)
	query.QuotaKey = quotaKey
	return client.Do(ctx, query)
}

func (b batch) query(sql, column string) ch.Query {
	next, data := 1, proto.ColUInt64(b.blocks[0])
	return ch.Query{
		Body: sql, QueryID: b.queryID, Settings: nativeSettings(b.settings), Input: proto.Input{{Name: column, Data: &data}},
		OnInput: func(context.Context) error {
			if b.before != nil {
				if err := b.before(next); err != nil {
					return err
				}
			}
			if next == len(b.blocks) {
				data = nil
				return io.EOF
			}
			data, next = b.blocks[next], next+1
			return nil
		},
	}
}

func params(queryID string, settings map[string]string) url.Values {
	values := url.Values{}
	for name, value := range settings {
		values.Set(name, value)
	}
	if queryID != "" {
		values.Set("query_id", queryID)
	}
	return values
}

func nativeSettings(settings map[string]string) (list []ch.Setting) {
	for name, value := range settings {
		list = append(list, ch.Setting{Key: name, Value: value, Important: true})
	}
	return list
}

var sessions atomic.Int64

// session returns a function that runs statements, with any data inline, in one session through the proxy.
func (f *fixture) session() func(sql string) error {
	if !f.native {
		values := params("", withQueue(nil))
		values.Set("session_id", fmt.Sprint(sessions.Add(1)))
		return func(sql string) error {
			_, err := f.proxy.Post(f.Context(), "default", values, f.named(sql))
			return err
		}
	}
	client, err := ch.Dial(f.Context(), ch.Options{Address: f.proxy.Native})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { client.Close() })
	return func(sql string) error {
		return client.Do(f.Context(), ch.Query{Body: f.named(sql), Settings: nativeSettings(withQueue(nil)), Result: new(proto.Results).Auto()})
	}
}

// run has statements succeed in a new session.
func (f *fixture) run(statements ...string) {
	f.Helper()
	do := f.session()
	for _, sql := range statements {
		if err := do(sql); err != nil {
			f.Fatalf("%s: %v", sql, err)
		}
	}
}

// link is a shim in front of both ports of a server or a proxy.
type link struct {
	chtest.Endpoint
	shims []*chtest.Shim
	// outage is how many of the proxy's lookups fail after an acknowledgement is lost.
	outage atomic.Int32
}

func newLink(t *testing.T, to chtest.Endpoint) *link {
	native, web := chtest.NewShim(t, to.Native), chtest.NewShim(t, to.HTTP)
	return &link{Endpoint: chtest.Endpoint{Native: native.Address, HTTP: web.Address}, shims: []*chtest.Shim{native, web}}
}

// filter gives each port a filter of its own.
func (l *link) filter(newFilter func() chtest.Filter) {
	for _, shim := range l.shims {
		shim.SetFilter(newFilter())
	}
}

// marked is an id that shows in the bytes of either protocol.
const marked = 0x3737373737373737

// markedHundred has marked as its last id.
var markedHundred = batch{blocks: append(ids(0, 3, 33), []uint64{marked})}

func holdsMark(chunk chtest.Chunk) bool {
	return chunk.ToServer && (bytes.Contains(chunk.Data, []byte("77777777")) || bytes.Contains(chunk.Data, []byte(strconv.Itoa(marked))))
}

// loseAcknowledgement cuts the first connection that has carried the marked
// id, in place of the reply's end. It runs meanwhile first, if that is set.
func (l *link) loseAcknowledgement(meanwhile func()) { l.atAcknowledgement(meanwhile, true) }

func (l *link) atAcknowledgement(meanwhile func(), cut bool) {
	const endOfStream = 5
	l.filter(func() chtest.Filter {
		carrier, done := 0, false
		return func(chunk chtest.Chunk) (int, bool) {
			if carrier == 0 && holdsMark(chunk) {
				carrier = chunk.Conn
			}
			if bytes.Contains(chunk.Data, []byte("system.processes")) && l.outage.Add(-1) >= 0 {
				return 0, true
			}
			last := bytes.HasPrefix(chunk.Data, []byte("HTTP/")) || chunk.Data[len(chunk.Data)-1] == endOfStream
			if done || chunk.Conn != carrier || chunk.ToServer || !last {
				return len(chunk.Data), false
			}
			if done = true; meanwhile != nil {
				meanwhile()
			}
			if !cut {
				return len(chunk.Data), false
			}
			return 0, true
		}
	})
}
