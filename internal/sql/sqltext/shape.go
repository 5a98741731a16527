package sqltext

import (
	"hash/maphash"
	"iter"
	"strings"
)

// Shape is a hash that is equal for texts which differ only in literals, spacing and comments.
func (t *Text) Shape(seed maphash.Seed) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, token := range t.Tokens {
		_ = h.WriteByte(byte(token.Kind)) // a Hash never fails
		if token.Kind != String && token.Kind != Number {
			_, _ = h.WriteString(t.Source(token))
		}
	}
	return h.Sum64()
}

// Words yields every keyword and name, without quotes.
func (t *Text) Words() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range t.Tokens {
			if t.IsName(i) && !yield(t.Value(i)) {
				return
			}
		}
	}
}

// HasKeyword reports whether the text has a word, unquoted and in any case, whatever it means there.
func (t *Text) HasKeyword(word string) bool {
	for i := range t.Tokens {
		if t.Is(i, word) {
			return true
		}
	}
	return false
}

// Placeholder is one {name:Type} in a text.
type Placeholder struct {
	Name, Type string
	// First and Last index its braces.
	First, Last int
}

// Placeholders lists the query parameters in order, as often as each is written.
func (t *Text) Placeholders() (found []Placeholder) {
	for i := 0; i < len(t.Tokens); i++ {
		if !t.IsParam(i) {
			continue
		}
		if last := t.Closing(i); last < len(t.Tokens) {
			kind := strings.TrimSpace(t.SQL[t.At(i+2).End:t.At(last).Start])
			found, i = append(found, Placeholder{t.Value(i + 1), kind, i, last}), last
		}
	}
	return found
}

// FillPlaceholders returns the text with other SQL in the place of each query parameter.
func (t *Text) FillPlaceholders(with func(Placeholder) string) string {
	var filled strings.Builder
	var copied int32
	for _, p := range t.Placeholders() {
		filled.WriteString(t.SQL[copied:t.At(p.First).Start] + with(p))
		copied = t.At(p.Last).End
	}
	return filled.String() + t.SQL[copied:]
}
