package syntax

import (
	"iter"
	"slices"
)

// ExprKind is what an expression is.
type ExprKind uint8

// The kinds of expression.
const (
	// Opaque is syntax that the parser does not know, or that is past its limits. It may use any column and call any function.
	Opaque ExprKind = iota
	// Number and String are literals, whose values only [Statement.Literal] gives.
	Number
	String
	// Constant is NULL, true, false, inf or nan. Name has it in lower case.
	Constant
	// LongList is a long tuple or array of literals, whose elements get no nodes.
	LongList
	// Bareword is a type, a unit or a tuple element's name, which the server takes as a string.
	Bareword
	// Parameter is {name:Type}, for any type but Identifier. Name is its name.
	Parameter
	// Identifier is a name, with Path.
	Identifier
	// Call is a function or an operator, with Name and Args.
	Call
	// Lambda has its parameters in Path, and its body in Args.
	Lambda
	// QueryExpr is a subquery, with Query.
	QueryExpr
	// Asterisk is * or COLUMNS(…), with Matcher. Path is its qualifier.
	Asterisk
)

// Expr is a node of an expression.
//
// An operator is a Call of the function that the server makes of it, such as equals, in, and, negate, if, multiIf,
// caseWithExpression, tuple, array, arrayElement, tupleElement, exists, toDate or toIntervalDay. x::T and CAST(x AS T) are CAST.
// Chains of AND, OR and || are one call each. So that no node is shared, BETWEEN is between or notBetween with three arguments.
type Expr struct {
	Kind ExprKind
	// Operator says that a Call is not written as its name and a list of arguments.
	Operator bool
	height   int16
	// Span is the expression itself. Outer adds the parentheses around it, and its alias.
	Span, Outer Span
	Name        string
	Args        []*Expr
	Path        []Ident
	// Alias is "" if it has none.
	Alias string
	// Modifiers is nil for a plain call.
	Modifiers *Modifiers
	Matcher   *Matcher
	Query     *Query
	// Source is set for an Identifier after IN, which may name a table.
	Source *Source
	// Parent is nil for the root of a clause's item, and Select outside any SELECT.
	Parent *Expr
	Select *Select
}

// Ident is one name.
type Ident struct {
	// Text is the name, or the name of the parameter that holds it.
	Text  string
	Param bool
	Span  Span
}

// Absent reports whether the statement has no such name.
func (i Ident) Absent() bool { return i.Span.Empty() }

// Modifiers are what only an aggregate or a window function can have.
type Modifiers struct {
	// Params are those in the first brackets of quantile(0.5)(x).
	Params   []*Expr
	Distinct bool
	Filter   *Expr
	// RespectNulls is set by RESPECT NULLS.
	RespectNulls bool
	// Over makes it a window function, and Window has the expressions in the brackets after OVER.
	Over   bool
	Window []*Expr
	// Partition are those of Window that follow PARTITION BY.
	Partition []*Expr
}

// Matcher chooses columns.
type Matcher struct {
	// Pattern is nil, or the String of COLUMNS('pattern') or, with Like, of * LIKE 'pattern'.
	Pattern *Expr
	Like    bool
	// Columns are those of COLUMNS(a, b).
	Columns      []*Expr
	Transformers []Transformer
}

// Transformer is an EXCEPT, a REPLACE or an APPLY after a matcher. One field is set.
type Transformer struct {
	Except        []string
	ExceptPattern *Expr
	// Replace are expressions whose aliases name the columns.
	Replace []*Expr
	// Apply is a Lambda, or a Call without its last argument.
	Apply *Expr
}

// IsCall reports whether the expression, which may be nil, calls a function that is spelt as one of the names.
func (e *Expr) IsCall(names ...string) bool {
	return e != nil && e.Kind == Call && slices.Contains(names, e.Name)
}

// IsLiteral reports whether the text alone gives the expression's value.
func (e *Expr) IsLiteral() bool { return e.Kind >= Number && e.Kind <= Bareword }

// Children returns the expressions directly within this one. Those of a subquery are not among them.
func (e *Expr) Children() []*Expr {
	children := slices.Clip(e.Args)
	if m := e.Modifiers; m != nil {
		children = slices.Concat(m.Params, children, present(m.Filter), m.Window)
	}
	if m := e.Matcher; m != nil {
		children = append(present(m.Pattern), m.Columns...)
		for _, t := range m.Transformers {
			children = slices.Concat(children, present(t.ExceptPattern), t.Replace, present(t.Apply))
		}
	}
	return children
}

func present(e *Expr) []*Expr {
	if e == nil {
		return nil
	}
	return []*Expr{e}
}

// Walk yields each expression, which may be nil, and then all within it. It enters no subquery, and follows no alias.
func Walk(roots ...*Expr) iter.Seq[*Expr] {
	return func(yield func(*Expr) bool) { walk(roots, yield) }
}

func walk(nodes []*Expr, yield func(*Expr) bool) bool {
	for _, e := range nodes {
		if e != nil && (!yield(e) || !walk(e.Children(), yield)) {
			return false
		}
	}
	return true
}

// Conjuncts splits a condition, which may be nil, at its ANDs. A part with an alias stays whole.
func (e *Expr) Conjuncts() []*Expr { return e.operands("and", nil) }

// Disjuncts is Conjuncts for OR.
func (e *Expr) Disjuncts() []*Expr { return e.operands("or", nil) }

func (e *Expr) operands(function string, found []*Expr) []*Expr {
	if !e.IsCall(function) || e.Alias != "" {
		return append(found, present(e)...)
	}
	for _, arg := range e.Args {
		found = arg.operands(function, found)
	}
	return found
}
