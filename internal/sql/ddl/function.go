package ddl

import "chproxy-dedup/internal/sql/sqltext"

// Lambda returns what follows AS in CREATE FUNCTION, or the text as it is if it has no AS.
func Lambda(definition string) string {
	text := sqltext.Scan(definition)
	for i := range text.Tokens {
		if text.Is(i, "AS") {
			return definition[text.At(i+1).Start:]
		}
	}
	return definition
}
