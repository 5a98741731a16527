package bind

import (
	"regexp"
	"slices"

	"chproxy-dedup/internal/sql/syntax"
)

// Matched lists the columns of one * or COLUMNS, wherever it stands.
func (b *Binder) Matched(matcher *syntax.Expr) *Outputs {
	o := &Outputs{positions: map[string]int{}, doubtful: map[string]bool{}}
	b.addMatched(o, matcher)
	return o
}

func (b *Binder) addMatched(o *Outputs, e *syntax.Expr) {
	list := b.candidates(o, e)
	if m := e.Matcher; m.Like {
		o.Open = true
	} else if m.Pattern != nil {
		matches := b.matches(o, m.Pattern)
		list = slices.DeleteFunc(list, func(output Output) bool { return !matches(output) })
	}
	for _, t := range e.Matcher.Transformers {
		list = b.transform(o, list, t)
	}
	for _, output := range list {
		o.add(output)
	}
}

func (b *Binder) matches(o *Outputs, pattern *syntax.Expr) func(Output) bool {
	compiled, err := regexp.Compile(b.Literal(pattern))
	return func(output Output) bool {
		if err != nil || output.Name == "" {
			o.Open = true
			return false
		}
		return compiled.MatchString(output.Name)
	}
}

func (b *Binder) transform(o *Outputs, list []Output, t syntax.Transformer) []Output {
	if t.ExceptPattern != nil {
		return slices.DeleteFunc(list, b.matches(o, t.ExceptPattern))
	}
	for n, output := range list {
		replacement := slices.IndexFunc(t.Replace, func(e *syntax.Expr) bool { return e.Alias == output.Column.Name })
		if t.Apply != nil {
			list[n].Name, list[n].Altered = "", true
		} else if replacement >= 0 {
			list[n].Expr, list[n].Column = t.Replace[replacement], Column{}
		}
	}
	return slices.DeleteFunc(list, func(output Output) bool {
		return slices.Contains(t.Except, output.Name) || slices.Contains(t.Except, output.Column.Name)
	})
}

// candidates returns the columns that a matcher chooses from.
func (b *Binder) candidates(o *Outputs, e *syntax.Expr) []Output {
	s := e.Select
	var list []Output
	if s == nil || len(s.Sources) > maxSources {
		o.Open = true
		return nil
	}
	for _, column := range e.Matcher.Columns {
		list = append(list, Output{Binder: b, Select: s, Name: b.outputName(o, column), Expr: column})
	}
	sources := s.Sources
	if e.Matcher.Columns != nil {
		sources = nil
	} else if path := b.PathOf(e); len(path) > 0 {
		source, parts, unique := b.qualifiedSource(s, path)
		if _, absent := b.findUnqualified(s, path); !unique || parts != len(path) || !absent && len(s.Sources) == 1 {
			o.Open = true // it may list a tuple's elements
			return nil
		}
		sources = []*syntax.Source{source}
	}
	o.Open = o.Open || len(s.Sources) == 0
	for _, source := range sources {
		for _, name := range b.starOf(o, source, e.Matcher.Pattern != nil) {
			if output, listed := b.starOutput(o, e, Column{b, source, name}); listed {
				list = append(list, output)
			}
		}
	}
	return list
}

// starOf returns the names that * gives for a source. A made-up one is "".
func (b *Binder) starOf(o *Outputs, source *syntax.Source, byPattern bool) []string {
	var names []string
	switch r := b.relationOf(source); {
	case b.listed > maxListed:
		o.Open = true
	case r.table != nil:
		o.Open = o.Open || r.table.Partial || len(r.table.Columns) == 0
		for _, column := range r.table.Columns {
			if !column.OutsideStar || byPattern {
				names = append(names, column.Name)
			}
		}
	case r.query != nil && len(r.query.Arms) > 0:
		inner := r.binder.Outputs(r.query.Arms[0])
		o.Open, o.reordered = o.Open || inner.Open, o.reordered || inner.reordered
		for _, output := range inner.List {
			names = append(names, output.Name)
		}
		for name := range inner.doubtful {
			o.doubtful[name] = true
		}
	default:
		o.Open = true
	}
	b.listed += len(names)
	return names
}

// starOutput names a column of a join as the server does. Of those in USING, * lists only the first.
func (b *Binder) starOutput(o *Outputs, star *syntax.Expr, column Column) (output Output, listed bool) {
	s := star.Select
	output = Output{Binder: b, Select: s, Name: column.Name, Column: column, Altered: b.arrayJoinOf(s, column.Name) != nil}
	var others []int
	for n, source := range s.Sources {
		if found, certain := b.Has(source, column.Name); source != column.Source && (found || !certain) && column.Name != "" {
			others = append(others, n)
		}
	}
	first := len(others) > 0 && slices.Index(s.Sources, column.Source) < others[0]
	switch {
	case len(others) == 0 && len(s.Sources) > 1 && s.Aliased[column.Name] != nil:
		output.Name, o.doubtful[column.Name] = "", true
	case len(others) == 0:
	case len(star.Path) == 0 && len(s.Sources) == 2 && b.usingOf(s, column.Name) != nil:
		output.Altered, o.reordered = output.Altered || padsLeft(s.Sources[1]), true
		return output, first
	case len(s.Sources) > 2:
		output.Name, o.doubtful[column.Name] = "", true
		o.Open = o.Open || b.usingOf(s, column.Name) != nil
	case !first:
		output.Name = ""
	}
	return output, true
}
