package journal

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func listed(p *Problems, now time.Time) (lines []string) {
	for _, group := range p.Groups(now) {
		for _, open := range group.Open {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(group.Reason, " ", open.Table, " ", open.Count, " ", open.Change)))
		}
	}
	return lines
}

func requireListed(t *testing.T, p *Problems, want ...string) {
	t.Helper()
	if got := listed(p, time.Now()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAProblemIsOpenUntilAllOfItsSourcesAreFreeOfIt(t *testing.T) {
	var p Problems
	column, engine := Problem{Kind: Refused, Reason: "column", Table: "d.t"}, Problem{Kind: Refused, Reason: "engine", Table: "d.t"}
	p.Observe(1, column)
	p.Observe(2, column)
	p.Observe(3)
	p.Observe(1, engine)
	requireListed(t, &p, "column d.t 2", "engine d.t 1")
	p.Observe(2)
	requireListed(t, &p, "engine d.t 1")
	if got := listed(&p, time.Now().Add(problemLife)); got != nil {
		t.Errorf("a week later: %q", got)
	}
	p.Changed("altered", func(table string) bool { return table == "d.t" })
	requireListed(t, &p, "engine d.t 1 altered")
	p.Observe(1, engine)
	requireListed(t, &p, "engine d.t 2")
	if p.Observe(1); len(p.groups)+len(p.bySource) != 0 {
		t.Errorf("left over: %v, %v", p.groups, p.bySource)
	}
}

func TestAFloodIsBoundedAndDisplacesNoOtherReason(t *testing.T) {
	var p Problems
	p.Observe(0, Problem{Kind: Refused, Reason: "rare"})
	for i := range 3 * MaxPerReason * maxSources {
		p.Observe(Source(i+1), Problem{Kind: Refused, Reason: "flood", Cause: fmt.Sprint(i/(2*maxSources), strings.Repeat("x", 2*MaxText))})
	}
	groups := p.Groups(time.Now())
	if len(groups) != 2 || len(groups[0].Open) != MaxPerReason || groups[1].Reason != "rare" {
		t.Fatalf("%d groups, the first with %d problems", len(groups), len(groups[0].Open))
	}
	if sources, text := len(p.bySource), len(groups[0].Open[0].Cause); sources != MaxPerReason*maxSources+1 || text > MaxText+len("…") {
		t.Errorf("%d sources, and a cause of %d bytes", sources, text)
	}
}

func TestExpensiveAndFrequentShapesOutlastAFloodOfOthers(t *testing.T) {
	var s Shapes
	s.Add(Read{Shape: 1, SQL: "slow", Time: time.Minute})
	for i := range uint64(5 * maxShapes) {
		s.Add(Read{Shape: 10 + i, SQL: "once", Time: 5 * time.Millisecond})
		if i >= 2*maxShapes {
			s.Add(Read{Shape: 2, SQL: "frequent", Time: time.Millisecond, Kept: i%2 == 0})
		}
	}
	ranked := s.Ranked(time.Now())
	if len(ranked) > maxShapes || ranked[0].SQL != "slow" || ranked[1].SQL != "frequent" || ranked[1].Kept != ranked[1].Reads/2 {
		t.Errorf("%d shapes, beginning with %+v", len(ranked), ranked[:2])
	}
	if later := s.Ranked(time.Now().Add(shapeLife)); later != nil {
		t.Errorf("%d shapes a day later", len(later))
	}
}
