package compare

import (
	"regexp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/volatile"
	"chproxy-dedup/internal/sql/sqltext"
)

// checkRunnable lets through one SELECT that stays on the server.
func checkRunnable(text *sqltext.Text, tableFunctions []string) error {
	if text.Kind != sqltext.Select {
		return skip("only a SELECT is compared")
	}
	names := slices.Clone(tableFunctions)
	depth := 0
	for i := range text.Tokens {
		depth += bracket(text, i)
		switch {
		case depth < 0, text.Is(i, ";") && i+1 < len(text.Tokens):
			return skip("it is not one whole statement")
		case text.Is(i, "INTO") && text.Is(i+1, "OUTFILE"):
			return skip("it writes a file")
		case text.IsName(i) && text.Is(i+1, "("):
			names = append(names, text.Value(i))
		}
	}
	for _, name := range names {
		if source, known := engine.Function(name); known && (leavesServer(source) || source == engine.Opaque) {
			return skip(name + "() may leave the server")
		}
	}
	return nil
}

func leavesServer(source engine.Source) bool {
	return source == engine.External || source == engine.OtherServer
}

// bracket is what token i adds to the depth.
func bracket(text *sqltext.Text, i int) int {
	switch {
	case text.IsAny(i, "(", "["):
		return 1
	case text.IsAny(i, ")", "]"):
		return -1
	}
	return 0
}

// outermost lists the tokens outside all brackets.
func outermost(text *sqltext.Text) (indexes []int) {
	for i := 0; i < len(text.Tokens); i++ {
		if bracket(text, i) > 0 {
			i = text.Closing(i)
		} else {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// endsQuery reports whether only SETTINGS and FORMAT can follow from token i on.
func endsQuery(text *sqltext.Text, i int) bool {
	return i >= len(text.Tokens) || text.Is(i, ";") || startsSettings(text, i) || isFormat(text, i)
}

func startsSettings(text *sqltext.Text, i int) bool {
	return text.Is(i, "SETTINGS") && text.Is(i+2, "=")
}

// isFormat tells the clause from a column, as in SELECT a, format x.
func isFormat(text *sqltext.Text, i int) bool {
	return text.Is(i, "FORMAT") && text.IsName(i+1) && !text.IsAny(i+1, "ASC", "DESC") && !text.IsAny(i-1, ",", "SELECT", "FROM") &&
		(i+2 >= len(text.Tokens) || text.Is(i+2, ";") || startsSettings(text, i+2))
}

// asSubquery puts a statement in brackets, less its FORMAT clause and semicolon.
func asSubquery(sql string) string {
	text := sqltext.Scan(sql)
	body := []byte(sql)
	blank := func(i int) {
		for at := text.At(i).Start; at < text.At(i).End; at++ {
			body[at] = ' '
		}
	}
	for _, i := range outermost(text) {
		if text.Is(i, ";") {
			blank(i)
		}
		if isFormat(text, i) {
			blank(i)
			blank(i + 1)
		}
	}
	return "(\n" + string(body) + "\n)"
}

// finalLimit finds the LIMIT n that ends a lone SELECT, or returns -1.
func finalLimit(text *sqltext.Text) int {
	for _, i := range outermost(text) {
		if text.IsAny(i, "UNION", "INTERSECT", "EXCEPT") && text.IsAny(i+1, "ALL", "DISTINCT", "SELECT") {
			return -1
		}
		if text.Is(i, "LIMIT") && text.At(i+1).Kind == sqltext.Number && endsQuery(text, i+2) {
			return i
		}
	}
	return -1
}

// withEveryAllowedRow widens a final LIMIT to the rows that it may pick from:
// all, or under ORDER BY those that tie with the last.
func withEveryAllowedRow(text *sqltext.Text) (sql string, limited bool) {
	limit := finalLimit(text)
	if limit < 0 {
		return "", false
	}
	start, end := text.At(limit).Start, text.At(limit+1).End
	if slices.ContainsFunc(outermost(text), func(i int) bool { return text.Is(i, "ORDER") && text.Is(i+1, "BY") }) {
		return text.SQL[:end] + " WITH TIES" + text.SQL[end:], true
	}
	return text.SQL[:start] + text.SQL[end:], true
}

// orderedFunctions pick or list values by the order in which rows arrive, estimate from a sample of them,
// or subtract sums of floats so close that the order shows in the leading digits.
var orderedFunctions = regexp.MustCompile(`(?i)^(any|first_value|last_value|nth_value|arg(and)?m(in|ax)|group(array|uniq|concat)|array_agg|` +
	`topk|approx_top|quantile|median|histogram|uniq$|uniqif$|uniqmerge|uniqcombined|row_number|lag|lead|ntile|neighbor|running|deltasum|rownumber|block|` +
	`var_?(pop|samp)|std|covar|corr|skew|kurt)`)

// dependsOnRowOrder reports that two right forms may answer differently, other than by a final LIMIT.
func dependsOnRowOrder(text *sqltext.Text, views []*sqltext.Text) bool {
	return goesByOrder(text, finalLimit(text)) || slices.ContainsFunc(views, func(view *sqltext.Text) bool { return goesByOrder(view, -1) })
}

// goesByOrder passes over the LIMIT at the given token.
func goesByOrder(text *sqltext.Text, limit int) bool {
	for i := range text.Tokens {
		picksRows := text.IsAny(i, "LIMIT", "OFFSET", "FETCH", "TOP", "SAMPLE", "ANY", "SEMI", "ASOF", "PASTE", "ROWS") && i != limit ||
			text.Is(i, "DISTINCT") && text.Is(i+1, "ON")
		if picksRows || text.IsName(i) && text.Is(i+1, "(") && orderedFunctions.MatchString(text.Value(i)) {
			return true
		}
	}
	return false
}

// callsRandom reports a call that may give another value each time.
func callsRandom(text *sqltext.Text) bool {
	for i := range text.Tokens {
		if volatile.At(text, i) == volatile.Random {
			return true
		}
	}
	return false
}
