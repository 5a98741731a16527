package syntax

// AsSubquery puts a query in brackets, without the FORMAT clause and the semicolon that it may not have there.
// It reports false if the text is more than one query, would close those brackets, or writes a file.
func (s *Statement) AsSubquery() (sql string, whole bool) {
	if len(s.Queries) != 1 {
		return "", false
	}
	body := []byte(s.SQL)
	blank := func(i int) {
		for at := s.At(i).Start; at < s.At(i).End; at++ {
			body[at] = ' '
		}
	}
	for i := 0; i < len(s.Tokens); i = s.After(i) {
		switch follows := i >= s.Queries[0].Span.End; {
		case s.IsAny(i, ")", "]", "}"), s.Is(i, ";") && i+1 < len(s.Tokens), follows && s.Is(i, "INTO"):
			return "", false
		case s.Is(i, ";"):
			blank(i)
		case follows && s.Is(i, "FORMAT"):
			blank(i)
			blank(i + 1)
		}
	}
	// On lines of their own, the brackets are not part of a line comment.
	return "(\n" + string(body) + "\n)", true
}
