package tombstone

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// ImpliedBy reports whether every row that passes a condition is alive. The
// condition has no qualifiers, and no AND or OR outside brackets. It knows the
// usual ways to write one, and says false for the rest.
func (t *Test) ImpliedBy(condition string) bool {
	given := nullTest.ReplaceAllString(canonical(condition), "$1 IS NULL")
	same := func(sql string) bool { return canonical(sql) == given }
	possible := func(deleted string) bool { return !contradicts(given, deleted) }
	return same(t.Alive(sqltext.QuoteName)) || slices.ContainsFunc(t.rejections, same) ||
		len(t.deleted) > 0 && !slices.ContainsFunc(t.deleted, possible)
}

var (
	nullTest = regexp.MustCompile("^isnull (`[^`]*`)$")
	asText   = regexp.MustCompile("^tostring (`[^`]*`) (=|IN) ")
	oneOf    = regexp.MustCompile("^(`[^`]*`) IN ('[^']*'(?: , '[^']*')*)$")
	isString = regexp.MustCompile(`^(LowCardinality\(|Nullable\()*String\)*$`)
)

// alternatives returns a canonical condition as the comparisons of which one must hold, or else as it is.
func alternatives(condition string, overStrings bool) []string {
	if overStrings {
		condition = asText.ReplaceAllString(condition, "$1 $2 ")
	}
	list := oneOf.FindStringSubmatch(condition)
	if list == nil {
		return []string{condition}
	}
	var comparisons []string
	for value := range strings.SplitSeq(list[2], " , ") {
		comparisons = append(comparisons, list[1]+" = "+value)
	}
	return comparisons
}

// comparison matches a canonical condition that compares one column with a constant.
var comparison = regexp.MustCompile("^(`[^`]*`) (=|!=|IS|IS NOT) (NULL|'[^']*'|(?:- )?[1-9][0-9]*|0)$")

var opposite = map[string]string{"=": "!=", "!=": "=", "IS": "IS NOT", "IS NOT": "IS"}

// contradicts is true of `_sign = 1` or `_sign != -1`, beside `_sign = -1`.
func contradicts(a, b string) bool {
	x, y := comparison.FindStringSubmatch(a), comparison.FindStringSubmatch(b)
	switch {
	case x == nil || y == nil || x[1] != y[1]:
		return false
	case x[3] == y[3]:
		return x[2] == opposite[y[2]]
	}
	return x[2] == "=" && y[2] == "=" && (x[3][0] == '\'') == (y[3][0] == '\'')
}

var synonyms = map[string]string{
	"<>": "!=", "==": "=", "TRUE": "1", "FALSE": "0", "COALESCE": "IFNULL", "IFNULL": "IFNULL",
	"NOT": "NOT", "AND": "AND", "OR": "OR", "IS": "IS", "NULL": "NULL", "IN": "IN", "LIKE": "LIKE", "ILIKE": "ILIKE",
}

// canonical takes away what the server changes when it stores a view: quotes, letter case and brackets.
func canonical(sql string) string {
	text := sqltext.Scan(sql)
	var words []string
	for i, token := range text.Tokens {
		switch synonym := synonyms[strings.ToUpper(text.Raw(i))]; {
		case text.IsAny(i, "(", ")"):
		case synonym != "":
			words = append(words, synonym)
		case text.IsName(i) && !text.Is(i+1, "("):
			words = append(words, sqltext.QuoteName(text.Value(i)))
		case token.Kind == sqltext.String:
			words = append(words, sqltext.QuoteString(text.Value(i)))
		default:
			words = append(words, strings.ToLower(text.Raw(i)))
		}
	}
	return strings.Join(words, " ")
}
