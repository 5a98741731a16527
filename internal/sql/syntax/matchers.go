package syntax

import "strings"

// matcher reads * or COLUMNS(…), and its transformers.
func (b *builder) matcher(first int, qualifier []Ident) *Expr {
	m := &Matcher{}
	switch {
	case b.accept("COLUMNS"):
		if m.Columns = b.list(b.brackets(), false); len(m.Columns) == 1 && m.Columns[0].Kind == String {
			m.Pattern, m.Columns = m.Columns[0], nil
		}
	case b.accept("*", "LIKE"), b.accept("*", "ILIKE"):
		if m.Pattern, m.Like = b.operand(), true; m.Pattern == nil {
			return nil
		}
	default:
		b.i++
	}
	for b.i+1 < b.end && b.IsAny(b.i, "EXCEPT", "REPLACE", "APPLY") {
		transformer, ok := b.transformer()
		if !ok {
			return nil
		}
		m.Transformers = append(m.Transformers, transformer)
	}
	e := b.node(Asterisk, first)
	e.Path, e.Matcher = qualifier, m
	return e
}

func (b *builder) transformer() (t Transformer, ok bool) {
	keyword := strings.ToUpper(b.Raw(b.i))
	b.i++
	b.accept("STRICT")
	items := b.transformerItems(keyword)
	for _, e := range items {
		switch {
		case e == nil:
			return t, false
		case keyword == "REPLACE" && e.Alias != "":
			t.Replace = append(t.Replace, e)
		case keyword == "EXCEPT" && e.Kind == String && len(items) == 1:
			t.ExceptPattern = e
		case keyword == "EXCEPT" && e.Kind == Identifier && len(e.Path) == 1 && !e.Path[0].Param:
			t.Except = append(t.Except, e.Path[0].Text)
		case keyword == "APPLY" && len(items) == 1 && e.Kind == Identifier && len(e.Path) == 1 && !e.Path[0].Param:
			e.Kind, e.Name, e.Path = Call, e.Path[0].Text, nil
			t.Apply = e
		case keyword == "APPLY" && len(items) == 1 && (e.Kind == Lambda || e.Kind == Call):
			t.Apply = e
		default:
			return t, false
		}
	}
	return t, len(items) > 0
}

func (b *builder) transformerItems(keyword string) []*Expr {
	rest := Span{b.i, b.end}
	if b.sees("(") {
		return b.list(b.brackets(), false)
	}
	if b.i = b.find(rest, "EXCEPT", "REPLACE", "APPLY"); keyword == "EXCEPT" {
		b.i = min(rest.First+1, b.end)
	}
	return []*Expr{b.item(Span{rest.First, b.i}, false)}
}
