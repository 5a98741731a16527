// Package sqltext splits a statement into the tokens that ClickHouse sees, and
// tells from them what kind of statement it is. It never recurses, and its
// time is linear in the length of the text.
package sqltext

import (
	"slices"
	"strings"
)

// TokenKind is the lexical class of a token.
type TokenKind uint8

// The classes of token. Keywords are Words: ClickHouse reserves none.
const (
	End        TokenKind = iota // what lies beyond either end of the tokens
	Word                        // a keyword or an unquoted name
	QuotedName                  // `a`, "a" or “a”
	String                      // 'a', ‘a’, x'61', b'1' or $tag$a$tag$
	Number
	Symbol  // an operator, a bracket or punctuation
	Invalid // makes the server reject the statement
	Comment
	space
)

// Token is SQL[Start:End], quotes included.
type Token struct {
	Kind       TokenKind
	Start, End int32
}

// Text is a scanned statement. It is immutable. Methods take indexes into
// Tokens and accept any that is out of range.
type Text struct {
	SQL string
	// Tokens leave out whitespace and comments. They end where an INSERT's
	// data begins, unless that data is VALUES with a subquery.
	Tokens   []Token
	Comments []Token
	Depth    int // the deepest nesting of brackets
	Kind     Kind
	// Reads says that running the statement may read tables now, or remove or swap their stored rows.
	// A stored query does not count, unless it is a temporary view's, which no catalog shows later.
	Reads bool
	// KeepsState is false only for a statement known to leave nothing behind
	// on its connection or session. It can still remove state: a plain DROP
	// TABLE drops a temporary table too.
	KeepsState bool
	// Insert is set when Kind is Insert.
	Insert *InsertClause
}

// Scan reads one statement of under 2 GiB. It accepts any bytes.
func Scan(sql string) *Text {
	s := scanner{lexer: lexer{sql: sql}, Text: &Text{SQL: sql}}
	s.Tokens = make([]Token, 0, min(len(sql)/4+4, 1024))
	s.scan()
	s.classify()
	return s.Text
}

// At returns token i, whose Kind is End if there is none.
func (t *Text) At(i int) Token {
	if i < 0 || i >= len(t.Tokens) {
		return Token{Start: int32(len(t.SQL)), End: int32(len(t.SQL))}
	}
	return t.Tokens[i]
}

// Source returns a token or a comment as it was written.
func (t *Text) Source(token Token) string { return t.SQL[token.Start:token.End] }

// Raw returns token i as it was written.
func (t *Text) Raw(i int) string { return t.Source(t.At(i)) }

// Is reports whether token i is the given symbol, or the given keyword in any
// letter case. A quoted name is never a keyword.
func (t *Text) Is(i int, spelling string) bool {
	if i < 0 || i >= len(t.Tokens) {
		return false
	}
	token := t.Tokens[i]
	return int(token.End-token.Start) == len(spelling) && strings.EqualFold(t.Source(token), spelling)
}

// IsAny reports whether token i is one of the given symbols or keywords.
func (t *Text) IsAny(i int, spellings ...string) bool {
	for _, spelling := range spellings {
		if t.Is(i, spelling) {
			return true
		}
	}
	return false
}

// IsName reports whether token i is a word or a quoted name.
func (t *Text) IsName(i int) bool {
	kind := t.At(i).Kind
	return kind == Word || kind == QuotedName
}

// Value returns what token i means: a name or a string without its quotes and
// escapes, and any other token as written.
func (t *Text) Value(i int) string {
	if kind := t.At(i).Kind; kind == QuotedName || kind == String {
		return unquote(t.Raw(i))
	}
	return t.Raw(i)
}

// Closing returns the index of the bracket that closes the one at open, or
// len(Tokens) if none does.
func (t *Text) Closing(open int) int {
	depth := 0
	for i := open; i < len(t.Tokens); i++ {
		if depth += t.nesting(i); depth <= 0 {
			return i
		}
	}
	return len(t.Tokens)
}

// nesting is 1 for an opening bracket, -1 for a closing one and otherwise 0.
func (t *Text) nesting(i int) int {
	if token := t.At(i); token.Kind == Symbol {
		switch t.SQL[token.Start] {
		case '(', '[', '{':
			return 1
		case ')', ']', '}':
			return -1
		}
	}
	return 0
}

// scanner lexes on demand, because an INSERT's data is not SQL.
type scanner struct {
	*Text
	lexer lexer
	depth int // after the last token
}

func (s *scanner) scan() {
	for i := 0; s.load(i); i++ {
		if s.depth == 0 && s.Insert == nil && s.Is(i, "INTO") && s.Is(i-1, "INSERT") && s.scanInsert(i+1) {
			return
		}
	}
}

// load lexes up to token i, and reports whether the text has that many.
func (s *scanner) load(i int) bool {
	for i >= len(s.Tokens) {
		switch token := s.lexer.next(); token.Kind {
		case End:
			return false
		case space:
		case Comment:
			s.Comments = append(s.Comments, token)
		default:
			if len(s.Tokens) == cap(s.Tokens) {
				s.Tokens = slices.Grow(s.Tokens, min(s.moreTokens(), len(s.SQL)-int(token.Start)))
			}
			s.Tokens = append(s.Tokens, token)
			if token.Kind == Symbol {
				s.depth = max(0, s.depth+s.nesting(len(s.Tokens)-1))
				s.Depth = max(s.Depth, s.depth)
			}
		}
	}
	return true
}
