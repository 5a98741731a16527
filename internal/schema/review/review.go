// Package review holds a verdict on each server setting that can act below FINAL,
// where a filter, an index or a limit may see stored rows in place of current ones.
package review

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// LastVersion is the newest ClickHouse release whose settings all have a verdict.
const LastVersion = "26.9"

// Covers reports whether a server's version, such as 26.7.2.1, is no newer than LastVersion.
func Covers(version string) bool { return release(version) <= release(LastVersion) }

func release(version string) int {
	var year, month int
	_, _ = fmt.Sscanf(version, "%d.%d", &year, &month) // what is no version counts as the oldest
	return year*100 + month
}

// Verdict says what a setting can do to an exact read.
type Verdict string

const (
	// Guarded can give a wrong answer, so the proxy sets it, avoids it or refuses.
	Guarded Verdict = "guarded"
	// Shortcut is one that the server turns off under FINAL. A cheaper form reads stored rows only with its value 0.
	Shortcut Verdict = "shortcut"
	// Safe changes how a read runs, and gave the same rows either way. Unless its entry says otherwise, FINAL leaves it on.
	Safe Verdict = "safe"
	// Asked changes the rows on purpose, and would do so without duplicates too.
	Asked Verdict = "asked"
	// Untried needs a server or a table that the tests lack. Its verdict is from the documentation.
	Untried Verdict = "untried"
	// Unrelated plays no part in which rows a MergeTree table gives.
	Unrelated Verdict = "unrelated"
)

// Step is a part of a scan on which a [Shortcut] acts.
type Step string

// The steps. Index is a filter on a column that has a skip index, and Group is an aggregate, DISTINCT or the set of an IN.
const (
	Any    Step = "any"
	Filter Step = "filter"
	Index  Step = "index"
	Order  Step = "order"
	Group  Step = "group"
)

// Steps lists them all.
var Steps = []Step{Any, Filter, Index, Order, Group}

// Setting is one verdict.
type Setting struct {
	Name    string
	Verdict Verdict
	// Step is set for a Shortcut.
	Step Step
	// Trial is a value other than the default, under which generated reads must stay right. It may be empty.
	Trial string
}

//go:embed settings.txt
var verdicts string

// Settings returns every verdict. The caller must not change the slice.
var Settings = sync.OnceValue(func() (all []Setting) {
	var verdict, step string
	for line := range strings.Lines(verdicts) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			if heading, isHeading := strings.CutSuffix(word, ":"); isHeading {
				verdict, step, _ = strings.Cut(heading, "/")
				continue
			}
			name, trial, _ := strings.Cut(word, "=")
			all = append(all, Setting{name, Verdict(verdict), Step(step), trial})
		}
	}
	return all
})

// Trials returns the settings that have a value to try.
func Trials() (tried []Setting) {
	for _, setting := range Settings() {
		if setting.Trial != "" {
			tried = append(tried, setting)
		}
	}
	return tried
}

// Shortcuts returns the names of those that can act on a scan with the given steps.
func Shortcuts(steps ...Step) (names []string) {
	for _, setting := range Settings() {
		if setting.Step == Any || slices.Contains(steps, setting.Step) {
			names = append(names, setting.Name)
		}
	}
	return names
}
