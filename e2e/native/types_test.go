package native_test

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// column is a type, and an expression over n that is cast to it.
type column struct{ typeName, value string }

func each(value string, typeNames ...string) (columns []column) {
	for _, typeName := range typeNames {
		columns = append(columns, column{typeName, value})
	}
	return columns
}

const (
	mixed    = "multiIf(n % 4 = 0, NULL, n % 4 = 1, n::Dynamic, n % 4 = 2, toString(n)::Dynamic, [toLowCardinality('a')]::Dynamic)"
	document = `concat('{"a":', toString(n), ',"b":{"c":"x"},"k', toString(n % 9), '":[1,null],"o":[{"p":1},{"q":"r"}]}')`
)

// measurable are the types whose end the proxy can find without compression.
var measurable = slices.Concat(
	each("n % 100", "UInt8", "UInt16", "UInt32", "UInt64", "UInt128", "UInt256", "Int8", "Int16", "Int32", "Int64", "Int128", "Int256",
		"BFloat16", "Float32", "Float64", "Bool", "Decimal(9, 2)", "Decimal(10, 2)", "Decimal(18, 2)", "Decimal(19, 2)", "Decimal(38, 2)", "Decimal(39, 2)",
		"Date", "Date32", "DateTime", "DateTime('Asia/Tokyo')", "DateTime64(3, 'UTC')", "Time", "Time64(6)", "IPv4", "IntervalDay", "IntervalMillisecond",
		"SimpleAggregateFunction(sum, UInt64)"),
	each("repeat('x', n % 300)", "String", "LowCardinality(String)", "SimpleAggregateFunction(anyLast, Nullable(String))"),
	each("if(n % 3 = 0, NULL, toString(n))", "Nullable(String)", "Nullable(UInt32)", "LowCardinality(Nullable(String))", "Nullable(FixedString(7))"),
	each("n % 2", `Enum8('a, (' = 0, 'b\' )' = 1)`, "Enum16('a' = 0, 'b' = 1)", "Nullable(Enum8('a' = 0, 'b' = 1))"),
	each("range(n % 4)", "Array(UInt16)", "Array(Nullable(String))", "Array(LowCardinality(String))", "Array(Dynamic)"),
	each("(n, toString(n))", "Tuple(UInt64, String)", "Tuple(a UInt64, `b c, (` LowCardinality(String))"),
	each("map(toString(n), range(n % 3))", "Map(String, Array(UInt8))", "Map(LowCardinality(String), Array(String))"),
	each("[(n, 1)]", "Ring", "LineString", "Nested(a UInt64, b UInt8)"),
	each("[[(n, 1)]]", "Polygon", "MultiLineString"),
	each(mixed, "Dynamic", "Dynamic(max_types=1)"),
	each(document, "JSON", "JSON(max_dynamic_paths=2)", "JSON(b.c LowCardinality(String), a UInt32, `z z` Array(String), SKIP k1, SKIP REGEXP 'k2,')", "Nullable(JSON)"),
	[]column{
		{"UUID", "reinterpretAsUUID(sipHash128(n))"},
		{"IPv6", "'::1'"},
		{"Array(LowCardinality(String))", "[]"},
		{"Array(Array(String))", "[[], [toString(n)]]"},
		{"Array(JSON)", "[" + document + "]"},
		{"Tuple()", "()"},
		{"Point", "(n, 1)"},
		{"MultiPolygon", "[[[(n, 1)]]]"},
		{"Geometry", "readWKT(['POINT(1 2)', 'LINESTRING(1 2, 3 4)', 'MULTILINESTRING((1 2, 3 4))', 'POLYGON((1 2, 3 4, 1 2))', 'MULTIPOLYGON(((1 2, 3 4, 1 2)))'][n % 5 + 1])"},
		{"Variant(UInt64, LowCardinality(String), Array(UInt8))", "['7', 'text', '[1]', NULL][n % 4 + 1]"},
		{"QBit(Float32, 9)", "arrayMap(i -> toFloat32(i + n), range(9))"},
	},
)

var opaque = []column{
	{"AggregateFunction(uniq, UInt64)", "initializeAggregation('uniqState', n)"},
	{"Array(AggregateFunction(groupArray, String))", "[initializeAggregation('groupArrayState', toString(n))]"},
}

func (c column) expression() string {
	return fmt.Sprintf("CAST(%s, '%s')", c.value, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(c.typeName))
}

func selectOf(columns []column, rows int) string {
	var expressions []string
	for i, c := range columns {
		expressions = append(expressions, fmt.Sprintf("%s AS c%d", c.expression(), i))
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT number AS n FROM numbers(%d))", strings.Join(expressions, ", "), rows)
}

