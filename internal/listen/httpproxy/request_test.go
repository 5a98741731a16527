package httpproxy

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/klauspost/compress/zstd"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/policy"
)

const testLimit = 1 << 12

func read(t *testing.T, rawQuery string, header http.Header, body io.Reader) (*request, error) {
	forms := new(spool.Store).New("default", policy.Spool{MemoryBytes: 1 << 20, MaxInsertBytes: 1 << 20, MaxTotalBytes: 1 << 20})
	t.Cleanup(forms.Close)
	received := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/", RawQuery: rawQuery}, Header: header}
	r, err := parseRequest(received, netip.MustParseAddrPort("127.0.0.1:1"))
	if err == nil {
		err = r.describe()
	}
	if err != nil {
		return nil, err
	}
	limited := &policy.Policy{Config: policy.Config{Limits: policy.Limits{MaxQueryBytes: testLimit}}}
	return r, r.readStatement(body, &pipeline.Job{Policy: limited}, forms)
}

func TestADecisionsSettingsReplaceTheRequests(t *testing.T) {
	r, err := read(t, "final=0&profile=p&f%69nal=0&a=b;c", http.Header{}, strings.NewReader("SELECT 1"))
	if err != nil {
		t.Fatal(err)
	}
	c, err := r.call(message{sql: "SELECT 2", settings: []statement.Setting{{Name: "final", Value: "1&x"}}})
	if got, want := c.params.encode(), "profile=p&a=b;c&final=1%26x"; err != nil || got != want {
		t.Errorf("got %q and error %v, want %q", got, err, want)
	}
}

