package pipeline

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// headTokens say what a statement is about: INSERT INTO db.t, or DROP TABLE db.t.
const headTokens = 5

// mask returns the start of a statement without its comments, values and
// secrets. accepted tells that the server has parsed it. If not, a typing error
// can make rows or a password look like names, so a write shows only its head.
func mask(text *sqltext.Text, accepted bool) string {
	shown := len(text.Tokens)
	endsAtData := text.Insert != nil && !text.Reads
	if !accepted && !text.Kind.ReadOnly() && !endsAtData {
		shown = min(shown, headTokens)
	}
	var masked strings.Builder
	for i, token := range text.Tokens {
		if i == shown || masked.Len() > maxRecordText || text.Is(i-1, "IDENTIFIED") {
			masked.WriteString(" …")
			break
		}
		if i > 0 && token.Start > text.Tokens[i-1].End {
			masked.WriteByte(' ')
		}
		if isValue(text, i) {
			masked.WriteByte('?')
		} else {
			masked.WriteString(clip(text.Source(token)))
		}
	}
	return clip(masked.String())
}

// isValue also takes a quoted name for one where the server may: mysql("host", "db", "t", "user", "password").
func isValue(text *sqltext.Text, i int) bool {
	if kind := text.At(i).Kind; kind != sqltext.QuotedName {
		return kind == sqltext.String || kind == sqltext.Number || kind == sqltext.Invalid
	}
	return text.Raw(i)[0] != '`' && text.IsAny(i-1, ",", "=", "PASSWORD") && !text.Is(i+1, ".")
}