func TestEveryMeasurableTypeEndsWhereTheServerEndsIt(t *testing.T) {
	measure := func(c column, settings string) {
		packet := append([]byte{byte(protocol.ClientData), 0}, blockOf(t, selectOf([]column{c}, 700)+settings)...)
		var copied bytes.Buffer
		// No byte follows, so reading too far fails too.
		in := protocol.NewReader(iotest.HalfReader(bytes.NewReader(packet)))
		block, err := in.CopyData(&copied, nil, protocol.Format{Revision: protocol.MaxRevision})
		if err != nil || block.Rows != 700 || !bytes.Equal(copied.Bytes(), packet) {
			t.Errorf("%s%s: copied %d of %d bytes: %v", c.typeName, settings, copied.Len(), len(packet), err)
		}
	}
	for _, c := range append(each("NULL", "Nullable(Nothing)"), measurable...) {
		measure(c, "")
		if strings.Contains(c.typeName, "JSON") || strings.Contains(c.typeName, "Dynamic") {
			measure(c, " SETTINGS output_format_native_write_json_as_string = 1")
			measure(c, " SETTINGS output_format_native_use_flattened_dynamic_and_json_serialization = 1")
		}
	}
}

// route is one way for a server in the client's role to reach the shared server.
type route struct{ cluster, settings string }

// startClientServer starts a server whose clusters lead to the shared one.
func startClientServer(t *testing.T, proxy chtest.Endpoint, user string) (client *chtest.Server, direct route, proxied []route) {
	cluster := func(name string, at chtest.Endpoint, compression bool) string {
		host, port, _ := net.SplitHostPort(at.Native)
		return fmt.Sprintf("<%s><shard><replica><host>%s</host><port>%s</port><user>%s</user><password>%[4]s</password><compression>%t</compression></replica></shard></%[1]s>",
			name, host, port, user, compression)
	}
	client = chtest.New(t, chtest.Options{Config: "<remote_servers>" +
		cluster("direct", server.Endpoint, true) + cluster("plain", proxy, false) + cluster("packed", proxy, true) + "</remote_servers>"})
	const method = " SETTINGS distributed_foreground_insert = 1, network_compression_method = "
	return client, route{"direct", method + "'LZ4'"}, []route{{"plain", method + "'LZ4'"}, {"packed", method + "'LZ4'"}, {"packed", method + "'ZSTD'"}}
}

func (r route) table(name string) string { return fmt.Sprintf("cluster(%s, %s)", r.cluster, name) }

func TestEveryTypePassesBothWaysAndTheNextReadIsStillExact(t *testing.T) {
	proxy := start(t, "")
	database := customers(t)
	client, direct, proxied := startClientServer(t, proxy.Endpoint, "checkout")
	for i, columns := range [][]column{measurable, opaque} {
		source, table := selectOf(columns, 1500), fmt.Sprintf("%s.t%d", database, i)
		server.Must(t, "CREATE TABLE "+table+" ENGINE = Memory EMPTY AS "+source+" SETTINGS flatten_nested = 0")
		roundTrip := func(via route) string {
			server.Must(t, "TRUNCATE "+table)
			client.Must(t, "INSERT INTO FUNCTION "+via.table(table)+via.settings+" "+source)
			return client.Must(t, "SELECT * FROM "+via.table(table)+via.settings+" FORMAT TSV")
		}
		want := roundTrip(direct)
		if len(want) < 1500*len(columns) {
			t.Fatalf("the direct round trip gave %d bytes", len(want))
		}
		for _, via := range proxied {
			equal(t, fmt.Sprint("rows by way of ", via), roundTrip(via) == want, true)
			equal(t, "current rows", client.Must(t, "SELECT count() FROM "+via.table(database+".customers")+via.settings), "2")
		}
	}
}

func TestAnotherServerReadsWhatItDoesDirectly(t *testing.T) {
	proxy := start(t, "")
	table := customers(t) + ".customers"
	client, direct, proxied := startClientServer(t, proxy.Endpoint, "dashboard")
	for _, sql := range []string{
		"SELECT id, max(v), uniq(v) FROM %s GROUP BY id WITH TOTALS ORDER BY id",
		"SELECT uniq(v) FROM %s GROUP BY id ORDER BY id",
		"SELECT count() FROM %s WHERE id GLOBAL IN (SELECT number FROM numbers(2))",
		"SELECT count() FROM %s WHERE has((SELECT groupArray(number) FROM numbers(2)), id)",
		"SELECT count() FROM %s WHERE bitmapContains((SELECT groupBitmapState(toUInt8(number)) FROM numbers(2)), id)",
	} {
		want := client.Must(t, fmt.Sprintf(sql, direct.table(table))+direct.settings)
		for _, via := range proxied {
			equal(t, sql, client.Must(t, fmt.Sprintf(sql, via.table(table))+via.settings), want)
		}
		remote := fmt.Sprintf("remote('%s', %s, 'dashboard', 'dashboard')", proxy.Native, table)
		equal(t, sql, server.Must(t, fmt.Sprintf(sql, remote)), want)
	}
}

func TestBlocksAroundAFullFrameArriveWhole(t *testing.T) {
	proxy := start(t, "")
	direct, proxied := logIn(t, server.Endpoint, "dashboard"), logIn(t, proxy.Endpoint, "dashboard")
	direct.format.Compressed, proxied.format.Compressed = true, true
	// The block's own header takes some 25 bytes, so one of these fills its frames exactly.
	for size := 2<<20 - 35; size < 2<<20-15; size++ {
		sql := fmt.Sprintf("SELECT concat(repeat('abcd', 500000), repeat('e', %d)) AS s", size-2_000_000)
		equal(t, sql, proxied.run(sql) == direct.run(sql), true)
	}
	equal(t, "failed queries", proxy.Metric(t, "query_errors_total"), 0)
}
