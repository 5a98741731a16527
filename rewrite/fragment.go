package rewrite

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

// piece is fixed text, or else a stretch of the caller's statement.
type piece struct {
	text     string
	from, to mark
}

// fragment is SQL in the making.
type fragment []piece

func raw(sql string) fragment { return fragment{{text: sql}} }

func quoted(name string) fragment { return raw(sqltext.QuoteName(name)) }

func (n Name) sql() string { return sqltext.QuoteName(n.Database) + "." + sqltext.QuoteName(n.Table) }

// compose puts parts in place of each %s of a constant template.
func compose(template string, parts ...fragment) fragment {
	var whole fragment
	for _, part := range parts {
		head, tail, _ := strings.Cut(template, "%s")
		whole, template = append(append(whole, piece{text: head}), part...), tail
	}
	return append(whole, piece{text: template})
}

func join(parts []fragment, separator string) fragment {
	var whole fragment
	for i, part := range parts {
		if i > 0 {
			whole = append(whole, piece{text: separator})
		}
		whole = append(whole, part...)
	}
	return whole
}

// clause is the keyword and the parts, or nothing if there are none.
func clause(keyword string, parts []fragment, separator string) fragment {
	if len(parts) == 0 {
		return nil
	}
	return slices.Concat(raw(" "+keyword+" "), join(parts, separator))
}

func (p piece) in(text *sqltext.Text) string {
	if p.from == p.to {
		return p.text
	}
	return text.SQL[p.from.offset(text):p.to.offset(text)]
}

// render returns the statement itself, not a copy, if nothing was changed.
func (f fragment) render(text *sqltext.Text) string {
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
func (f fragment) compact() fragment {
	var merged fragment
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
