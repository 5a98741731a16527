package httpproxy

import (
	"bytes"
	"io"

	"chproxy-dedup/internal/proxy/memory"
)

// maxPackedStart bounds what is kept of a compressed body while its statement is read. Past it, the data travels decoded.
const maxPackedStart = 8 << 20

// packed is a compressed request body as the client sent it, with any statement that it begins with.
type packed struct {
	io.Reader
	// coding has the Content-Encoding header and the parameters that the body came with.
	coding *request
}

// tape keeps the bytes that a decoder takes from a body, so that they can go upstream still compressed.
type tape struct {
	body    io.Reader
	coding  *request
	memory  *memory.Hold
	pending bytes.Buffer // not passed on yet
	charged int
	// adopted tells that the statement is read, and its data is to travel this way. Until then a tape may tear.
	adopted, torn bool
}

func (t *tape) Read(p []byte) (int, error) {
	n, err := t.body.Read(p)
	size := t.pending.Len() + n
	if !t.adopted && size > maxPackedStart {
		t.tear()
	}
	if t.torn {
		return n, err
	}
	if size > t.charged {
		// A buffer doubles as it grows.
		if err := t.memory.Take(2 * int64(size-t.charged)); err != nil {
			return 0, err
		}
		t.charged = size
	}
	t.pending.Write(p[:n])
	return n, err
}

func (t *tape) tear() { t.torn, t.pending = true, bytes.Buffer{} }

// checked reads the compressed bytes, and decodes them too. It fails where the decoder
// does, since the server stores the start of a zstd or lz4 stream that was cut.
type checked struct {
	tape    *tape
	decoded io.Reader
	err     error
}

func (c *checked) Read(p []byte) (int, error) {
	for c.tape.pending.Len() == 0 && c.err == nil && len(p) > 0 {
		_, c.err = c.decoded.Read(p)
	}
	if c.err != nil && (c.err != io.EOF || c.tape.pending.Len() == 0) { //nolint:errorlint // a wrapped EOF is a body that was cut
		return 0, c.err
	}
	return c.tape.pending.Read(p)
}

// rest returns the body from the first byte that was not passed on.
func (t *tape) rest(decoded io.Reader) io.Reader { return &checked{tape: t, decoded: decoded} }

// draining passes what a tape keeps to wire, with each write to content.
type draining struct {
	tape          *tape
	wire, content io.Writer
}

func (d draining) Write(p []byte) (int, error) {
	_, _ = d.tape.pending.WriteTo(d.wire)
	return d.content.Write(p)
}

// unpack decodes a body again, and skips the statement's part in it.
func (r *request) unpack(body packed, hold *memory.Hold) io.Reader {
	coding := *body.coding
	data, err := coding.decode(body.Reader, hold)
	if err == nil {
		_, err = io.CopyN(io.Discard, data, int64(len(r.statement.SQL)-len(r.urlText)))
	}
	if err != nil {
		return failing{err}
	}
	return data
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// setPacked sends the client's own request, so the statement must be unchanged.
func (c *call) setPacked(body packed) {
	if encoding := body.coding.header.Get("Content-Encoding"); encoding != "" {
		c.header.Set("Content-Encoding", encoding)
	}
	if framed, _ := body.coding.flag("decompress"); framed {
		c.params = c.params.with("decompress", "1")
	}
	c.body, c.length = body, -1
}
