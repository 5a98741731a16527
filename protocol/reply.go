package protocol

import (
	"encoding/binary"
	"io"

	"chproxy-dedup/internal/wire/column"
	"chproxy-dedup/internal/wire/frame"
)

// ServerCode is the kind of a server's packet.
type ServerCode byte

// The packets that a server sends. Pong and EndOfStream are the code alone.
const (
	serverHello         ServerCode = 0
	ServerData          ServerCode = 1
	ServerException     ServerCode = 2
	ServerProgress      ServerCode = 3
	ServerPong          ServerCode = 4
	ServerEndOfStream   ServerCode = 5
	serverProfileInfo   ServerCode = 6
	ServerTotals        ServerCode = 7
	ServerExtremes      ServerCode = 8
	serverTablesStatus  ServerCode = 9
	ServerLog           ServerCode = 10
	ServerTableColumns  ServerCode = 11
	ServerProfileEvents ServerCode = 14
)

// serverFrameBytes is what the server puts in every frame but a block's last.
const serverFrameBytes = 1 << 20

// Reply describes one packet from a server.
type Reply struct {
	Code      ServerCode
	Block     Block      // of a packet that carries one
	Exception *Exception // of ServerException
	// RowsRead and BytesRead are what a Progress adds to the earlier ones.
	RowsRead, BytesRead uint64
	// Deduplicated is set by ProfileEvents that count an inserted block as a duplicate.
	Deduplicated bool
}

// Last reports whether the packet ends the answer to a request.
func (p Reply) Last() bool {
	return p.Code == ServerEndOfStream || p.Code == ServerException || p.Code == ServerPong || p.Code == serverTablesStatus
}

// Forward has ReadReply copy what it consumes to w, or to nowhere if w is nil.
// Bytes are written when the reader is about to block, and by Flush, so packets
// that arrive together leave together, and a reply's last byte waits for Flush.
// Bytes that were not flushed to the previous writer are dropped.
func (r *Reader) Forward(w io.Writer) { r.in.Tee(w) }

// Flush writes what ReadReply has consumed to the writer given to Forward.
func (r *Reader) Flush() error {
	r.in.Flush()
	return r.in.Done()
}

// Await waits for the first byte of a server's packet. An error from it, unlike
// one from ReadReply, leaves the forwarded bytes at the end of a packet.
func (r *Reader) Await() error {
	r.in.Peek(1)
	return r.in.Done()
}

// ReadReply consumes one packet from a server, inflating nothing. A packet or an
// uncompressed column that it does not know is ErrOpaque.
func (r *Reader) ReadReply(f Format) (Reply, error) {
	p := Reply{Code: ServerCode(r.in.Byte())}
	blocks := blockWalker{r.in, f.Revision}
	switch p.Code {
	case ServerData, ServerTotals, ServerExtremes:
		r.in.SkipStrings(1)
		if f.Compressed {
			r.skipFrames()
		} else {
			p.Block = blocks.skip()
		}
	case ServerLog:
		r.in.SkipStrings(1)
		p.Block = blocks.skip()
	case ServerProfileEvents:
		r.in.SkipStrings(1)
		p.Block, p.Deduplicated = blocks.profileEvents()
	case ServerProgress:
		p.RowsRead, p.BytesRead = r.in.Uvarint(), r.in.Uvarint()
		r.skipNumbers(3) // rows to read, rows written, bytes written
		if f.Revision >= revisionElapsedInProgress {
			r.in.Uvarint()
		}
	case serverProfileInfo:
		r.skipNumbers(6) // three counts, and a count between two flags
	case ServerException:
		p.Exception = r.exception()
	case ServerTableColumns:
		r.in.SkipStrings(2)
	case serverTablesStatus:
		r.skipTablesStatus()
	case ServerPong, ServerEndOfStream:
	default:
		r.in.Fail(column.ErrUnknown)
	}
	if unmeasurable(r.in.Err()) {
		_ = r.in.Done()
		if err := r.Flush(); err != nil {
			return p, err
		}
		return p, ErrOpaque
	}
	return p, r.in.Done()
}

// skipFrames consumes a block as the server frames it.
func (r *Reader) skipFrames() {
	f, ok := frame.Parse(r.in.Peek(frame.HeaderBytes))
	if !ok {
		r.in.Fail(column.ErrUnknown)
	}
	for ok {
		r.in.Skip(frame.HeaderBytes + f.Payload)
		if f.Inflated != serverFrameBytes {
			return
		}
		f, ok = frame.Parse(r.peekForwarding(frame.HeaderBytes))
		ok = ok && f.Inflated <= serverFrameBytes
	}
}

// PeekExceptionCode returns the code of the exception that Next has announced, or 0 if the reply breaks off.
func (r *Reader) PeekExceptionCode() int32 {
	const packetAndCode = 1 + 4
	if start := r.in.Peek(packetAndCode); start != nil {
		return int32(binary.LittleEndian.Uint32(start[1:]))
	}
	return 0
}

// peekForwarding withholds nothing while it waits: after a block that fills its
// last frame exactly, the rest of a cancelled reply may be fewer than n bytes.
func (r *Reader) peekForwarding(n int) []byte {
	for r.in.Buffered() < n && r.in.Err() == nil {
		r.in.FlushAhead()
		r.in.Peek(r.in.Buffered() + 1)
	}
	return r.in.Peek(n)
}

// profileEvents consumes a block of counters. The server lists only those that
// changed, so the name of the one for duplicate blocks is all that is needed.
func (w blockWalker) profileEvents() (b Block, deduplicated bool) {
	b = w.begin()
	for n := b.Columns; n > 0 && w.in.Err() == nil; n-- {
		isName := string(w.word()) == "name"
		switch t := w.columnType(b.Rows); {
		case isName && t.IsString():
			for row := b.Rows; row > 0 && w.in.Err() == nil; row-- {
				deduplicated = string(w.word()) == "DuplicatedInsertedBlocks" || deduplicated
			}
		case b.Rows > 0:
			t.Skip(w.in, b.Rows)
		}
	}
	return b, deduplicated
}
