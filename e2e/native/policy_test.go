package native_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

const countCustomers = "SELECT toString(count()) FROM customers"

func logInTo(t *testing.T, at chtest.Endpoint, user, database string) *wireClient {
	t.Helper()
	hello := helloOf(user)
	hello.Database = database
	c := dial(t, at)
	must(t, c.greet(hello, ""))
	return c
}

func TestTheClientNameIsReadWithEachQuery(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "dashboard", customers(t))
	for _, step := range []struct{ name, want string }{{"panel/1", "3"}, {"alerts/1", "2"}, {"panel/1", "3"}} {
		c.begin(proto.Query{Body: countCustomers, Info: proto.ClientInfo{ClientName: step.name}})
		got, err := c.text()
		must(t, err)
		equal(t, step.name, got, step.want)
	}
}

func TestReadsAreExactInASessionsState(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	for _, c := range []struct {
		setup     []string
		sql, want string
	}{
		{nil, countCustomers, "2"},
		{[]string{countCustomers, "CREATE TEMPORARY TABLE customers AS SELECT 1 FROM numbers(7)"}, countCustomers, "7"},
		{[]string{"CREATE TEMPORARY TABLE customers (n UInt8)", countCustomers, "DROP TABLE customers"}, countCustomers, "2"},
		{[]string{"SET param_t = 'customers'"}, "SELECT toString(count()) FROM {t:Identifier}", "2"},
		{[]string{"SET limit = 1, offset = 1, extremes = 1"}, "SELECT toString(id) FROM customers ORDER BY id", "2"},
		{[]string{"SET additional_result_filter = 'c != \\'\\''"}, "SELECT toString(count()) AS c FROM customers", "2"},
		{[]string{"SET max_result_bytes = 100"}, countCustomers, "2"},
		{[]string{"SET use_query_cache = 1, send_logs_level = 'trace'"}, countCustomers, "2"},
	} {
		client := logIn(t, proxy.Endpoint, "checkout")
		client.run("USE " + database)
		client.run(c.setup...)
		equal(t, fmt.Sprint(c.setup), client.run(c.sql), c.want)
	}
}

func TestATemporaryTableThatReadsOthersIsNeverSilentlyStale(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	for _, create := range []string{
		"CREATE TEMPORARY VIEW front AS SELECT * FROM %s.customers",
		"CREATE TEMPORARY TABLE front (id UInt8) ENGINE = Merge(%s, 'customers')",
		"CREATE TEMPORARY TABLE front ENGINE = Alias(%s, 'customers')",
	} {
		const count = "SELECT toString(count()) FROM front"
		setup := []string{"SET allow_experimental_alias_table_engine = 1, param_t = 'front'", fmt.Sprintf(create, database)}
		const exactly = "/* freshness: exact */ "
		c := logInTo(t, proxy.Endpoint, "dashboard", database)
		equal(t, "the eventual count", c.run(append(setup, count)...), "3")
		c.run("CREATE TEMPORARY TABLE ids (id UInt8)", "INSERT INTO ids SELECT id FROM front")
		equal(t, "an exact read of another table", c.run(exactly+countCustomers), "2")
		for _, sql := range []string{
			count,
			"SELECT count() FROM {t:Identifier}",
			"INSERT INTO customers SELECT id, 9 FROM front",
			"SELECT 1 AS n SETTINGS additional_result_filter = 'n < (SELECT count() FROM front)'",
			"CREATE TEMPORARY TABLE copy AS SELECT * FROM `front`",
		} {
			_, err := c.try(exactly + sql)
			mentions(t, err, "chproxy-dedup:", "temporary table", "front")
		}
	}
}

func TestAReadOnlyUsersSessionIsLearnt(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	// The profile of pager sets limit and offset to 1.
	for user, want := range map[string]string{"viewer": "1/2", "pager": "2/2"} {
		c := logIn(t, proxy.Endpoint, user)
		c.run("USE " + database)
		equal(t, user, c.run("/* freshness: exact */ SELECT concat(id, '/', count() OVER ()) FROM customers ORDER BY id"), want)
	}
}

