package native

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
	"chproxy-dedup/internal/wire/frame"
	"chproxy-dedup/protocol"
)

const (
	// blockStart is a block up to its number of columns: no overflows, bucket -1.
	blockStart = "\x01\x00\x02\xff\xff\xff\xff\x00"
	// From this revision on, a column's type is followed by a byte for its encoding.
	revisionColumnEncoding = 54454
)

// appendHeader appends the packets with which a server asks for an insert's blocks.
func appendHeader(dst []byte, header insert.Header, format protocol.Format) []byte {
	if header.Description != "" {
		dst = wire.AppendString(append(dst, byte(protocol.ServerTableColumns), 0), header.Description)
	}
	block := append(binary.AppendUvarint([]byte(blockStart), uint64(len(header.Columns))), 0)
	for _, c := range header.Columns {
		block = wire.AppendString(wire.AppendString(block, c.Name), c.Type)
		if format.Revision >= revisionColumnEncoding {
			block = append(block, 0)
		}
	}
	dst = append(dst, byte(protocol.ServerData), 0)
	if !format.Compressed {
		return append(dst, block...)
	}
	// A driver may have the library for the method that it has asked for, and no other.
	switch strings.ToUpper(header.Compression) {
	case "ZSTD":
		return frame.Append(dst, frame.ZSTD, block)
	case "NONE":
		return frame.Append(dst, frame.None, block)
	}
	return frame.Append(dst, frame.LZ4, block)
}

// asNativeFormat turns held Data packets into the Native format, which lacks each block's start and the encodings.
// The result is empty if a block cannot be measured. It is built in memory.
func (t *tokened) asNativeFormat(held io.Reader) io.Reader {
	var native, block bytes.Buffer
	packets := protocol.NewReader(held)
	for {
		block.Reset()
		found, err := packets.CopyData(nil, &block, t.format)
		if err == nil && found.End {
			return &native
		}
		body, usual := bytes.CutPrefix(block.Bytes(), []byte(blockStart))
		if err != nil || !usual || copyColumns(&native, body, t.format) != nil {
			return new(bytes.Buffer)
		}
	}
}

func copyColumns(out io.Writer, block []byte, format protocol.Format) error {
	in := wire.NewReader(bytes.NewReader(block))
	defer in.Release()
	in.Tee(out)
	columns, rows := in.Uvarint(), in.Uvarint()
	for ; columns > 0 && in.Err() == nil; columns-- {
		in.SkipStrings(1)
		kind := column.Parse(in, in.Bytes(min(in.Uvarint(), column.MaxTypeBytes)))
		if format.Revision >= revisionColumnEncoding {
			in.Flush()
			in.Tee(nil)
			in.Skip(1)
			in.Tee(out)
		}
		if rows > 0 {
			kind.Skip(in, rows)
		}
	}
	in.Flush()
	return in.Done()
}
