package splice

import (
	"maps"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Editor collects the edits to one text.
type Editor struct {
	text  *sqltext.Text
	edits map[mark][]*Edit
	// tied are the literals whose values the edits depend on. It is nil for a fixed text.
	tied map[int]bool
}

// Edit is an insertion or a replacement. Its text may be changed until it is read.
type Edit struct {
	With Fragment
	end  mark
}

// Statement edits the caller's statement.
func Statement(text *sqltext.Text) *Editor {
	return &Editor{text: text, edits: map[mark][]*Edit{}, tied: map[int]bool{}}
}

// Fixed edits SQL that is the same whenever a [Template] is applied, such as a view's query.
func Fixed(text *sqltext.Text) *Editor { return &Editor{text: text, edits: map[mark][]*Edit{}} }

// Tie records that an edit depends on the values of the literals in a span, so that the [Template] fits no others.
func (e *Editor) Tie(span syntax.Span) {
	for i := span.First; i < span.End && e.tied != nil; i++ {
		if isLiteral(e.text.At(i)) {
			e.tied[i] = true
		}
	}
}

// TieAll ties the literals that [syntax.Statement.WatchLiterals] has seen read.
func (e *Editor) TieAll(read map[int]bool) { maps.Copy(e.tied, read) }

// InsertBefore adds text in front of a span, and in front of what was inserted there earlier.
func (e *Editor) InsertBefore(span syntax.Span, with Fragment) *Edit {
	return e.insert(before(span.First), with)
}

// InsertAfter adds text behind a span, and in front of what was inserted there earlier.
func (e *Editor) InsertAfter(span syntax.Span, with Fragment) { e.insert(after(span.End-1), with) }

func (e *Editor) insert(at mark, with Fragment) *Edit {
	edit := &Edit{With: with, end: at}
	e.edits[at] = slices.Insert(e.edits[at], 0, edit)
	return edit
}

// Replace wins over every edit within the span.
func (e *Editor) Replace(span syntax.Span, with Fragment) {
	from := before(span.First)
	e.edits[from] = append(e.edits[from], &Edit{With: with, end: after(span.End - 1)})
}

// Changed reports whether there is any edit.
func (e *Editor) Changed() bool { return len(e.edits) > 0 }

// Discard forgets every edit.
func (e *Editor) Discard() { clear(e.edits) }

// Original is a span as it was written.
func (e *Editor) Original(span syntax.Span) Fragment {
	if span.Empty() {
		return nil
	}
	return e.original(before(span.First), after(span.End-1))
}

// Following is the original text of whole that comes after part, with the space between them.
func (e *Editor) Following(part, whole syntax.Span) Fragment {
	return e.original(after(part.End-1), after(whole.End-1))
}

// Substitution is other text for a span.
type Substitution struct {
	Span syntax.Span
	With Fragment
}

// Copy is a span as it was written, with only the given substitutions.
func (e *Editor) Copy(span syntax.Span, substitutions ...Substitution) Fragment {
	return (&Editor{text: e.text, tied: e.tied}).Edited(span, substitutions...)
}

// Edited is a span with the edits made in it so far. The substitutions apply to this copy alone. They must lie
// within the span, and not overlap.
func (e *Editor) Edited(span syntax.Span, substitutions ...Substitution) Fragment {
	if span.Empty() {
		return nil
	}
	var whole Fragment
	copied := before(span.First)
	for _, s := range slices.SortedFunc(slices.Values(substitutions), func(a, b Substitution) int { return a.Span.First - b.Span.First }) {
		whole = append(append(whole, e.between(copied, before(s.Span.First))...), s.With...)
		copied = after(s.Span.End - 1)
	}
	return append(whole, e.between(copied, after(span.End-1))...)
}

// Whole is the edited text, without the comments around it.
func (e *Editor) Whole() Fragment { return e.Edited(syntax.Span{End: len(e.text.Tokens)}) }

func (e *Editor) original(from, to mark) Fragment {
	p := piece{from: from, to: to}
	if e.tied == nil {
		return Raw(p.in(e.text))
	}
	return Fragment{p}
}

func (e *Editor) between(from, to mark) Fragment {
	var whole Fragment
	copied := from
	for at := from; at <= to && len(e.edits) > 0; at++ {
		for _, edit := range e.edits[at] {
			if at >= copied && edit.end <= to {
				whole = append(append(whole, e.original(copied, at)...), edit.With...)
				copied = edit.end
			}
		}
	}
	return append(whole, e.original(copied, to)...)
}
