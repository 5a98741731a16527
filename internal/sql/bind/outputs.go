package bind

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/syntax"
)

// Output is one column of a SELECT's result. At most one of Expr and Column is set.
type Output struct {
	Binder *Binder
	Select *syntax.Select
	// Name is "" where the server makes one up, as it does for sum(x).
	Name string
	// Expr is an item of the list, or of a REPLACE.
	Expr *syntax.Expr
	// Column is one that * or COLUMNS gives. Altered says that APPLY, ARRAY JOIN or USING may change its value.
	Column  Column
	Altered bool
}

// Outputs is the result of a SELECT.
type Outputs struct {
	List []Output
	// Open says that there may be more columns, of any name, anywhere among these.
	Open bool
	// reordered says that USING has moved some.
	reordered bool
	positions map[string]int
	// doubtful are the names that occur twice, or that the server may qualify.
	doubtful map[string]bool
	madeUp   bool
}

// maxListed bounds the columns that * gives in a statement, which can double with each subquery.
const maxListed = 1 << 16

// Positional reports whether List is the whole result, in order.
func (o *Outputs) Positional() bool { return !o.Open && !o.reordered }

// Lookup finds the column of a name. If that is not certain, the result may have it in another way, or twice.
func (o *Outputs) Lookup(name string) (output Output, found, certain bool) {
	position, found := o.positions[name]
	if found {
		output = o.List[position]
	}
	return output, found, !o.Open && !o.doubtful[name] && (found || !o.madeUp || !strings.ContainsAny(name, "(.'"))
}

func (o *Outputs) add(output Output) {
	if _, twice := o.positions[output.Name]; output.Name == "" {
		o.madeUp = true
	} else if twice {
		o.doubtful[output.Name] = true
	} else {
		o.positions[output.Name] = len(o.List)
	}
	o.List = append(o.List, output)
}

// Outputs lists a SELECT's result, with * and COLUMNS spelt out.
func (b *Binder) Outputs(s *syntax.Select) *Outputs {
	if known := b.outputs[s]; known != nil {
		return known
	}
	b.outputs[s] = &Outputs{Open: true} // which ends a circle
	o := &Outputs{Open: s.ParamAlias, positions: map[string]int{}, doubtful: map[string]bool{}}
	if len(s.Items) == 0 {
		b.addMatched(o, &syntax.Expr{Kind: syntax.Asterisk, Select: s, Matcher: &syntax.Matcher{}})
	}
	for _, item := range s.Items {
		switch {
		case item.Kind == syntax.Asterisk:
			b.addMatched(o, item)
		case item.Kind == syntax.Opaque && item.Alias == "", item.Kind == syntax.Call && strings.EqualFold(item.Name, "untuple"):
			o.Open = true
		default:
			o.add(Output{Binder: b, Select: s, Name: b.outputName(o, item), Expr: item})
		}
	}
	b.outputs[s] = o
	return o
}

func (b *Binder) outputName(o *Outputs, item *syntax.Expr) string {
	if item.Alias != "" || item.Kind != syntax.Identifier {
		return item.Alias
	}
	path, binding := b.PathOf(item), b.Resolve(item)
	if o.Open = o.Open || slices.Contains(path, ""); len(path) == 1 {
		return path[0]
	}
	// The server keeps the qualifier of a name that is also an alias, or a column of another source.
	name := strings.Join(path[binding.Qualifier:], ".")
	if unqualified, _ := b.findUnqualified(item.Select, path[binding.Qualifier:]); binding.Kind == SourceColumn &&
		item.Select.Aliased[path[binding.Qualifier]] == nil &&
		(len(item.Select.Sources) == 1 || unqualified.Column == binding.Column && !unqualified.Shared) {
		return name
	}
	o.doubtful[path[len(path)-1]] = true
	return ""
}

// Unchanged returns the source's column that an output is, through any aliases.
func (o Output) Unchanged() (Column, bool) {
	if o.Expr != nil && !o.Altered {
		return o.Binder.Unchanged(o.Expr)
	}
	return o.Column, !o.Altered && o.Column.Name != ""
}

// Unchanged returns the source's column that an expression is, through any aliases.
func (b *Binder) Unchanged(e *syntax.Expr) (Column, bool) {
	binding := b.Resolve(b.Unalias(e))
	return binding.Column, binding.Kind == SourceColumn && binding.Subcolumn == ""
}

// maxAliases ends a circle of aliases.
const maxAliases = 100

// Unalias returns what an alias stands for, and any other expression as it is.
func (b *Binder) Unalias(e *syntax.Expr) *syntax.Expr {
	for range maxAliases {
		binding := b.Resolve(e)
		if binding.Kind != Alias {
			break
		}
		e = binding.Definition
	}
	return e
}

// Origin follows a column through subqueries, CTEs and views to the table's column that it is, unchanged.
// It returns each step, from this column to that one, or nil. An outer join on the way may still pad it.
func (c Column) Origin() []Column {
	path := []Column{c}
	for !c.IsStored() {
		definitions := c.Definitions()
		if len(definitions) != 1 || len(path) > syntax.MaxDepth {
			return nil
		}
		var unchanged bool
		if c, unchanged = definitions[0].Unchanged(); !unchanged {
			return nil
		}
		path = append(path, c)
	}
	return path
}
