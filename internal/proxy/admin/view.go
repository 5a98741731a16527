package admin

import (
	"html"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// How many rows a list shows: at first, and at most.
const (
	usualRows = 10
	mostRows  = 1000
)

// view is what a viewer has asked for, and may see.
type view struct {
	// Trusted is set for a viewer on this host or logged in. Any other learns
	// no table's name that /metrics does not give away, and sees no statement.
	Trusted bool
	Filter  string
	Rows    int
	// Table and Caller are those of the look-up.
	Table, Caller string

	words []string // of Filter, in lower case
}

func viewOf(query url.Values, trusted bool) view {
	v := view{Trusted: trusted, Filter: query.Get("q"), Rows: usualRows}
	v.words = strings.Fields(strings.ToLower(v.Filter))
	if rows, err := strconv.Atoi(query.Get("rows")); err == nil && rows > 0 {
		v.Rows = min(rows, mostRows)
	}
	if trusted {
		v.Table, v.Caller = strings.TrimSpace(query.Get("table")), strings.TrimSpace(query.Get("caller"))
	}
	return v
}

// list is the rows of one section that are shown.
type list[T any] struct {
	Rows []T
	// Hidden is how many more pass the filter. More is the link that shows some of them, if any does.
	Hidden int
	More   string
	// Filtered tells that the section has rows, and none passes the filter.
	Filtered bool
}

// pick keeps the first rows that pass the filter. row names the template that shows one.
func pick[T any](v view, section, row string, rows []T) list[T] {
	return pickFirst(v, v.Rows, section, row, rows)
}

func pickFirst[T any](v view, limit int, section, row string, rows []T) list[T] {
	unfiltered := len(rows)
	if len(v.words) > 0 {
		rows = slices.DeleteFunc(rows, func(data T) bool { return !v.passes(row, data) })
	}
	picked := list[T]{Rows: rows[:min(len(rows), limit)], Hidden: max(0, len(rows)-limit), Filtered: unfiltered > 0 && len(rows) == 0}
	if picked.Hidden > 0 && v.Rows < mostRows {
		picked.More = "?" + url.Values{"q": {v.Filter}, "rows": {strconv.Itoa(10 * v.Rows)}}.Encode() + "#" + section
	}
	return picked
}

// A value cannot look like a tag, since the template has escaped it.
var tag = regexp.MustCompile(`<[^>]*>`)

// passes searches a row as it is shown, so that the filter finds every word that a viewer can read, in any letter case.
func (v view) passes(row string, data any) bool {
	var markup strings.Builder
	_ = page.ExecuteTemplate(&markup, row, data) // an error shows when the page is made
	text := strings.ToLower(html.UnescapeString(tag.ReplaceAllString(markup.String(), "")))
	return !slices.ContainsFunc(v.words, func(word string) bool { return !strings.Contains(text, word) })
}
