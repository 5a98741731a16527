package syntax

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// Outline returns the statement for a parser: without its data and FORMAT, without parameters, which
// would need values, and without the long lists and strings that make most large statements large.
func (s *Statement) Outline() string {
	const longString = 1024
	var sql strings.Builder
	if n := len(s.Selects); n > 0 && s.Selects[n-1].Implicit {
		sql.WriteString("SELECT ")
	}
	end := len(s.Tokens)
	if s.Is(end-1, ";") {
		end--
	}
	if s.Kind == sqltext.Select && len(s.Queries) == 1 && s.Is(end-2, "FORMAT") && !s.Doubtful && !s.IsAny(end-3, "FROM", "JOIN", ",", ".") {
		end -= 2
	}
	copied := s.At(0).Start
	for i := 0; i < end; i++ {
		last := i
		var with string
		switch {
		case s.IsNameParam(i):
			last, with = s.After(i)-1, sqltext.QuoteName(s.Value(i+1))
		case s.IsParam(i):
			last, with = s.After(i)-1, " 1 "
		case s.Is(i, "[") || s.Is(i, "(") && s.Is(i-1, "IN"):
			if last = lastOfLiterals(s.Text, i); last == i {
				continue
			}
			with = s.Raw(i) + "1" + s.Raw(last)
		case s.At(i).Kind == sqltext.String && len(s.Raw(i)) > longString:
			with = "''"
		default:
			continue
		}
		sql.WriteString(s.SQL[copied:s.At(i).Start])
		sql.WriteString(with)
		i, copied = last, s.At(last).End
	}
	sql.WriteString(s.SQL[copied:max(copied, s.At(end-1).End)])
	return sql.String()
}

// lastOfLiterals returns the closing bracket of a list that holds no word, or else the opening one.
func lastOfLiterals(text *sqltext.Text, open int) int {
	depth := 0
	for i := open; ; i++ {
		switch kind := text.At(i).Kind; {
		case text.IsAny(i, "(", "["):
			depth++
		case text.IsAny(i, ")", "]"):
			if depth--; depth == 0 {
				return i
			}
		case kind != sqltext.String && kind != sqltext.Number && !text.IsAny(i, ",", "-"):
			return open
		}
	}
}