func TestOnlySettingsAreTakenForSettings(t *testing.T) {
	body := "--B\r\nContent-Disposition: form-data; name=t; filename=f\r\n\r\n\r\n--B\r\nContent-Disposition: form-data; name=final\r\n\r\n1\r\n--B--\r\n"
	r, err := read(t, "session_id=s&t_format=CSV&date_time_input_format=basic&param_a=1&role=x&role=y&limit=1&limit=2",
		http.Header{"Content-Type": {"multipart/form-data; boundary=B"}}, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	want := []statement.Setting{{Name: "date_time_input_format", Value: "basic"}, {Name: "limit", Value: "1"}, {Name: "limit", Value: "2"}}
	if diff := cmp.Diff(want, r.statement.Settings) + cmp.Diff([]string{"x", "y"}, r.statement.Login.Roles); diff != "" {
		t.Error(diff)
	}
}

func TestAnInsertIsDecidedWithoutWaitingForItsData(t *testing.T) {
	const sql = "INSERT INTO t FORMAT TSV\n"
	stalled := iotest.ErrReader(errors.New("the data was waited for"))
	for rawQuery, body := range map[string]io.Reader{
		"query=INSERT+INTO+t+FORMAT+TSV": stalled,
		"":                               io.MultiReader(iotest.OneByteReader(strings.NewReader(sql)), stalled),
	} {
		if r, err := read(t, rawQuery, http.Header{}, body); err != nil || r.statement.SQL != sql {
			t.Errorf("with the query %q: %v", rawQuery, err)
		}
	}
}

// reading is all that the proxy takes from a request.
type reading struct {
	Statement statement.Statement
	Data      string
}

func readAll(t *testing.T, rawQuery string, header http.Header, body io.Reader) (*request, *reading) {
	r, err := read(t, rawQuery, header, body)
	var data []byte
	if err == nil && r.data != nil {
		data, err = io.ReadAll(io.LimitReader(r.data, 4*valuesLookahead))
	}
	if _, refused := errors.AsType[*statement.Refusal](err); err != nil && !refused {
		t.Fatalf("%v is no refusal", err)
	}
	if err != nil {
		return nil, nil
	}
	if len(r.statement.SQL) > testLimit {
		t.Fatalf("a statement of %d bytes is accepted", len(r.statement.SQL))
	}
	return r, &reading{r.statement, string(data)}
}

// A request reads the same however its bytes arrive, and what is sent for it reads the same again.
func FuzzReadStatement(f *testing.F) {
	const insert = "INSERT INTO t FORMAT TSV \r\n\na"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zipper, insert)
	framer := compress.NewWriter(compress.LevelZero, compress.LZ4)
	if err := errors.Join(zipper.Close(), framer.Compress([]byte(insert))); err != nil {
		f.Fatal(err)
	}
	f.Add("query=SELECT+1;&param_a=%09&database=d&limit=1", "", "", []byte(", 2"))
	f.Add("query=INSERT+INTO+t+VALUES", "", "", []byte("((SELECT 1))"))
	f.Add("", "", "", []byte("INSERT INTO t SETTINGS a = $$ FORMAT TSV $$ SELECT * FROM input('') FORMAT CSV\n1"))
	f.Add("", "", "gzip", zipped.Bytes())
	f.Add("", "", "zstd", slices.Concat(zstd.EncodeTo(nil, []byte(insert[:9])), zstd.EncodeTo(nil, []byte(insert[9:]))))
	f.Add("decompress=1&http_native_compression_disable_checksumming_on_decompress=1", "", "", framer.Data)
	f.Add("query=SELECT", "multipart/form-data; boundary=B", "", []byte(
		"--B\r\nContent-Disposition: form-data; name=t; filename=f\r\n\r\n1\r\n--B\r\nContent-Disposition: form-data; name=query\r\n\r\n 1\r\n--B--\r\n"))

	options := []cmp.Option{cmpopts.EquateComparable(netip.AddrPort{}), cmpopts.EquateEmpty()}
	f.Fuzz(func(t *testing.T, rawQuery, contentType, encoding string, body []byte) {
		header := http.Header{"Content-Type": {contentType}, "Content-Encoding": {encoding}}
		r, whole := readAll(t, rawQuery, header, bytes.NewReader(body))
		_, trickled := readAll(t, rawQuery, header, iotest.OneByteReader(bytes.NewReader(body)))
		if whole == nil || trickled == nil {
			return
		}
		if diff := cmp.Diff(whole, trickled, options...); diff != "" {
			t.Fatalf("(-at once +byte by byte):\n%s", diff)
		}
		c, err := r.call(message{sql: whole.Statement.SQL, data: strings.NewReader(whole.Data)})
		if err != nil {
			t.Fatal(err)
		}
		if _, sent := readAll(t, c.params.encode(), c.header, c.body); sent != nil {
			if diff := cmp.Diff(whole, sent, options...); diff != "" {
				t.Fatalf("(-received +sent):\n%s", diff)
			}
		}
	})
}

func TestAQuestionToASessionCarriesOnlyWhatDefinesIt(t *testing.T) {
	const kept = "user=u&role=r&session_id=s&session_timeout=5&session_check=1"
	r, err := read(t, kept+"&close_session=1&query_id=q&compress=1&param_a=1&limit=1", http.Header{"Accept-Encoding": {"gzip"}}, http.NoBody)
	if err != nil {
		t.Fatal(err)
	}
	c := r.question("SELECT 1", sessionParams...)
	if got := c.params.encode(); got != kept+"&default_format=RawBLOB" || c.header.Get("Accept-Encoding") != "" {
		t.Errorf("the question has the parameters %q and the headers %v", got, c.header)
	}
}

// The test server has no bz2, so this is the only check of that decoder.
func TestABzip2BodyIsDecoded(t *testing.T) {
	const packed = "425a6839314159265359acc39b2e0000031e00400020000a040c002000310c010699a1ce0a145dc914e14242b30e6cb8"
	body := hex.NewDecoder(strings.NewReader(packed))
	if r, err := read(t, "", http.Header{"Content-Encoding": {"bz2"}}, body); err != nil || r.statement.SQL != "SELECT 1" {
		t.Errorf("got %+v and error %v", r, err)
	}
}
