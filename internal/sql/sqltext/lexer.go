package sqltext

import (
	"strings"
	"unicode/utf8"
)

// lexer draws the token boundaries that the server's src/Parsers/Lexer.cpp
// draws, oddities included: a difference could hide a table in what one side
// takes for a comment or a string.
type lexer struct {
	sql      string
	pos      int
	previous Token // the last token that was neither space nor a comment
	// lastTag holds where each $tag$ last occurs. It is built once a heredoc
	// turns out to be unclosed, so that many such cannot take quadratic time.
	lastTag map[string]int
}

func (l *lexer) next() Token {
	start := l.pos
	if start >= len(l.sql) {
		return Token{}
	}
	kind := l.advance()
	token := Token{Kind: kind, Start: int32(start), End: int32(l.pos)}
	if kind != space && kind != Comment {
		l.previous = token
	}
	return token
}

// peek returns the byte at an offset from the position, or 0 past the end.
func (l *lexer) peek(offset int) byte {
	if l.pos+offset < len(l.sql) {
		return l.sql[l.pos+offset]
	}
	return 0
}

func (l *lexer) take(length int, kind TokenKind) TokenKind {
	l.pos += length
	return kind
}

func (l *lexer) takeRest() TokenKind { return l.take(len(l.sql)-l.pos, Invalid) }

func (l *lexer) skip(class byteClass) {
	pos := l.pos
	for pos < len(l.sql) && classes[l.sql[pos]]&class != 0 {
		pos++
	}
	l.pos = pos
}

func (l *lexer) advance() TokenKind {
	switch c := l.sql[l.pos]; {
	case is(c, blank):
		l.skip(blank)
		return space
	case is(c, digit):
		return l.number()
	case is(c, wordByte):
		if l.peek(1) == '\'' && (c|0x20 == 'x' || c|0x20 == 'b') && l.pos+2 < len(l.sql) {
			return l.digitString()
		}
		l.skip(wordByte | dollar)
		return Word
	case c == '\'':
		return l.quoted(c, String)
	case c == '"' || c == '`':
		return l.quoted(c, QuotedName)
	case c == '.':
		return l.dot()
	case c == '$':
		return l.dollar()
	case c >= utf8.RuneSelf:
		return l.unicode()
	default:
		return l.punctuation(c)
	}
}

func (l *lexer) punctuation(c byte) TokenKind {
	switch c {
	case '(', ')', '[', ']', '{', '}', ',', ';', '+', '*', '%', '?', '^':
		return l.take(1, Symbol)
	}
	switch l.sql[l.pos:min(l.pos+2, len(l.sql))] {
	case "--", "//", "# ", "#!":
		return l.lineComment()
	case "/*":
		return l.blockComment()
	case "<=":
		if l.peek(2) == '>' {
			return l.take(3, Symbol)
		}
		return l.take(2, Symbol)
	case "!~":
		if l.peek(2) == '*' {
			return l.take(3, Symbol)
		}
		return l.take(2, Symbol)
	case "->", "==", "!=", "<>", ">=", "::", "||", "|>", "~*", "@@", `\G`:
		return l.take(2, Symbol)
	}
	if strings.IndexByte("-/=<>:|@~", c) >= 0 {
		return l.take(1, Symbol)
	}
	return l.take(1, Invalid)
}

func (l *lexer) lineComment() TokenKind {
	line, _, _ := strings.Cut(l.sql[l.pos:], "\n")
	return l.take(len(line), Comment)
}

func (l *lexer) blockComment() TokenKind {
	for depth := 0; l.pos+2 <= len(l.sql); {
		switch l.sql[l.pos : l.pos+2] {
		case "/*":
			depth++
			l.pos += 2
		case "*/":
			l.pos += 2
			if depth--; depth == 0 {
				return Comment
			}
		default:
			l.pos++
		}
	}
	return l.takeRest()
}

func (l *lexer) quoted(quote byte, kind TokenKind) TokenKind {
	for pos := l.pos + 1; pos < len(l.sql); pos++ {
		switch l.sql[pos] {
		case '\\':
			pos++
		case quote:
			if pos++; pos == len(l.sql) || l.sql[pos] != quote {
				return l.take(pos-l.pos, kind)
			}
		}
	}
	return l.takeRest()
}

// digitString reads x'6162' or b'01'.
func (l *lexer) digitString() TokenKind {
	digits := binaryDigit
	if l.peek(0)|0x20 == 'x' {
		digits = hexDigit
	}
	l.pos += 2
	l.skip(digits)
	if l.peek(0) != '\'' {
		return l.takeRest()
	}
	return l.take(1, String)
}

// dollar reads a heredoc, a lone dollar sign or a word that starts with one.
func (l *lexer) dollar() TokenKind {
	if tag := heredocTag(l.sql[l.pos:]); tag != "" {
		body := l.pos + len(tag)
		if l.lastTag == nil || l.lastTag[tag] >= body {
			if length := strings.Index(l.sql[body:], tag); length >= 0 {
				return l.take(length+2*len(tag), String)
			}
			l.indexTags()
		}
	}
	if !is(l.peek(1), wordByte) {
		return l.take(1, Symbol)
	}
	l.skip(wordByte | dollar)
	return Word
}

func (l *lexer) indexTags() {
	l.lastTag = map[string]int{}
	for pos := l.pos; pos < len(l.sql); pos++ {
		if tag := heredocTag(l.sql[pos:]); tag != "" {
			l.lastTag[tag] = pos
		}
	}
}

// heredocTag returns the $tag$ that text starts with, if any.
func heredocTag(text string) string {
	if text[0] != '$' {
		return ""
	}
	end := 1
	for end < len(text) && is(text[end], wordByte) {
		end++
	}
	if end == len(text) || text[end] != '$' {
		return ""
	}
	return text[:end+1]
}

func (l *lexer) unicode() TokenKind {
	r, size := utf8.DecodeRuneInString(l.sql[l.pos:])
	switch {
	case r == '−':
		return l.take(size, Symbol)
	case r == '‘':
		return l.until("’", String)
	case r == '“':
		return l.until("”", QuotedName)
	case isUnicodeSpace(r):
		return l.take(size, space)
	}
	return l.take(size, Invalid)
}

// until reads typographic quotes, between which nothing is an escape.
func (l *lexer) until(closing string, kind TokenKind) TokenKind {
	length := strings.Index(l.sql[l.pos:], closing)
	if length < 0 {
		return l.takeRest()
	}
	return l.take(length+len(closing), kind)
}

func isUnicodeSpace(r rune) bool {
	switch r {
	case 0x85, 0xA0, 0x180E, 0x2028, 0x2029, 0x202F, 0x205F, 0x2060, 0x3000, 0xFEFF:
		return true
	}
	return r >= 0x2000 && r <= 0x200D
}

type byteClass uint8

const (
	blank byteClass = 1 << iota
	digit
	hexDigit
	binaryDigit
	wordByte
	dollar
)

var classes = func() (table [256]byteClass) {
	for class, members := range map[byteClass]string{
		blank:       " \t\n\r\f\v",
		digit:       "0123456789",
		hexDigit:    "0123456789abcdefABCDEF",
		binaryDigit: "01",
		wordByte:    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_",
		dollar:      "$",
	} {
		for _, c := range []byte(members) {
			table[c] |= class
		}
	}
	return table
}()

func is(c byte, class byteClass) bool { return classes[c]&class != 0 }
