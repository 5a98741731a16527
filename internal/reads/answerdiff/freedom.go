package answerdiff

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/syntax"
)

// This file tells when the SQL itself allows more than one answer.

func (r *Read) queries() []*bind.Binder { return append([]*bind.Binder{r.statement}, r.views...) }

// Volatility is the worst of the functions that the read or one of its views calls. An unknown one counts as random.
func (r *Read) Volatility() (worst function.Volatility) {
	for _, b := range r.queries() {
		for _, s := range b.Selects {
			for e := range syntax.Walk(s.Roots()...) {
				if e.Kind == syntax.Call {
					worst = max(worst, b.Function(e).Volatility)
				}
			}
		}
	}
	return worst
}

// UsesFinal reports whether the read or one of its views has FINAL.
func (r *Read) UsesFinal() bool {
	return slices.ContainsFunc(r.queries(), func(b *bind.Binder) bool {
		return slices.ContainsFunc(b.Sources, func(source *syntax.Source) bool { return source.Final })
	})
}

// finalLimit returns the SELECT of a read that has only one, if it ends in a plain LIMIT n.
func (r *Read) finalLimit() *syntax.Select {
	s := r.statement.Queries[0].Single()
	if s == nil || s.Limit == nil || s.Limit.Count == nil || s.Limit.Offset != nil || s.Limit.WithTies {
		return nil
	}
	return s
}

// WithoutLimit returns the read with its last LIMIT widened to the rows that it may pick from:
// all, or under ORDER BY those that tie with the last. It reports false if there is no such LIMIT.
func (r *Read) WithoutLimit() (sql string, limited bool) {
	s := r.finalLimit()
	if s == nil {
		return "", false
	}
	edits := splice.Fixed(r.statement.Text)
	if len(s.OrderBy) > 0 || s.OrderByAll {
		edits.InsertAfter(s.Limit.Count.Outer, splice.Raw(" WITH TIES"))
	} else {
		edits.Replace(s.Limit.Count.Outer, splice.Raw("9223372036854775807"))
	}
	return edits.Template().SQL(), true
}

// orderedFunctions pick or list values by the order in which rows arrive, estimate from a sample of them,
// or subtract sums of floats so close that the order shows in the leading digits.
var orderedFunctions = regexp.MustCompile(`(?i)^(any|first_value|last_value|nth_value|arg(and)?m(in|ax)|group(array|uniq|concat)|array_agg|` +
	`topk|approx_top|quantile|median|histogram|uniq$|uniqif$|uniqmerge|uniqcombined|row_number|lag|lead|ntile|neighbor|running|deltasum|` +
	`rownumber|block|var_?(pop|samp)|std|covar|corr|skew|kurt)`)

// DependsOnRowOrder reports that two right forms of the read may answer differently, other than by its last LIMIT.
func (r *Read) DependsOnRowOrder() bool {
	last := r.finalLimit()
	return slices.ContainsFunc(r.queries(), func(b *bind.Binder) bool {
		return slices.ContainsFunc(b.Calls, func(call syntax.Use) bool { return orderedFunctions.MatchString(call.Name.Text) }) ||
			slices.ContainsFunc(b.Sources, picksRows) ||
			slices.ContainsFunc(b.Selects, func(s *syntax.Select) bool {
				return s.Limit != nil && s != last || s.LimitBy != nil || len(s.Rest) > 0 || hasRowsFrame(b, s)
			})
	})
}

func picksRows(source *syntax.Source) bool {
	return !source.Sample.Empty() || source.Join.Kind == "PASTE" || slices.Contains([]string{"ANY", "SEMI", "ASOF"}, source.Join.Strictness)
}

// hasRowsFrame reports whether a window function counts rows, which may tie in its ORDER BY. An opaque expression may do so.
func hasRowsFrame(b *bind.Binder, s *syntax.Select) bool {
	for e := range syntax.Walk(s.Roots()...) {
		if (e.Kind == syntax.Opaque || e.Modifiers != nil && e.Modifiers.Over) &&
			slices.ContainsFunc(b.Names(e.Span), func(word syntax.Ident) bool { return strings.EqualFold(word.Text, "ROWS") }) {
			return true
		}
	}
	return false
}
