package splice

import "chproxy-dedup/internal/sql/sqltext"

// Template is an edited statement. It is safe for concurrent use.
type Template struct {
	original *sqltext.Text
	output   Fragment
	tied     map[int]bool
}

// Template ends the editing of a statement.
func (e *Editor) Template() *Template {
	return &Template{original: e.text, output: e.between(outset, before(len(e.text.Tokens))).compact(), tied: e.tied}
}

// SQL is the statement with its edits.
func (t *Template) SQL() string { return t.output.Render(t.original) }

// Apply makes the same edits to another statement. It reports false unless the two differ only in spacing,
// comments and literals that are not tied.
func (t *Template) Apply(sql string) (string, bool) {
	text := sqltext.Scan(sql)
	if len(text.Tokens) != len(t.original.Tokens) {
		return "", false
	}
	for i, token := range text.Tokens {
		was := t.original.Tokens[i]
		if text.Source(token) != t.original.Source(was) && (token.Kind != was.Kind || !isLiteral(token) || t.tied[i]) {
			return "", false
		}
	}
	return t.output.Render(text), true
}

func isLiteral(token sqltext.Token) bool {
	return token.Kind == sqltext.String || token.Kind == sqltext.Number
}
