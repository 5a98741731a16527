package sqltext

import (
	"slices"
	"strings"
)

// Values examines data in the Values format, which may hold any expression.
// Write the data to it in pieces of any size. The zero value is ready for use.
type Values struct {
	state    valuesState
	word     []byte // the word being read, cut at maxWordBytes
	inParam  bool
	previous byte // the last byte before word, blanks aside
	variable bool
	subquery bool
	params   []string
}

type valuesState uint8

const (
	betweenStrings valuesState = iota
	inString
	inEscape
	// lost follows a comment or an unusual quote. Strings can no longer be
	// told from code, so every word counts as code.
	lost
)

const (
	maxWordBytes = 256
	maxParams    = 1024
)

// constantWords are literals, and the functions that drivers write around them.
var constantWords = strings.Fields(`null true false inf infinity nan x b array tuple map unhex cast
	todate todate32 todatetime todatetime64 touuid toipv4 toipv6 tofixedstring tostring
	todecimal32 todecimal64 todecimal128 todecimal256 tofloat32 tofloat64
	toint8 toint16 toint32 toint64 toint128 toint256 touint8 touint16 touint32 touint64 touint128 touint256
	fromunixtimestamp64milli fromunixtimestamp64micro fromunixtimestamp64nano`)

// Constant reports that the same data and Params always give the same rows.
// It errs towards false, and is false for DEFAULT.
func (v *Values) Constant() bool { return !v.variable }

// HasSubquery reports that the data may hold a query.
func (v *Values) HasSubquery() bool { return v.subquery }

// Params returns the names of the query parameters that constant data uses.
func (v *Values) Params() []string { return v.params }

// Write never fails.
func (v *Values) Write(data []byte) (int, error) { return examine(v, data), nil }

// WriteString never fails.
func (v *Values) WriteString(data string) (int, error) { return examine(v, data), nil }

func examine[Data string | []byte](v *Values, data Data) int {
	for i := range len(data) {
		switch c := data[i]; {
		case v.state == inEscape:
			v.state = inString
		case v.state == inString && c == '\\':
			v.state = inEscape
		case v.state == inString && c == '\'':
			v.state = betweenStrings
		case v.state == inString:
		case !is(c, wordByte):
			v.separator(c)
		case len(v.word) < maxWordBytes:
			v.word = append(v.word, c)
		}
	}
	return len(data)
}

func (v *Values) separator(c byte) {
	if len(v.word) > 0 {
		v.endWord()
	}
	switch {
	case v.state == lost || is(c, blank):
		return
	case c == '\'':
		v.state = inString
	case c == '}':
		v.inParam = false
	case opensComment(v.previous, c), strings.IndexByte("(),[]{:.;+-*/%<>=!|?", c) < 0:
		v.state, v.variable = lost, true
	}
	v.previous = c
}

func opensComment(first, second byte) bool {
	return first == '-' && second == '-' || first == '/' && (second == '/' || second == '*')
}

func (v *Values) endWord() {
	word, afterBrace, afterColon := v.word, v.previous == '{', v.previous == ':'
	afterBracket := v.previous == '(' || v.state == lost
	v.word, v.previous = v.word[:0], word[0]
	switch {
	// Since 26.8 a query needs no SELECT: VALUES (EXISTS(FROM t))
	case isWord(word, "SELECT"), afterBracket && (isWord(word, "FROM") || isWord(word, "WITH")):
		v.subquery, v.variable = true, true
	case v.inParam && afterColon && string(word) == "Identifier": // which can name current_timestamp
		v.variable = true
	case v.variable || v.inParam || isNumeral(word):
	case afterBrace:
		v.addParam(string(word))
	default:
		v.variable = !slices.ContainsFunc(constantWords, func(known string) bool { return isWord(word, known) })
	}
}

func isWord(word []byte, known string) bool {
	return len(word) == len(known) && strings.EqualFold(string(word), known)
}

func (v *Values) addParam(name string) {
	v.inParam = true
	if !slices.Contains(v.params, name) {
		v.params = append(v.params, name)
	}
	v.variable = len(v.params) > maxParams || len(name) == maxWordBytes
}

// isNumeral tells 1e5 and 0xFF from a name that starts with a digit.
func isNumeral(word []byte) bool {
	return is(word[0], digit) && !slices.ContainsFunc(word, func(c byte) bool {
		return !is(c, hexDigit) && c != '_' && c|0x20 != 'x' && c|0x20 != 'p'
	})
}
