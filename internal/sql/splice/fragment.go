// Package splice writes SQL by editing the text of a statement, which is never printed anew.
//
// An [Editor] collects the edits to one text. What it writes refers to the caller's statement by token, so
// that a [Template] can make the same edits to another statement that differs only in its literals.
package splice

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// mark is a place between tokens. Unlike a byte offset, it holds for every
// statement with the same tokens.
type mark int

// outset is the place before any comment that leads the text.
const outset mark = -1

func before(token int) mark { return mark(2 * token) }
func after(token int) mark  { return mark(2*token + 1) }

func (m mark) offset(text *sqltext.Text) int32 {
	switch {
	case m == outset:
		return 0
	case m%2 == 0:
		return text.At(int(m / 2)).Start
	}
	return text.At(int(m / 2)).End
}

// piece is fixed text, or else a part of the caller's statement.
type piece struct {
	text     string
	from, to mark
}

// Fragment is a part of the SQL that is being written.
type Fragment []piece

// Raw is SQL that is written as it is.
func Raw(sql string) Fragment { return Fragment{{text: sql}} }

// Quoted is an identifier.
func Quoted(name string) Fragment { return Raw(sqltext.QuoteName(name)) }

// Compose puts parts in place of each %s of a constant template.
func Compose(template string, parts ...Fragment) Fragment {
	var whole Fragment
	for _, part := range parts {
		head, tail, _ := strings.Cut(template, "%s")
		whole, template = append(append(whole, piece{text: head}), part...), tail
	}
	return append(whole, piece{text: template})
}

// Join puts a separator between the parts.
func Join(parts []Fragment, separator string) Fragment {
	var whole Fragment
	for i, part := range parts {
		if i > 0 {
			whole = append(whole, piece{text: separator})
		}
		whole = append(whole, part...)
	}
	return whole
}

// Clause is the keyword and the parts, or nothing if there are none.
func Clause(keyword string, parts []Fragment, separator string) Fragment {
	if len(parts) == 0 {
		return nil
	}
	return slices.Concat(Raw(" "+keyword+" "), Join(parts, separator))
}

func (p piece) in(text *sqltext.Text) string {
	if p.from == p.to {
		return p.text
	}
	return text.SQL[p.from.offset(text):p.to.offset(text)]
}

// String writes a fragment that holds no text of the caller's statement.
func (f Fragment) String() string { return f.Render(nil) }

// Render writes a fragment with the literals of the given statement. It does not copy one that is unchanged.
func (f Fragment) Render(text *sqltext.Text) string {
	if len(f) == 1 {
		return f[0].in(text)
	}
	size := 0
	for _, p := range f {
		size += len(p.in(text)) + 1
	}
	var sql strings.Builder
	sql.Grow(size)
	for _, p := range f {
		writeApart(&sql, p.in(text))
	}
	return sql.String()
}

// writeApart keeps two words from running together where the original had no space.
func writeApart(sql *strings.Builder, text string) {
	if n := sql.Len(); n > 0 && text != "" && isWordByte(sql.String()[n-1]) && isWordByte(text[0]) {
		sql.WriteByte(' ')
	}
	sql.WriteString(text)
}

func isWordByte(b byte) bool {
	return b == '_' || b == '$' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

// compact merges the runs of fixed text.
func (f Fragment) compact() Fragment {
	var merged Fragment
	var run strings.Builder
	for i, p := range f {
		if p.from != p.to {
			merged = append(merged, p)
			continue
		}
		if writeApart(&run, p.text); i == len(f)-1 || f[i+1].from != f[i+1].to {
			merged = append(merged, piece{text: run.String()})
			run.Reset()
		}
	}
	return merged
}
