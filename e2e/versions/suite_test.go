//go:build versions

package versions

import (
	"os"
	"os/exec"
	"testing"
)

// The newest engine listens as the one of `make test` does, so the same tests run on it.
// It shows what a review of that release must cover.
func TestTheSuitePassesOnTheNewestRelease(t *testing.T) {
	newest.use(t)
	suite := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-vet=off", "-p=4", "-parallel=4", "-timeout=20m", "./...")
	suite.Dir, suite.Stdout, suite.Stderr = "../..", os.Stdout, os.Stderr
	if err := suite.Run(); err != nil {
		t.Fatal(err)
	}
}
