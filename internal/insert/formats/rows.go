package formats

import (
	"bufio"
	"bytes"
	"slices"
	"strings"

	"chproxy-dedup/internal/upstream/catalog"
)

// maxRowFields bounds the memory for one row.
const maxRowFields = 4096

// omittedInRows judges TSV or CSV. The server may take the first row for a
// header even if the format is not named so, and then both readings count.
func (f Fields) omittedInRows(rows *rowReader, named bool) bool {
	if !rows.next() {
		return rows.failed
	}
	var header []string
	for _, field := range rows.fields {
		header = append(header, strings.TrimPrefix(string(field), "\ufeff"))
	}
	byName := named || f.mayBeHeader(header)
	if byName && !f.coveredBy(header) {
		return true
	}
	var watched []int
	for i, name := range header {
		if !named && f.isVolatileAt(i) || byName && slices.Contains(f.Volatile, name) {
			watched = append(watched, i)
		}
	}
	// In CSV a tuple takes several fields, which moves those after it.
	if !byName && !f.Guessed && len(header) != len(f.Columns) {
		return true
	}
	for more := true; more; more = rows.next() {
		if len(rows.fields) != len(header) || slices.ContainsFunc(watched, rows.isDefault) {
			return true
		}
	}
	return rows.failed
}

// mayBeHeader follows the server: a header has only columns' names, or all of them.
func (f Fields) mayBeHeader(row []string) bool {
	mayName := func(field string, column catalog.Column) bool {
		return strings.EqualFold(field, column.Name) || strings.Contains(field, `\`) && field != `\N` || strings.Contains(column.Name, `"`)
	}
	strayField := slices.ContainsFunc(row, func(field string) bool {
		return !slices.ContainsFunc(f.Columns, func(column catalog.Column) bool { return mayName(field, column) })
	})
	missingColumn := slices.ContainsFunc(f.Columns, func(column catalog.Column) bool {
		return !slices.ContainsFunc(row, func(field string) bool { return strings.EqualFold(field, column.Name) })
	})
	return !strayField || !missingColumn
}

// rowReader splits TSV or CSV as the server does with its default settings.
type rowReader struct {
	in        *bufio.Reader
	delimiter byte
	// fields hold the start of each field of the row, in CSV without quotes and outer blanks.
	fields [][]byte
	failed bool
}

func (r *rowReader) isCSV() bool { return r.delimiter == ',' }

func (r *rowReader) isDefault(position int) bool {
	return string(r.fields[position]) == `\N` || r.isCSV() && len(r.fields[position]) == 0
}

// next reads a row, and reports whether there was one.
func (r *rowReader) next() bool {
	if _, err := r.in.Peek(1); err != nil {
		r.failed = !isEnd(err)
		return false
	}
	r.fields = r.fields[:0]
	for last := false; !last && !r.failed; {
		n := len(r.fields)
		r.fields = slices.Grow(r.fields, 1)[:n+1] // with the memory of the last row's field
		r.fields[n], last = r.readField(r.fields[n][:0])
		r.failed = r.failed || n == maxRowFields
	}
	return !r.failed
}

func (r *rowReader) readField(field []byte) (_ []byte, endsRow bool) {
	csv := r.isCSV()
	// A quote counts only in a field that begins with one.
	for blank, quotable, quoted, escaped := true, false, false, false; ; {
		c, err := r.in.ReadByte()
		switch {
		case err != nil || !quoted && !escaped && (c == r.delimiter || c == '\n'):
			if r.failed = err != nil && !isEnd(err); csv {
				field = bytes.TrimRight(field, " \t\r")
			}
			return field, c != r.delimiter
		case csv && blank && (c == ' ' || c == '\t' || c == '\r'):
		case csv && c == '"' && (blank || quotable):
			blank, quotable, quoted = false, true, !quoted
		default:
			if blank, escaped = false, !csv && c == '\\' && !escaped; len(field) < maxNameBytes {
				field = append(field, c)
			}
		}
	}
}
