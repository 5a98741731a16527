package sqltext

import (
	"io"
	"strings"
)

const (
	// shortBytes of text are not worth reading twice.
	shortBytes = 512
	// headBytes is how much of a text is scanned to find where an INSERT's data begins.
	headBytes = 256 << 10
)

// Size is how much of a text is SQL, and not an INSERT's data.
type Size struct {
	Bytes  int
	Tokens int // with the comments
}

// Measure returns at least the size that Scan will find, and needs little memory
// for any text. VALUES with a subquery are SQL. A short text is not read, unless it is past limit.
func Measure(sql string, limit int) Size {
	if len(sql) <= min(limit, shortBytes) {
		return Size{len(sql), len(sql)}
	}
	end := dataStart(sql)
	return Size{end, lexer{sql: sql[:end]}.count()}
}

// count returns how many tokens and comments are left.
func (l lexer) count() (n int) {
	for token := l.next(); token.Kind != End; token = l.next() {
		if token.Kind != space {
			n++
		}
	}
	return n
}

// moreTokens is by how much a full list grows. A long one gets the exact room, which is what Measure has promised.
func (s *scanner) moreTokens() int {
	if len(s.Tokens) < headBytes/8 || len(s.SQL) <= headBytes {
		return 3 * len(s.Tokens) // append's small steps would allocate five times the final size
	}
	return 1 + s.lexer.count()
}

// dataStart returns len(sql) unless the text's head shows for certain that data follows.
func dataStart(sql string) int {
	words := lexer{sql: sql}
	first := words.next()
	for first.Kind == space || first.Kind == Comment {
		first = words.next()
	}
	if word := sql[first.Start:first.End]; !strings.EqualFold(word, "INSERT") && !strings.EqualFold(word, "WITH") {
		return len(sql)
	}
	insert := Scan(sql[:min(len(sql), headBytes)]).Insert
	if insert == nil || insert.DataStart < 0 || insert.DataStart == headBytes {
		return len(sql)
	}
	// The head alone shows a heredoc that closes after it as something else.
	whole, head := lexer{sql: sql}, lexer{sql: sql[:min(len(sql), headBytes)]}
	for token := head.next(); token.Kind != End && int(token.Start) < insert.DataStart; token = head.next() {
		if whole.next() != token && token.Kind != space {
			return len(sql)
		}
	}
	var values Values
	if strings.EqualFold(insert.Format, "Values") {
		_, _ = io.WriteString(&values, sql[insert.DataStart:])
	}
	if values.HasSubquery() {
		return len(sql)
	}
	return insert.DataStart
}
