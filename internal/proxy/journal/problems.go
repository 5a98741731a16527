// Package journal keeps what the status page shows beside the metrics: the problems that
// are still open, with their causes, and the most expensive query shapes. Both are bounded.
package journal

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// MaxPerReason bounds the problems of one kind and reason, so that a flood of one never displaces another.
	MaxPerReason = 100
	// maxSources bounds the sources that one problem waits for before it counts as fixed.
	maxSources = 16
	// problemLife is how long a problem is listed after its last occurrence.
	problemLife = 7 * 24 * time.Hour
	// MaxText bounds each text that is kept.
	MaxText = 1000
)

// Kind is what went wrong, in the words of the status page.
type Kind string

// The kinds.
const (
	Refused           Kind = "Refused statements"
	WouldBeRefused    Kind = "Statements that would be refused"
	RefusedConnection Kind = "Refused connections"
	NotExact          Kind = "Reads let through that are not exact"
	ReplicaUnchecked  Kind = "Reads served without a check that the replica is in step"
	UnknownOutcome    Kind = "Inserts with an unknown outcome"
	Unprotected       Kind = "Inserts unprotected against a retry"
)

// Problem is one occurrence. Those with the same kind, reason, table and cause are counted together.
type Problem struct {
	Kind   Kind
	Reason string // a constant, as in the metrics
	Table  string // the one to blame, if any
	Cause  string
	Remedy string
	// User and SQL are those of the latest occurrence. SQL has its literals masked.
	User, SQL string
}

// Open is a problem that has not been seen to be fixed.
type Open struct {
	Problem
	Count int
	Last  time.Time
	// Change is what has happened since Last that may have fixed it, or empty.
	Change string

	sources []Source // the oldest first
}

// Group is the open problems of one kind and reason, the most frequent first.
type Group struct {
	Kind   Kind
	Reason string
	Open   []Open
}

// Source stands for what has problems: a user's statements of one shape, a table, or an address.
type Source uint64

var seed = maphash.MakeSeed()

// SourceOf returns equal sources for equal values.
func SourceOf[T comparable](value T) Source { return Source(maphash.Comparable(seed, value)) }

type groupKey struct {
	kind   Kind
	reason string
}

// Problems is safe for concurrent use. The zero value is ready.
type Problems struct {
	mu       sync.Mutex // guards the fields below and every Open in them
	groups   map[groupKey][]*Open
	bySource map[Source][]*Open
}

// Observe records all problems that a source has now. One that it had before and has no
// longer is fixed for it, and is dropped once that is so for all of its sources.
func (p *Problems) Observe(source Source, found ...Problem) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := slices.Clone(p.bySource[source])
	for _, problem := range found {
		open := p.count(problem)
		before = without(before, open)
		p.link(source, open)
	}
	for _, fixed := range before {
		if p.unlink(source, fixed); len(fixed.sources) == 0 {
			p.remove(fixed)
		}
	}
}

func (p *Problems) count(problem Problem) *Open {
	if p.groups == nil {
		p.groups, p.bySource = map[groupKey][]*Open{}, map[Source][]*Open{}
	}
	for _, text := range []*string{&problem.Table, &problem.Cause, &problem.Remedy, &problem.User, &problem.SQL} {
		*text = Clip(*text)
	}
	key := groupKey{problem.Kind, problem.Reason}
	at := slices.IndexFunc(p.groups[key], func(open *Open) bool { return open.Table == problem.Table && open.Cause == problem.Cause })
	if at < 0 {
		if len(p.groups[key]) == MaxPerReason {
			p.remove(slices.MinFunc(p.groups[key], func(a, b *Open) int { return a.Last.Compare(b.Last) }))
		}
		at, p.groups[key] = len(p.groups[key]), append(p.groups[key], new(Open))
	}
	open := p.groups[key][at]
	open.Problem, open.Last, open.Change = problem, time.Now(), ""
	open.Count++
	return open
}

func (p *Problems) link(source Source, open *Open) {
	if slices.Contains(open.sources, source) {
		return
	}
	if len(open.sources) == maxSources {
		p.unlink(open.sources[0], open)
	}
	open.sources, p.bySource[source] = append(open.sources, source), append(p.bySource[source], open)
}

func (p *Problems) unlink(source Source, open *Open) {
	open.sources = without(open.sources, source)
	if p.bySource[source] = without(p.bySource[source], open); len(p.bySource[source]) == 0 {
		delete(p.bySource, source)
	}
}

func (p *Problems) remove(open *Open) {
	for len(open.sources) > 0 {
		p.unlink(open.sources[0], open)
	}
	key := groupKey{open.Kind, open.Reason}
	if p.groups[key] = without(p.groups[key], open); len(p.groups[key]) == 0 {
		delete(p.groups, key)
	}
}

func without[T comparable](list []T, unwanted T) []T {
	return slices.DeleteFunc(list, func(item T) bool { return item == unwanted })
}

// Changed notes an event that may have fixed the problems of some tables, until they occur again.
func (p *Problems) Changed(change string, concerns func(table string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range p.groups {
		for _, open := range group {
			if concerns(open.Table) {
				open.Change = change
			}
		}
	}
}

// Reset forgets all problems.
func (p *Problems) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groups, p.bySource = nil, nil
}

// Groups returns a copy of the problems that are open at that time, ordered by kind and reason.
func (p *Problems) Groups(now time.Time) (groups []Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, all := range p.groups {
		group := Group{Kind: key.kind, Reason: key.reason}
		for _, open := range all {
			if now.Sub(open.Last) < problemLife {
				group.Open = append(group.Open, Open{Problem: open.Problem, Count: open.Count, Last: open.Last, Change: open.Change})
			}
		}
		slices.SortStableFunc(group.Open, func(a, b Open) int { return cmp.Or(cmp.Compare(a.Change, b.Change), b.Count-a.Count) })
		if len(group.Open) > 0 {
			groups = append(groups, group)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Reason, b.Reason)) })
	return groups
}

// Clip copies the start of a text, so that what it is a part of can be freed.
func Clip(text string) string {
	if len(text) <= MaxText {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:MaxText], "") + "…"
}
