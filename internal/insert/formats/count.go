package formats

import (
	"bufio"
	"io"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
)

// CountRows reads data until it has seen limit rows. It reports false for a format
// or for data in which it cannot tell rows apart.
func CountRows(format string, data io.Reader, limit int) (rows int, counted bool) {
	switch format, headerRows := family(format); format {
	case "values":
		return countBrackets(bufio.NewReader(data), '(', ')', '\'', limit)
	case "jsoneachrow":
		return countBrackets(bufio.NewReader(data), '{', '}', '"', limit)
	case "jsoncompacteachrow":
		return countBrackets(bufio.NewReader(data), '[', ']', '"', limit)
	case "tsv", "tskv":
		return countLines(&rowReader{in: bufio.NewReader(data), delimiter: '\t'}, headerRows, limit)
	case "csv":
		return countLines(&rowReader{in: bufio.NewReader(data), delimiter: ','}, headerRows, limit)
	case "native":
		return countNative(wire.NewReader(data), limit)
	}
	return 0, false
}

// countBrackets counts the outermost pairs.
func countBrackets(in *bufio.Reader, opening, closing, quote byte, limit int) (rows int, counted bool) {
	for depth := 0; rows < limit; {
		c, err := in.ReadByte()
		if err != nil {
			return rows, isEnd(err) && depth == 0
		}
		switch c {
		case quote:
			if _, err := readQuoted(in, quote, nil); err != nil {
				return rows, false
			}
		case opening:
			depth++
		case closing:
			if depth--; depth == 0 {
				rows++
			}
		}
	}
	return rows, true
}

func countLines(lines *rowReader, headerRows, limit int) (rows int, counted bool) {
	for rows = -headerRows; rows < limit && lines.next(); {
		rows++
	}
	return max(rows, 0), !lines.failed
}

func countNative(in *wire.Reader, limit int) (rows int, counted bool) {
	defer in.Release()
	for in.Await(); in.Err() == nil; in.Await() {
		columns, more := in.Uvarint(), in.Uvarint()
		if more >= uint64(limit-rows) {
			return limit, true
		}
		for rows += int(more); columns > 0 && in.Err() == nil; columns-- {
			readWord(in)
			if typeName := readWord(in); more > 0 {
				column.Parse(in, typeName).Skip(in, more)
			}
		}
	}
	return rows, isEnd(in.Err())
}