func TestAParameterIsReadAsTheServerReadsIt(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "checkout", customers(t))
	c.run("SET param_t = 'absent'")
	for _, value := range []string{`'customers'`, `'\x63ustomers'`, `'customers''s'`} {
		c.begin(proto.Query{Body: "SELECT toString(count()) FROM {t:Identifier}", Parameters: []proto.Parameter{{Key: "t", Value: value}}})
		got, err := c.text()
		must(t, err)
		equal(t, value, got, "2")
	}
}

func TestAnExternalTableHidesARealOne(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "checkout", customers(t))
	large, seven := blockOf(t, "SELECT repeat('x', 500) AS s FROM numbers(20000)"), blockOf(t, "SELECT number FROM numbers(7)")
	for _, c.format.Compressed = range []bool{false, true} {
		c.send(c.queryPacket(proto.Query{Body: countCustomers}), c.dataPacket("first", large, 400_000), c.dataPacket("customers", seven, 9), c.endPacket())
		got, err := c.text()
		must(t, err)
		equal(t, "with the external table", got, "7")
		equal(t, "without it", c.run(countCustomers), "2")
	}
}

func TestARefusalLeavesTheConnectionUsable(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "checkout", customers(t))
	for _, c.format.Compressed = range []bool{false, true} {
		c.send(c.queryPacket(proto.Query{Body: "/* freshness: exatc */ " + countCustomers}), c.dataPacket("t", blockOf(t, "SELECT 1"), 100), c.endPacket())
		mentions(t, c.finish(), "chproxy-dedup:", "exatc")
		equal(t, "the next read", c.run(countCustomers), "2")
	}
}

const states = "SELECT uniqState(number) AS s FROM numbers(100) GROUP BY number % 3"

// skipOpaque reads a reply that cannot be walked.
func (c *wireClient) skipOpaque() {
	c.t.Helper()
	if _, err := c.until(protocol.ServerEndOfStream); !errors.Is(err, protocol.ErrOpaque) {
		c.t.Fatalf("got %v, want a reply that cannot be walked", err)
	}
	errEnded := errors.New("ended")
	var tail []byte
	err := c.in.CopyRest(writerFunc(func(p []byte) error {
		if tail = append(tail, p...); endsReply(tail, c.format) {
			return errEnded
		}
		return nil
	}))
	if !errors.Is(err, errEnded) {
		c.t.Fatal(err)
	}
}

