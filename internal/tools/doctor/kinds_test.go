package doctor

import (
	"os"
	"strings"
	"testing"
)

func TestTheManualListsEveryKindOfFinding(t *testing.T) {
	page, err := os.ReadFile("../../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, kind := range kinds {
		if !strings.Contains(string(page), "| `"+string(kind.id)+"` |") {
			t.Errorf("docs/commands.md has no row for %s", kind.id)
		}
	}
}
