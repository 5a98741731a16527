package protocol

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const (
	goldenRevision = "\xbc\xa9\x03" // 54460
	goldenInfo     = "\x01\x00" + "\x02\xff\xff\xff\xff" + "\x00"

	goldenHello       = "\x00" + "\x03cli" + "\x1a\x07" + goldenRevision + "\x04shop" + "\x03ann" + "\x02pw"
	goldenServerHello = "\x00" + "\x0aClickHouse" + "\x1a\x07" + goldenRevision + "\x03UTC" + "\x02db" + "\x02"
	goldenException   = "\x02" + "\x3c\x00\x00\x00" + "\x0dDB::Exception" + "\x04gone" + "\x02at" + "\x00"

	goldenQuery = "\x01" + "\x02id" +
		"\x01" + "\x00\x00\x03a:1" + "\x00\x00\x00\x00\x00\x00\x00\x00" + // initial query, its origin and time
		"\x01" + "\x02os\x04host\x07grafana" + "\x02\x33" + goldenRevision + // over TCP
		"\x03key" + "\x00" + "\x04" + // quota key, depth, patch
		"\x01" + "0123456789abcdef" + "01234567" + "\x03a=b" + "\x01" + // trace
		"\x00\x00\x00" + // parallel replicas
		"\x0bmax_threads\x01\x012" + "\x04beta\x0c\x011" + "\x00" + // settings
		"\x00" + "\x02" + "\x01" + "\x08SELECT 1" + // no hash, complete, compressed
		"\x01p\x02\x03'x'" + "\x00" // parameters
	goldenSecondaryQuery = "\x01" + "\x00" +
		"\x02" + "\x03ann\x01q\x03a:1" + "\x01\x02\x03\x04\x05\x06\x00\x00" +
		"\x02" + "\x02" + "\x04curl" + "\x03xff" + "\x03ref" + // over HTTP
		"\x00" + "\x01" + "\x00" + "\x00\x00\x00" +
		"\x00" + "\x00" + "\x01" + "\x00" + "\x08SELECT 2" + "\x00" // stage 1
	goldenOldestQuery = "\x01" + "\x00" +
		"\x01" + "\x00\x00\x03a:1" + "\x01" + "\x00\x00\x03old" + "\x13\x11\x9d\xa9\x03" + "\x00" + "\x04" +
		"\x00" + "\x02" + "\x00" + "\x08SELECT 3"
	goldenAnonymousQuery = "\x01" + "\x00" + "\x00" + "\x00" + "\x00" + "\x04" + "\x00" + "\x08SELECT 4" + "\x00"

	goldenBlock = goldenInfo + "\x02\x02" +
		"\x01s\x06String\x00" + "\x01a\x02bc" +
		"\x01n\x0fNullable(UInt8)\x00" + "\x00\x01" + "\x07\x00"
	goldenHeader = goldenInfo + "\x02\x00" + "\x01s\x06String\x00" + "\x01a\x1eAggregateFunction(uniq, UInt8)\x00"
	goldenEvents = goldenInfo + "\x02\x02" +
		"\x04name\x06String\x00" + "\x05Query\x18DuplicatedInsertedBlocks" +
		"\x05value\x05UInt8\x00" + "\x01\x02"
	// goldenFrame is the empty block as ch-go compresses it with LZ4.
	goldenFrame = "\xa7\x83\xac\x6c\xd5\x5c\x7a\x7c\xb5\xac\x46\xbd\xdb\x86\xe2\x14" + "\x82\x14\x00\x00\x00\x0a\x00\x00\x00" + "\xa0" + emptyBlock
)

var (
	plain      = Format{Revision: MaxRevision}
	compressed = Format{Revision: MaxRevision, Compressed: true}
)

// golden is one packet. check decodes it, and describes any difference from what it means.
type golden struct {
	name, packet string
	check        func(*Reader) (diff string, err error)
}

func decodes[T any](name, packet string, want T, read func(*Reader) (T, error)) golden {
	return golden{name, packet, func(r *Reader) (string, error) {
		got, err := read(r)
		return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Query{})), err
	}}
}

func query(name, packet string, want Query) golden {
	return decodes(name, packet, &want, func(r *Reader) (*Query, error) { return r.ReadQuery(want.Revision, 100) })
}

func data(name, packet string, f Format, want Block) golden {
	return decodes(name, packet, want, func(r *Reader) (Block, error) { return r.CopyData(nil, nil, f) })
}

func reply(name, packet string, f Format, want Reply) golden {
	return decodes(name, packet, want, func(r *Reader) (Reply, error) { return r.ReadReply(f) })
}

