package native

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
	"chproxy-dedup/protocol"
)

// From this revision on, a server answers each block of an INSERT, the closing
// one included, with one ProfileEvents packet. Python's clickhouse-driver waits
// for it before it sends the next, and takes any further one for an error. So
// the proxy answers the blocks that it spools with empty packets, and merges
// the server's answers to them into the next that the client is due.
const revisionEventsInInsert = 54456

// maxEventBytes bounds a merged packet. Past it, the earlier counters are dropped.
const maxEventBytes = 1 << 20

// eventsStart is a ProfileEvents packet of no table, up to its number of columns.
const eventsStart = string(rune(protocol.ServerProfileEvents)) + "\x00" + blockStart

var eventColumns = [...]protocol.Column{
	{Name: "host_name", Type: "String"}, {Name: "current_time", Type: "DateTime"}, {Name: "thread_id", Type: "UInt64"},
	{Name: "type", Type: "Enum8('increment' = 1, 'gauge' = 2)"}, {Name: "name", Type: "String"}, {Name: "value", Type: "Int64"},
}

// events are the rows of ProfileEvents packets. The zero value has none.
type events struct {
	rows   uint64
	size   int
	values [len(eventColumns)][]byte
}

// add takes the rows of a whole packet, unless its columns are not the known ones.
func (e *events) add(packet []byte) {
	body, known := bytes.CutPrefix(packet, []byte(eventsStart))
	in := wire.NewReader(bytes.NewReader(body))
	defer in.Release()
	known = known && in.Uvarint() == uint64(len(eventColumns))
	rows := in.Uvarint()
	if !known || rows == 0 {
		return
	}
	var values [len(eventColumns)]bytes.Buffer
	for i, c := range eventColumns {
		if header := appendColumnHeader(nil, c); !bytes.Equal(in.Bytes(uint64(len(header))), header) {
			return
		}
		in.Tee(&values[i])
		column.Parse(in, []byte(c.Type)).Skip(in, rows)
		in.Flush()
		in.Tee(nil)
	}
	if e.size > maxEventBytes {
		*e = events{}
	}
	e.rows, e.size = e.rows+rows, e.size+len(packet)
	for i := range values {
		e.values[i] = append(e.values[i], values[i].Bytes()...)
	}
}

// take returns one packet with all the rows, and forgets them.
func (e *events) take() []byte {
	packet := append(make([]byte, 0, e.size), eventsStart...)
	packet = binary.AppendUvarint(append(packet, byte(len(eventColumns))), e.rows)
	for i, c := range eventColumns {
		packet = append(appendColumnHeader(packet, c), e.values[i]...)
	}
	*e = events{}
	return packet
}

func appendColumnHeader(dst []byte, c protocol.Column) []byte {
	const plainEncoding = 0
	return append(wire.AppendString(wire.AppendString(dst, c.Name), c.Type), plainEncoding)
}

// emptyProgress takes the place of a withheld packet, so that a client does not time out on a long insert.
func emptyProgress(format protocol.Format) []byte {
	packet := proto.Buffer{Buf: []byte{byte(protocol.ServerProgress)}}
	proto.Progress{}.EncodeAware(&packet, int(format.Revision))
	return packet.Buf
}

// expectsAnswers reports whether the server would answer each block, which it does not do for another server.
func (t *tokened) expectsAnswers() bool {
	// Without an id, a Query's third byte is its kind.
	query := *t.query
	query.ID = ""
	secondary := proto.ClientQueryKind(query.Append(nil)[2]) == proto.ClientQuerySecondary
	return t.format.Revision >= revisionEventsInInsert && !secondary && t.plan.SendsProfileEvents()
}

// answerBlock stands in for the server.
func (t *tokened) answerBlock() error {
	if !t.answers {
		return nil
	}
	t.answered++
	// A client that has left may have sent the rest of its upload.
	if err := t.write(new(events).take()); errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}
