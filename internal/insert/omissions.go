package insert

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// maxNameBytes bounds what is kept of a field that may be a column's name.
const maxNameBytes = 1024

// omittedIn reports whether data may leave a field to a volatile default. It
// errs towards true: for a format that it does not know, for one whose settings
// are among the changed, and for data that it cannot follow.
func (f fields) omittedIn(format string, data io.Reader, changed map[string]string) bool {
	if len(f.volatile) == 0 {
		return false
	}
	tuned := func(family string) bool {
		for name := range changed {
			if strings.Contains(name, "format_"+family+"_") || strings.HasPrefix(name, "input_format_with_") {
				return true
			}
		}
		return false
	}
	format, named := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(format), "andtypes"), "withnames")
	switch format {
	case "rowbinary":
		return named && (tuned("binary") || f.omittedInBinaryHeader(data))
	case "native":
		return tuned("native") || f.omittedInNative(data)
	case "values":
		return f.omittedInValues(bufio.NewReader(data))
	case "tsv", "tabseparated":
		return tuned("tsv") || f.omittedInRows(&rowReader{in: bufio.NewReader(data), delimiter: '\t'}, named)
	case "csv":
		return tuned("csv") || f.omittedInRows(&rowReader{in: bufio.NewReader(data), delimiter: ','}, named)
	case "jsoneachrow", "jsonlines", "ndjson":
		return tuned("json") || f.omittedInJSON(bufio.NewReader(data))
	}
	return true
}

// omittedInValues looks for NULL, and for a parameter, which may be NULL. The
// values must be constant: a comment or an unusual quote would mislead it.
func (f fields) omittedInValues(in *bufio.Reader) bool {
	for depth, position := 0, 0; ; {
		c, err := in.ReadByte()
		if err != nil {
			return !isEnd(err)
		}
		switch c {
		case '\'':
			if _, err := readQuoted(in, c, nil); err != nil {
				return true
			}
		case '(', '[':
			depth++
		case '{':
			if depth++; f.isVolatileAt(position) {
				return true
			}
		case ')', ']', '}':
			if depth--; depth == 0 {
				position = 0
			}
		case ',':
			if depth == 1 {
				position++
			}
		case 'n', 'N':
			if rest, _ := in.Peek(3); bytes.EqualFold(rest, []byte("ull")) && f.isVolatileAt(position) {
				return true
			}
		}
	}
}

// omittedInJSON wants a key in each row for every volatile column, with a value other than null.
func (f fields) omittedInJSON(in *bufio.Reader) bool {
	text := []byte{}      // the last string, which is a key if a colon follows
	var supplied []string // in this row
	for depth, afterColon := 0, false; ; {
		c, err := in.ReadByte()
		if err != nil {
			return !isEnd(err)
		}
		if c <= ' ' {
			continue
		}
		if afterColon && c != 'n' && c != 'N' {
			supplied = f.noteVolatile(supplied, text)
		}
		switch afterColon = c == ':' && depth == 1; c {
		case '"':
			if text, err = readQuoted(in, c, text[:0]); err != nil {
				return true
			}
		case '{':
			depth++
		case '}':
			if depth--; depth > 0 {
				continue
			}
			if !f.coveredBy(supplied) {
				return true
			}
			supplied = supplied[:0]
		}
	}
}

// noteVolatile adds key to names if it is a volatile column's, written without escapes.
func (f fields) noteVolatile(names []string, key []byte) []string {
	for _, name := range f.volatile {
		if name == string(key) && len(names) < len(f.volatile) && !strings.Contains(name, `\`) {
			return append(names, name)
		}
	}
	return names
}

// readQuoted consumes a string up to its closing quote, and appends to text as
// much of it as fits in maxNameBytes, escapes included. A nil text stays nil.
func readQuoted(in *bufio.Reader, quote byte, text []byte) ([]byte, error) {
	for escaped := false; ; {
		c, err := in.ReadByte()
		if err != nil || c == quote && !escaped {
			return text, err
		}
		if escaped = c == '\\' && !escaped; text != nil && len(text) < maxNameBytes {
			text = append(text, c)
		}
	}
}

func isEnd(err error) bool { return errors.Is(err, io.EOF) }
