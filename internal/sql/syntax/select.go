package syntax

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
)

// Query is one SELECT, or several that UNION, INTERSECT and EXCEPT combine.
type Query struct {
	// Span leaves out the brackets around a subquery.
	Span Span
	// Arms is empty for (EXPLAIN …).
	Arms []*Select
	// Distinct says that an operator may compare whole rows, which is every one but UNION ALL.
	Distinct bool
	// One of these says where a subquery stands. None is set for a statement's own query, or within an opaque node.
	Source *Source
	CTE    *CTE
	Expr   *Expr
}

// Single returns the SELECT of a query that has only one, and otherwise nil. The query may be nil.
func (q *Query) Single() *Select {
	if q == nil || len(q.Arms) != 1 {
		return nil
	}
	return q.Arms[0]
}

// Select is one SELECT, without the other arms of its set operation. A clause that is absent is nil.
type Select struct {
	Span Span
	// Query is the one that it is an arm of.
	Query    *Query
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

	CTEs []*CTE
	// With are the items of WITH that are expressions.
	With []*Expr
	// Items is empty where a missing list means *.
	Items                   []*Expr
	Sources                 []*Source
	ArrayJoins              []*Expr
	Prewhere, Where, Having *Expr
	GroupBy                 []*Expr
	OrderBy                 []Order
	GroupByAll, OrderByAll  bool
	LimitBy, Limit          *Limit
	Qualify                 *Expr
	// Rest are the expressions of DISTINCT ON, TOP, WINDOW, WITH FILL, INTERPOLATE, and OFFSET or FETCH without LIMIT.
	Rest     []*Expr
	Settings []sqltext.Setting

	// Aliased maps each alias to the expressions that may define it: those that have it, and opaque ones that spell it.
	Aliased map[string][]*Expr
	// ParamAlias says that a parameter gives one of the aliases.
	ParamAlias bool
	// Reshapes is set by DISTINCT, TOP, GROUP BY, HAVING, WINDOW, QUALIFY and a second LIMIT.
	Reshapes bool
	// Distinct is set by DISTINCT without ON.
	Distinct bool
	// Other is set by whatever else may choose, add or count rows: TOP, DISTINCT ON, WINDOW, QUALIFY,
	// a second LIMIT, OFFSET or FETCH outside LIMIT, TOTALS, ROLLUP, CUBE and GROUPING SETS.
	Other     bool
	ArrayJoin bool
	// Offset is set by OFFSET or FETCH outside LIMIT.
	Offset bool
	// Subtotals is set by ROLLUP, CUBE and GROUPING SETS, and Totals by WITH TOTALS.
	Subtotals, Totals bool

	// The clauses, without their keywords.
	WithSpan, ListSpan, FromSpan, PrewhereSpan, WhereSpan, GroupBySpan, HavingSpan, OrderBySpan, LimitSpan Span
	// These three are also found within opaque nodes. Stars are the asterisks that stand for columns.
	Stars []Star
	// Patterns are each COLUMNS('pattern') and * LIKE 'pattern'.
	Patterns   []Span
	Qualifiers []Qualifier

	// definitions are the items of WITH that are expressions, with their aliases.
	definitions []Span
	// aliasTokens may hold keywords too, where one stands in an alias's place.
	aliasTokens map[string]int
	// rareClauses are the remaining clauses, each with its keyword.
	rareClauses []Span
	ctes        map[string]*CTE
	circular    bool
	recursive   bool
	firstArm    *Select // whose WITH reaches this arm
}

// Order is an item of ORDER BY.
type Order struct {
	Value      *Expr
	Descending bool
	// Direction is what follows the value: ASC or DESC, NULLS, COLLATE and WITH FILL.
	Direction     Span
	Collate, Fill bool
}

// Limit is a LIMIT clause. Offset may be nil, and By is set for LIMIT BY.
type Limit struct {
	Count, Offset *Expr
	By            []*Expr
	WithTies      bool
}

// Roots returns the expressions of all of the SELECT's clauses, with its join conditions and table functions' arguments.
func (s *Select) Roots() []*Expr {
	roots := slices.Concat(s.With, s.Items, s.ArrayJoins, []*Expr{s.Prewhere, s.Where, s.Having, s.Qualify}, s.GroupBy, s.Rest)
	for _, source := range s.Sources {
		roots = append(append(append(roots, source.Args...), source.On), source.Using...)
	}
	for _, order := range s.OrderBy {
		roots = append(roots, order.Value)
	}
	for _, limit := range []*Limit{s.LimitBy, s.Limit} {
		if limit != nil {
			roots = append(append(roots, limit.Count, limit.Offset), limit.By...)
		}
	}
	return slices.DeleteFunc(roots, func(e *Expr) bool { return e == nil })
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
