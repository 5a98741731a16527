package policy

import "strings"

// glob is a pattern in which * stands for any text, held as the parts between the stars.
type glob []string

func newGlob(pattern string) glob { return strings.Split(pattern, "*") }

func (g glob) String() string { return strings.Join(g, "*") }

func (g glob) literal() bool { return len(g) == 1 }

func (g glob) matches(text string) bool {
	if g.literal() {
		return text == g[0]
	}
	rest, ok := strings.CutPrefix(text, g[0])
	for _, part := range g[1 : len(g)-1] {
		if !ok {
			return false
		}
		_, rest, ok = strings.Cut(rest, part)
	}
	return ok && strings.HasSuffix(rest, g[len(g)-1])
}

// covers reports whether g matches all that other does. A star in other's text
// can only be matched by a star in g, which makes that text its hardest case.
func (g glob) covers(other glob) bool { return g.matches(other.String()) }

// overlaps reports whether some text matches both.
func (g glob) overlaps(other glob) bool {
	if g.literal() || other.literal() {
		return g.covers(other) || other.covers(g)
	}
	// Both have a star, which can take in the other's middle.
	end, otherEnd := g[len(g)-1], other[len(other)-1]
	return (strings.HasPrefix(g[0], other[0]) || strings.HasPrefix(other[0], g[0])) &&
		(strings.HasSuffix(end, otherEnd) || strings.HasSuffix(otherEnd, end))
}

func matchesAny(globs []glob, text string) bool {
	for _, g := range globs {
		if g.matches(text) {
			return true
		}
	}
	return false
}