// endsReply reports whether whole packets, of which the last ends a reply, follow the last empty block.
func endsReply(tail []byte, format protocol.Format) bool {
	empty := protocol.AppendEnd(nil, format)[1:]
	at := bytes.LastIndex(tail, empty)
	if at < 0 {
		return false
	}
	rest := &wireClient{in: protocol.NewReader(bytes.NewReader(tail[at+len(empty):])), format: format}
	return rest.finish() == nil
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func TestAQueryAfterOpaqueBytesMeetsThePolicy(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	server.Must(t, "CREATE TABLE "+database+".states (s AggregateFunction(uniq, UInt64)) ENGINE = Memory")
	block := blockOf(t, states)
	for what, exchange := range map[string]func(*wireClient){
		"result": func(c *wireClient) {
			c.begin(proto.Query{Body: states})
			c.skipOpaque()
		},
		"upload": func(c *wireClient) {
			c.invite(proto.Query{Body: "INSERT INTO states VALUES"})
			c.send(c.dataPacket("", block, 0), c.endPacket())
			must(t, c.finish())
		},
		"external table": func(c *wireClient) {
			c.send(c.queryPacket(proto.Query{Body: "SELECT toString(uniqMerge(s)) FROM outside"}), c.dataPacket("outside", block, 0), c.endPacket())
			got, err := c.text()
			must(t, err)
			equal(t, "the merged states", got, "100")
		},
		"external table and result": func(c *wireClient) {
			c.send(c.queryPacket(proto.Query{Body: "SELECT s FROM outside"}), c.dataPacket("outside", block, 0), c.endPacket())
			c.skipOpaque()
		},
	} {
		pooled, pinned := logInTo(t, proxy.Endpoint, "checkout", database), logIn(t, proxy.Endpoint, "checkout")
		pinned.run("USE " + database)
		for _, c := range []*wireClient{pooled, pinned} {
			exchange(c)
			equal(t, "the read after an opaque "+what, c.run(countCustomers), "2")
		}
	}
	equal(t, "stored states", server.Must(t, "SELECT count() FROM "+database+".states"), "6")
}

func TestAQueryHiddenInAnOpaqueUploadIsNeverAnswered(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	server.Must(t, "CREATE TABLE "+database+".states (s AggregateFunction(uniq, UInt64)) ENGINE = Memory")
	for _, setup := range [][]string{nil, {"SET max_threads = 1"}} {
		c := logInTo(t, proxy.Endpoint, "checkout", database)
		c.run(setup...)
		c.invite(proto.Query{Body: "INSERT INTO states VALUES"})
		c.send(c.dataPacket("", blockOf(t, states), 0), c.endPacket(), c.queryPacket(proto.Query{Body: countCustomers}), c.endPacket())
		_ = c.finish() // the server may fail the insert for the early Query
		_, _ = c.Write(append(c.queryPacket(proto.Query{Body: countCustomers}), c.endPacket()...))
		if got, err := c.text(); err == nil && got != "2" {
			t.Errorf("after %v: got %q, want the exact count or an error", setup, got)
		}
	}
}

func TestAnOpaqueExternalTableIsRefusedWhereItCouldHideOthers(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "checkout", customers(t))
	c.send(c.queryPacket(proto.Query{Body: countCustomers}), c.dataPacket("outside", blockOf(t, states), 0), c.endPacket())
	mentions(t, c.finish(), "chproxy-dedup:", "Turn on compression")
	c.awaitClose()
}

func TestAFailedOpaqueUploadEndsTheConnection(t *testing.T) {
	database := server.Database(t)
	server.Must(t, "CREATE TABLE "+database+".states (s AggregateFunction(uniq, UInt64), CONSTRAINT never CHECK finalizeAggregation(s) = 0) ENGINE = Memory")
	c := logInTo(t, start(t, "").Endpoint, "checkout", database)
	c.invite(proto.Query{Body: "INSERT INTO states VALUES"})
	c.send(c.dataPacket("", blockOf(t, states), 0), c.endPacket())
	mentions(t, c.finish(), "code 469")
	c.awaitClose()
}

func TestTypesInBinaryFormPass(t *testing.T) {
	c := logInTo(t, start(t, "").Endpoint, "checkout", customers(t))
	c.begin(proto.Query{Body: countCustomers, Settings: []proto.Setting{{Key: "output_format_native_encode_types_in_binary_format", Value: "1"}}})
	c.skipOpaque()
	equal(t, "the next read", c.run(countCustomers), "2")
}

func TestOpacityInBothDirectionsEndsTheConnection(t *testing.T) {
	database := server.Database(t)
	server.Must(t, "CREATE TABLE "+database+".states (s AggregateFunction(uniq, UInt64)) ENGINE = Memory")
	c := logInTo(t, start(t, "").Endpoint, "checkout", database)
	c.begin(proto.Query{Body: "INSERT INTO states VALUES", Settings: []proto.Setting{{Key: "output_format_native_encode_types_in_binary_format", Value: "1"}}})
	if err := c.finish(); !errors.Is(err, protocol.ErrOpaque) {
		t.Fatalf("got %v, want a header that cannot be walked", err)
	}
	c.send(c.dataPacket("", blockOf(t, states), 0), c.endPacket())
	c.awaitClose()
	equal(t, "stored states", server.Must(t, "SELECT count() FROM "+database+".states"), "0")
}
