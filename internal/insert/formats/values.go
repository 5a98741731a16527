package formats

import (
	"bufio"
	"bytes"
)

// omittedInValues looks for NULL, and for a parameter, which may be NULL. The
// values must be constant: a comment or an unusual quote would mislead it.
func (f Fields) omittedInValues(in *bufio.Reader) bool {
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
