// Package syntax locates what a statement reads: its SELECTs, their clauses
// and every table reference, as positions in the tokens.
//
// It knows only as much grammar as that takes, so it accepts any syntax
// between the keywords that matter. It never fails. Where it meets a keyword
// that it cannot account for, it says so, and the server can be asked.
package syntax

import "chproxy-dedup/internal/sql/sqltext"

// MaxDepth is the deepest nesting of brackets that Parse may be given. The
// server's own parser stops far earlier.
const MaxDepth = 10000

// Span is the tokens from First up to, but without, End.
type Span struct{ First, End int }

// Empty is true of a clause that is absent.
func (s Span) Empty() bool { return s.End <= s.First }

// Has reports whether token i lies in the span.
func (s Span) Has(i int) bool { return s.First <= i && i < s.End }

// Statement is the structure of a statement or of an expression.
type Statement struct {
	*sqltext.Text
	// Selects come in the order in which they end, so inner ones first.
	Selects []*Select
	// Sources are the items of every FROM, and the names that follow IN.
	Sources []*Source
	// Calls are the names of the functions called in expressions, and the names
	// that may pass a function to APPLY or to a higher-order one.
	Calls []Use
	// Shared are the settings that apply to the whole statement.
	Shared []sqltext.Setting
	// Unnamed says that the server makes up a column's name from a subquery's
	// number, or from a name after IN.
	Unnamed bool
	// Doubtful says that a FROM, JOIN or SELECT was taken for a name.
	Doubtful bool

	closing []int32
	// declared are the names of all named subqueries.
	declared map[string]bool
}

// Use is a token, and the SELECT that it belongs to, if any.
type Use struct {
	Token  int
	Select *Select
}

// Select is one SELECT, without the other arms of its set operation.
type Select struct {
	Span     Span
	Parent   *Select
	Children []*Select
	// Implicit is set if the keyword is missing, as in a join in parentheses.
	Implicit bool
	// Sealed is set within view() and EXPLAIN, which are analysed on their own.
	Sealed bool
	// Remote is set within the arguments of remote() and cluster().
	Remote bool
	// Global is set beneath GLOBAL IN and GLOBAL JOIN.
	Global bool

	// Aliases maps the alias of each expression to its token. It may hold
	// keywords too, where one stands in an alias's place.
	Aliases map[string]int
	// ParamAlias says that a parameter gives one of the aliases.
	ParamAlias bool
	// Definitions are the items of WITH that are expressions, with their aliases.
	DefinitionSpans []Span
	Sources         []*Source
	// The clauses, without their keywords.
	WithSpan, ListSpan, FromSpan, PrewhereSpan, WhereSpan, GroupBySpan, HavingSpan, OrderBySpan, LimitSpan Span
	Settings                                                                                               []sqltext.Setting
	// Reshapes is set by DISTINCT, TOP, GROUP BY, HAVING, WINDOW, QUALIFY and a second LIMIT.
	Reshapes bool
	// Distinct is set by DISTINCT without ON.
	Distinct bool
	// Other is set by whatever else may choose, add or count rows: TOP, DISTINCT ON, WINDOW, QUALIFY,
	// a second LIMIT, OFFSET or FETCH outside LIMIT, TOTALS, ROLLUP, CUBE and GROUPING SETS.
	Other     bool
	ArrayJoin bool
	// Stars are the asterisks that stand for columns.
	StarTokens []int
	// Matchers are the last tokens of COLUMNS('pattern') and * LIKE 'pattern'.
	MatcherTokens []int
	// Paths are the first tokens of the dotted names.
	PathTokens []int

	ctes      map[string]cte
	circular  bool
	recursive bool
	firstArm  *Select // whose WITH reaches this arm
}

// Scopes yields the SELECT and all whose aliases can reach into it: those
// around it, and the first arm of each one's set operation. A nil SELECT has none.
func (s *Select) Scopes(yield func(*Select) bool) {
	for ; s != nil; s = s.Parent {
		for arm := s; arm != nil; arm = arm.firstArm {
			if !yield(arm) {
				return
			}
		}
	}
}

// Kind is what a source is.
type Kind uint8

// The kinds of source.
const (
	Table Kind = iota
	Function
	Subquery
)

// None stands for a token that is absent.
const None = -1

// Source is something that rows are read from.
type Source struct {
	Kind   Kind
	Select *Select
	// In marks the right side of IN, which may also be a column or an alias.
	In bool
	// Span is all of it, and Primary what comes before the alias.
	Span, Primary Span
	// Database, Name and Alias are a name, a string or the start of a parameter.
	DatabaseToken, NameToken, AliasToken int
	ArgSpans                             []Span
	// FinalAfter is the token that FINAL follows, or would.
	FinalAfter int
	Final      bool
	Sample     Span // with its keyword
	// Join is the keywords or the comma before the source.
	JoinSpan Span
	// On and Using are the join's condition, without the keyword.
	OnSpan, UsingSpan Span
}

// Parse finds the structure of a statement.
func Parse(text *sqltext.Text) *Statement {
	p := newParser(text)
	p.statement(Span{0, len(text.Tokens)})
	return p.Statement
}

// ParseExpression finds the structure of an expression, such as a filter.
func ParseExpression(text *sqltext.Text) *Statement {
	p := newParser(text)
	p.expression(0, len(text.Tokens), inBrackets)
	return p.Statement
}

// After returns the token that follows token i, or the brackets that i opens.
func (s *Statement) After(i int) int {
	if i >= len(s.closing) {
		return i + 1
	}
	return min(int(s.closing[i])+1, len(s.closing))
}

// Split divides a span at a keyword or symbol, outside brackets.
func (s *Statement) Split(span Span, separator string) []Span {
	if span.Empty() {
		return nil
	}
	var parts []Span
	first := span.First
	for i := first; i < span.End; i = s.After(i) {
		if s.Is(i, separator) && !s.Is(i-1, ".") {
			parts, first = append(parts, Span{first, i}), i+1
		}
	}
	return append(parts, Span{first, span.End})
}

// Inside returns what the brackets that open at token i hold.
func (s *Statement) Inside(i int) Span { return Span{i + 1, int(s.closing[i])} }

// Spelling returns a span as it was written.
func (s *Statement) Spelling(span Span) string {
	if span.Empty() {
		return ""
	}
	return s.SQL[s.At(span.First).Start:s.At(span.End-1).End]
}

// IsMatcher reports whether token i selects columns by a pattern, as COLUMNS(…) and * LIKE do.
func (s *Statement) IsMatcher(i int) bool {
	return s.Is(i, "COLUMNS") && s.Is(i+1, "(") || s.Is(i, "*") && s.IsAny(i+1, "LIKE", "ILIKE")
}

// IsSubquery reports whether the bracket at token i holds a query.
func (s *Statement) IsSubquery(i int) bool {
	return s.Is(i, "(") && s.IsAny(i+1, "SELECT", "WITH", "FROM")
}

// matchBrackets gives each opening bracket the index of its partner, or the
// number of tokens if it has none, and every other token its own.
func matchBrackets(text *sqltext.Text) []int32 {
	closing := make([]int32, len(text.Tokens))
	var open []int
	for i, token := range text.Tokens {
		closing[i] = int32(i)
		if token.Kind != sqltext.Symbol {
			continue
		}
		switch text.SQL[token.Start] {
		case '(', '[', '{':
			closing[i], open = int32(len(closing)), append(open, i)
		case ')', ']', '}':
			if last := len(open) - 1; last >= 0 {
				closing[open[last]], open = int32(i), open[:last]
			}
		}
	}
	return closing
}
