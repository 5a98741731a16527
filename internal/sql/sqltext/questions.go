package sqltext

import (
	"iter"
	"slices"
	"strings"
)

// CommentTexts yields each comment as it was written.
func (t *Text) CommentTexts() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, comment := range t.Comments {
			if !yield(t.Source(comment)) {
				return
			}
		}
	}
}

// MayName reports whether the statement has this name anywhere, or a parameter that may stand for it.
func (t *Text) MayName(name string) bool {
	for i := range t.Tokens {
		if t.IsNameParam(i) || t.IsName(i) && t.Value(i) == name {
			return true
		}
	}
	return false
}

// Strings returns the value of each string literal.
func (t *Text) Strings() (values []string) {
	for i, token := range t.Tokens {
		if token.Kind == String {
			values = append(values, t.Value(i))
		}
	}
	return values
}

// ReplaceWord returns the text with other SQL wherever it has a word unquoted.
func (t *Text) ReplaceWord(word, with string) string {
	var replaced strings.Builder
	var copied int32
	for i, token := range t.Tokens {
		if t.Raw(i) == word {
			replaced.WriteString(t.SQL[copied:token.Start] + with)
			copied = token.End
		}
	}
	return replaced.String() + t.SQL[copied:]
}

// EndsInvalid reports that the last token is none that the server accepts, such as a quote that is not closed.
func (t *Text) EndsInvalid() bool { return t.At(len(t.Tokens)-1).Kind == Invalid }

// NeverInsert reports, of the start of a statement, that no further text can make it an INSERT.
func (t *Text) NeverInsert() bool {
	return len(t.Tokens) > 1 && t.Tokens[0].Kind == Word && !t.IsAny(0, "INSERT", "WITH")
}

// DataStartSettled reports, of the start of a statement, that it is an
// INSERT with data, and that no further text can move where the data begins.
func (t *Text) DataStartSettled() bool {
	if t.Insert == nil || t.Insert.DataStart < 0 {
		return false
	}
	start := t.Insert.DataStart
	if start == len(t.SQL) && t.SQL[start-1] != '\n' {
		return false // the last word, or the blanks after it, may go on
	}
	mayOpenHeredoc := func(token Token) bool {
		return int(token.Start) < start && token.Kind != String && t.SQL[token.Start] == '$'
	}
	return !slices.ContainsFunc(t.Tokens, mayOpenHeredoc)
}
