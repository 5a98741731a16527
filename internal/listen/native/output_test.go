package native

import (
	"io"
	"slices"
	"strings"
	"testing"
)

type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func TestSmallWritesAreJoinedUntilAReleaseOrALargeOne(t *testing.T) {
	large := strings.Repeat("x", maxHeldBytes)
	for _, c := range []struct{ before, want []string }{
		{[]string{"a", "b"}, []string{"ab", "after"}},
		{[]string{"a", "b", large, "c"}, []string{"ab", large, "c", "after"}},
	} {
		var got writes
		out := output{w: &got, holding: true}
		for _, part := range c.before {
			_, _ = io.WriteString(&out, part)
		}
		err := out.release()
		if _, _ = io.WriteString(&out, "after"); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("got the writes %.9q and the error %v, want %.9q", got, err, c.want)
		}
	}
}
