package formats

import (
	"bufio"
	"errors"
	"io"
	"strings"
)

// maxNameBytes bounds what is kept of a field that may be a column's name.
const maxNameBytes = 1024

// OmittedIn reports whether data may leave a field to a volatile default. It
// errs towards true: for a format that it does not know, for one whose settings
// are among the changed, and for data that it cannot follow.
func (f Fields) OmittedIn(format string, data io.Reader, changed map[string]string) bool {
	if len(f.Volatile) == 0 {
		return false
	}
	tuned := func(kind string) bool {
		for name := range changed {
			if strings.Contains(name, "format_"+kind+"_") || strings.HasPrefix(name, "input_format_with_") {
				return true
			}
		}
		return false
	}
	format, headerRows := family(format)
	named := headerRows > 0
	switch format {
	case "rowbinary":
		return named && (tuned("binary") || f.omittedInBinaryHeader(data))
	case "native":
		return tuned("native") || f.omittedInNative(data)
	case "values":
		return f.omittedInValues(bufio.NewReader(data))
	case "tsv":
		return tuned("tsv") || f.omittedInRows(&rowReader{in: bufio.NewReader(data), delimiter: '\t'}, named)
	case "csv":
		return tuned("csv") || f.omittedInRows(&rowReader{in: bufio.NewReader(data), delimiter: ','}, named)
	case "jsoneachrow":
		return tuned("json") || f.omittedInJSON(bufio.NewReader(data))
	}
	return true
}

// noteVolatile adds key to names if it is a volatile column's, written without escapes.
func (f Fields) noteVolatile(names []string, key []byte) []string {
	for _, name := range f.Volatile {
		if name == string(key) && len(names) < len(f.Volatile) && !strings.Contains(name, `\`) {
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