var goldens = []golden{
	decodes("Hello", goldenHello, Hello{"cli", 26, 7, MaxRevision, "shop", "ann", "pw"}, (*Reader).ReadHello),
	decodes("server Hello", goldenServerHello, ServerHello{"ClickHouse", 26, 7, 2, MaxRevision, "UTC", "db"}, (*Reader).ReadServerHello),
	decodes("addendum", "\x03key", "key", func(r *Reader) (string, error) { return r.ReadAddendum(MaxRevision) }),
	decodes("TablesStatus request", "\x05\x01\x01d\x01t", "\x05\x01\x01d\x01t", func(r *Reader) (string, error) {
		var copied strings.Builder
		err := r.CopyTablesStatus(&copied, 100)
		return copied.String(), err
	}),

	query("Query", goldenQuery, Query{
		Format: compressed, ID: "id", ClientName: "grafana", Text: "SELECT 1",
		Settings:   []Setting{{"max_threads", "2", settingImportant}, {"beta", "1", 0x0c}},
		Parameters: []Setting{{"p", "'x'", SettingCustom}},
	}),
	query("secondary Query", goldenSecondaryQuery, Query{Format: plain, ClientName: "curl", Text: "SELECT 2"}),
	query("oldest Query", goldenOldestQuery, Query{Format: Format{Revision: MinRevision}, ClientName: "old", Text: "SELECT 3"}),
	query("anonymous Query", goldenAnonymousQuery, Query{Format: plain, Text: "SELECT 4"}),

	data("Data", "\x02\x03ext"+goldenBlock, plain, Block{Table: "ext", Columns: 2, Rows: 2}),
	data("Scalar", "\x07\x01h"+goldenBlock, plain, Block{Table: "h", Columns: 2, Rows: 2}),
	data("Data without rows", "\x02\x00"+goldenHeader, plain, Block{Columns: 2}),
	data("last Data", "\x02\x00"+emptyBlock, plain, Block{End: true}),
	data("last compressed Data", "\x02\x00"+goldenFrame, compressed, Block{End: true}),

	reply("server Data", "\x01\x00"+goldenBlock, plain, Reply{Code: ServerData, Block: Block{Columns: 2, Rows: 2}}),
	reply("compressed server Data", "\x01\x00"+goldenFrame, compressed, Reply{Code: ServerData}),
	reply("Totals", "\x07\x00"+goldenFrame, compressed, Reply{Code: ServerTotals}),
	reply("Extremes", "\x08\x00"+goldenBlock, plain, Reply{Code: ServerExtremes, Block: Block{Columns: 2, Rows: 2}}),
	reply("Log", "\x0a\x00"+goldenBlock, compressed, Reply{Code: ServerLog, Block: Block{Columns: 2, Rows: 2}}),
	reply("ProfileEvents", "\x0e\x00"+goldenEvents, compressed, Reply{Code: ServerProfileEvents, Block: Block{Columns: 2, Rows: 2}, Deduplicated: true}),
	reply("Progress", "\x03\x80\x01\x05\x00\x00\x00\x09", plain, Reply{Code: ServerProgress, RowsRead: 128, BytesRead: 5}),
	reply("older Progress", "\x03\x01\x05\x00\x00\x00", Format{Revision: MaxRevision - 1}, Reply{Code: ServerProgress, RowsRead: 1, BytesRead: 5}),
	reply("ProfileInfo", "\x06\x02\x01\x80\x20\x00\x00\x01", plain, Reply{Code: serverProfileInfo}),
	reply("TableColumns", "\x0b\x00\x03abc", plain, Reply{Code: ServerTableColumns}),
	reply("TablesStatus", "\x09\x02\x01d\x01t\x01\x05\x01d\x01u\x00", plain, Reply{Code: serverTablesStatus}),
	reply("Exception", goldenException, plain, Reply{Code: ServerException, Exception: &Exception{60, "DB::Exception", "gone", "at"}}),
	reply("nested Exception", goldenException[:len(goldenException)-1]+"\x01"+goldenException[1:], plain,
		Reply{Code: ServerException, Exception: &Exception{60, "DB::Exception", "gone", "at"}}),
	reply("Pong", "\x04", plain, Reply{Code: ServerPong}),
	reply("EndOfStream", "\x05", plain, Reply{Code: ServerEndOfStream}),
}

func readerOf(packet string) *Reader { return NewReader(strings.NewReader(packet)) }

func TestGoldenPacketsDecodeAndEndAtTheirLastByte(t *testing.T) {
	for _, g := range goldens {
		for _, src := range []io.Reader{strings.NewReader(g.packet + "next"), iotest.OneByteReader(strings.NewReader(g.packet + "next"))} {
			r := NewReader(src)
			if diff, err := g.check(r); diff != "" || err != nil {
				t.Errorf("%s: %v\n%s", g.name, err, diff)
			}
			var rest bytes.Buffer
			if err := r.CopyRest(&rest); rest.String() != "next" {
				t.Errorf("%s leaves %q: %v", g.name, rest.String(), err)
			}
		}
	}
}

func TestEveryTruncationIsAnUnexpectedEnd(t *testing.T) {
	for _, g := range goldens {
		for size := range len(g.packet) {
			if _, err := g.check(readerOf(g.packet[:size])); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s cut to %d of %d bytes: got %v", g.name, size, len(g.packet), err)
			}
		}
	}
}

func TestGoldenPacketsEncode(t *testing.T) {
	for want, got := range map[string][]byte{
		goldenHello:             Hello{"cli", 26, 7, MaxRevision, "shop", "ann", "pw"}.Append(nil),
		goldenServerHello:       ServerHello{"ClickHouse", 26, 7, 2, MaxRevision, "UTC", "db"}.Append(nil),
		goldenException:         (&Exception{60, "DB::Exception", "gone", "at"}).Append(nil),
		"\x03key":               AppendAddendum(nil, MaxRevision, "key"),
		"":                      AppendAddendum(nil, revisionAddendum-1, "key"),
		"\x02\x00" + emptyBlock: AppendEnd(nil, plain),
	} {
		if string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
