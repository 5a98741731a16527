package policy

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Freshness is how old an exact answer may be. The smaller of two values is
// the stricter, so min combines them.
type Freshness time.Duration

// The two ends of the scale. Any value between them is a window.
const (
	Exact    Freshness = 0
	Eventual Freshness = math.MaxInt64 // the read is left untouched
)

// ParseFreshness reads "exact", "eventual" or a duration such as "30s", in any case.
func ParseFreshness(text string) (Freshness, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "exact":
		return Exact, nil
	case "eventual":
		return Eventual, nil
	}
	window, err := parseDuration(text)
	if err == nil {
		return Freshness(window), nil
	}
	advice := suggest(text, []string{"exact", "eventual"})
	if isNumber(text) {
		advice = fmt.Sprintf("; did you mean %q?", text+"s")
	}
	return Exact, fmt.Errorf("%q is not exact, eventual or a duration such as 30s%s", text, advice)
}

// Eventual reports whether the read needs nothing.
func (f Freshness) Eventual() bool { return f == Eventual }

// Window returns how long an answer may be reused: 0 for Exact and Eventual.
func (f Freshness) Window() time.Duration {
	if f == Eventual {
		return 0
	}
	return time.Duration(f)
}

// String returns a form that ParseFreshness reads.
func (f Freshness) String() string {
	switch f {
	case Exact:
		return "exact"
	case Eventual:
		return "eventual"
	}
	text := time.Duration(f).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
