package sqltext

import (
	"hash/maphash"
	"strings"
)

// headTokens say what a statement is about: INSERT INTO db.t, or DROP TABLE db.t.
const headTokens = 5

// MaskLiterals returns the statement on one line, with ? for every string and
// number, and without comments or an INSERT's data.
func (t *Text) MaskLiterals() string { return t.mask(len(t.Tokens), len(t.SQL), t.isLiteral) }

// Redacted is MaskLiterals for text that any client may have sent: it also hides secrets, and stops
// soon after maxBytes. accepted tells that the server has parsed the statement. If it has not, a
// typing error can make rows or a password look like names, so a write shows only its first words.
func (t *Text) Redacted(accepted bool, maxBytes int) string {
	shown := len(t.Tokens)
	endsAtData := t.Insert != nil && !t.Reads
	if !accepted && !t.Kind.ReadOnly() && !endsAtData {
		shown = min(shown, headTokens)
	}
	for i := range min(shown, maxBytes) {
		if t.Is(i, "IDENTIFIED") {
			shown = i + 1
			break
		}
	}
	return t.mask(shown, maxBytes, t.mayBeValue)
}

func (t *Text) mask(tokens, maxBytes int, hide func(int) bool) string {
	var masked strings.Builder
	for i, token := range t.Tokens {
		if i == tokens || masked.Len() > maxBytes {
			masked.WriteString(" …")
			break
		}
		if i > 0 && token.Start > t.Tokens[i-1].End {
			masked.WriteByte(' ')
		}
		if raw := t.Source(token); hide(i) {
			masked.WriteByte('?')
		} else {
			masked.WriteString(raw[:min(len(raw), maxBytes+1)])
		}
	}
	return masked.String()
}

func (t *Text) isLiteral(i int) bool {
	kind := t.At(i).Kind
	return kind == String || kind == Number || kind == Invalid
}

// mayBeValue also takes a quoted name for a value where the server may: mysql("host", "db", "t", "user", "password").
func (t *Text) mayBeValue(i int) bool {
	if t.At(i).Kind != QuotedName {
		return t.isLiteral(i)
	}
	return t.Raw(i)[0] != '`' && t.IsAny(i-1, ",", "=", "PASSWORD") && !t.Is(i+1, ".")
}

var shapeSeed = maphash.MakeSeed()

// ShapeHash is equal, within one process, for statements that differ only in
// their literals, the length of a list of literals, their spacing and their comments.
func (t *Text) ShapeHash() uint64 {
	var hash maphash.Hash
	hash.SetSeed(shapeSeed)
	inList := false // only literals and commas have come since the last ?
	for i, token := range t.Tokens {
		spelling := t.Source(token)
		switch {
		case t.isLiteral(i) && inList, spelling == "," && inList, spelling == "-" && t.isLiteral(i+1):
			continue
		case t.isLiteral(i):
			spelling = "?"
		}
		inList = t.isLiteral(i)
		_, _ = hash.WriteString(spelling) // a Hash never fails
		_ = hash.WriteByte(0)
	}
	return hash.Sum64()
}

// HideStrings returns a message about the statement with ? in place of each string literal that it quotes from there.
func (t *Text) HideStrings(message string) string {
	for _, token := range t.Tokens {
		if token.Kind == String {
			message = strings.ReplaceAll(message, t.Source(token), "?")
		}
	}
	return message
}
