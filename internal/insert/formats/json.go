package formats

import "bufio"

// omittedInJSON wants a key in each row for every volatile column, with a value other than null.
func (f Fields) omittedInJSON(in *bufio.Reader) bool {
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
