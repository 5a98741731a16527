package rewrite_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/rewrite"
)

// captured returns what a pattern's groups match in the files, less tests, once each and in order.
func captured(t *testing.T, pattern string, globs ...string) []string {
	t.Helper()
	found := map[string]bool{}
	for _, glob := range globs {
		files, _ := filepath.Glob(glob) // the globs are well formed
		for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
				found[strings.Join(match[1:], "")] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

const reasonInCode = `Reason\w+ += "(\w+)"`

func TestEveryReasonForARefusalHasACase(t *testing.T) {
	cases := captured(t, `(?m)^refused: \((\w+)\)`, "testdata/*.txt")
	// Only a caller that asks the server for a second opinion gives ReasonSyntax.
	code := slices.DeleteFunc(captured(t, reasonInCode, "internal/exact/refusal.go"), func(reason string) bool { return reason == rewrite.ReasonSyntax })
	if len(code) == 0 || !slices.Equal(cases, code) {
		t.Errorf("the cases have %q\nthe code has   %q", cases, code)
	}
}

func TestTheManualListsExactlyTheReasonsForARefusal(t *testing.T) {
	manual := captured(t, "(?m)^\\| <a id=\"refusal-\\w+\"></a>`(\\w+)`", "../docs/reads.md")
	if code := captured(t, reasonInCode, "internal/exact/refusal.go"); !slices.Equal(manual, code) {
		t.Errorf("docs/reads.md has %q\nthe code has      %q", manual, code)
	}
}
