//go:build public

package syntax_test

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/testkit/chtest"
)

// serverNode is a line of EXPLAIN AST, with those beneath it.
type serverNode struct {
	kind, name, alias string
	children          []*serverNode
}

var astLine = regexp.MustCompile(`^( *)(\w+)(?: (.*?))??(?: \(alias (.*?)\))?(?: \(children \d+\))?$`)

func parseAST(text string) *serverNode {
	stack := []*serverNode{{}}
	for line := range strings.SplitSeq(text, "\n") {
		if m := astLine.FindStringSubmatch(line); m != nil && len(m[1]) < len(stack) {
			node, parent := &serverNode{kind: m[2], name: m[3], alias: m[4]}, stack[len(m[1])]
			parent.children, stack = append(parent.children, node), append(stack[:len(m[1])+1], node)
		}
	}
	return stack[0]
}

// shape is an expression without its literals' values and its subqueries, as both trees can give it.
type shape struct {
	name, alias string
	args        []shape
}

var literal, opaque = shape{name: "literal"}, shape{name: "?"}

func call(name string, args ...shape) shape {
	isLiteral := func(s shape) bool { return s.name == literal.name && s.alias == "" }
	if (name == "tuple" || name == "array") && !slices.ContainsFunc(args, func(s shape) bool { return !isLiteral(s) }) {
		return literal
	}
	if strings.EqualFold(name, "countIf") { // of count(*) FILTER (…), the server keeps the * in some spellings
		args = slices.DeleteFunc(args, func(s shape) bool { return s.name == "matcher" })
	}
	return shape{name: strings.ToLower(name) + "()", args: args}
}

func (s shape) matches(server shape) bool {
	return s.name == opaque.name || s.name == server.name && s.alias == server.alias && slices.EqualFunc(s.args, server.args, shape.matches)
}

func (n *serverNode) shape() (s shape) {
	switch n.kind {
	case "Literal", "QueryParameter":
		s = literal
	case "Identifier":
		s.name = n.name
	case "Subquery", "SelectWithUnionQuery":
		s.name = "query"
	case "ExpressionList": // which is how the server holds one of the GROUPING SETS
		var items []shape
		for _, item := range n.children {
			items = append(items, item.shape())
		}
		s = call("tuple", items...)
	case "Function":
		var args []shape
		for _, list := range n.children {
			for _, arg := range list.children {
				if list.kind == "ExpressionList" {
					args = append(args, arg.shape())
				}
			}
		}
		s = call(n.name, args...)
	default:
		s.name = "matcher"
	}
	s.alias = n.alias
	return s
}

// shapes returns every node that can be the root of a clause's item.
func (n *serverNode) shapes() []shape {
	var all []shape
	for _, child := range n.children {
		all = append(append(all, child.shape()), child.shapes()...)
	}
	return all
}

// respelt are the calls that the server's parser turns into others. Their arguments are compared on their own.
var respelt = regexp.MustCompile(`(?i)^(date_?(add|sub)|timestamp_?(add|sub|diff)|date_?diff|[lr]?trim(Both|Left|Right)?|toInterval|exists)$`)

func shapeOf(e *syntax.Expr) (s shape) {
	args := shapesOf(e.Args)
	switch {
	case e.Kind == syntax.Opaque, e.Kind == syntax.Call && respelt.MatchString(e.Name):
		return opaque
	case e.IsLiteral(), e.Kind == syntax.Parameter:
		s = literal
	case e.Kind == syntax.Identifier:
		var parts []string
		for _, part := range e.Path {
			parts = append(parts, part.Text)
		}
		if s.name = strings.Join(parts, "."); strings.ContainsAny(s.name, ":^@\n") { // printed in a way of its own
			return opaque
		}
	case e.Kind == syntax.QueryExpr:
		s.name = "query"
	case e.Kind == syntax.Asterisk:
		s.name = "matcher"
	case e.Kind == syntax.Lambda:
		var parameters []shape
		for _, parameter := range e.Path {
			parameters = append(parameters, shape{name: parameter.Text})
		}
		s = call("lambda", call("tuple", parameters...), args[0])
	default:
		s = callShape(e, args)
	}
	s.alias = e.Alias
	return s
}

func shapesOf(exprs []*syntax.Expr) (all []shape) {
	for _, e := range exprs {
		all = append(all, shapeOf(e))
	}
	return all
}

func callShape(e *syntax.Expr, args []shape) shape {
	name := e.Name
	switch {
	case e.Operator && name == "between":
		return call("and", call("greaterOrEquals", args[0], args[1]), call("lessOrEquals", args[0], args[2]))
	case e.Operator && name == "notBetween":
		return call("or", call("less", args[0], args[1]), call("greater", args[0], args[2]))
	case e.Operator && (name == "multiIf" && len(args)%2 == 0 || name == "caseWithExpression" && len(args)%2 == 1):
		args = append(args, literal)
	case e.Operator && name == "CAST" && (args[0].name == "array()" || args[0].name == "tuple()"):
		args[0] = opaque // [a, b]::T can become a string
	}
	if m := e.Modifiers; m != nil {
		if m.Distinct {
			name += "Distinct"
		}
		if m.Filter != nil {
			name, args = name+"If", append(slices.DeleteFunc(args, func(s shape) bool { return s.name == "matcher" }), shapeOf(m.Filter))
		}
		args = append(args, shapesOf(m.Params)...)
	}
	return call(name, args...)
}

func TestTheTreeOfEachPublicStatementIsTheServers(t *testing.T) {
	server := chtest.New(t, chtest.Options{})
	var compared, withOpaque, nodes, opaqueNodes int
	for _, known := range publicStatements(t) {
		parsed := syntax.Parse(sqltext.Scan(known.SQL))
		var roots []*syntax.Expr
		for _, s := range parsed.Selects {
			roots = append(roots, s.Roots()...)
		}
		before := opaqueNodes
		for e := range syntax.Walk(roots...) {
			if nodes++; e.Kind == syntax.Opaque {
				opaqueNodes++
				t.Logf("opaque: %.200s", parsed.Spelling(e.Span))
			}
		}
		withOpaque += min(1, opaqueNodes-before)
		// A statement with parameters is rejected, and one with a FORMAT of its own prints no plain tree.
		ast, err := server.Post(t.Context(), "default", url.Values{"default_format": {"TSVRaw"}}, "EXPLAIN AST "+known.SQL)
		if err != nil || !strings.HasPrefix(ast, "SelectWithUnionQuery") || strings.Contains(ast, "\n Identifier") {
			continue
		}
		compared++
		candidates := parseAST(ast).shapes()
		for _, root := range roots {
			if ours := shapeOf(root); !slices.ContainsFunc(candidates, ours.matches) {
				t.Errorf("the server has no tree like %.300v for: %.300s", ours, parsed.Spelling(root.Outer))
			}
		}
	}
	if total := len(publicStatements(t)); compared < total*3/4 {
		t.Errorf("the server explained only %d of %d statements", compared, total)
	}
	t.Logf("%d statements compared. %d of %d expressions are opaque, in %d statements", compared, opaqueNodes, nodes, withOpaque)
}
