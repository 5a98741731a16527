package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// goCommand returns what the go command printed. Without cgo, it shares compiled packages with the product's build.
func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

// program matches a Go program, and the sentence after it that gives its output.
var program = regexp.MustCompile("(?s)```go\n(.*?)```\\s*(?:It prints `([^`]*)`)?")

func TestEachGoProgramPrintsWhatItsPageSays(t *testing.T) {
	t.Parallel()
	programs := program.FindAllStringSubmatch(read(t, "architecture.md"), -1)
	if len(programs) == 0 {
		t.Fatal("architecture.md has no program")
	}
	for i, match := range programs {
		file := filepath.Join(t.TempDir(), "main.go")
		if err := os.WriteFile(file, []byte(match[1]), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, want := goCommand(t, "run", file), match[2]; got != want {
			t.Errorf("program %d prints %q, and its page says %q", i+1, got, want)
		}
	}
}

var exampleName = regexp.MustCompile(`(?m)^func (Example\w*)\(`)

// Each folder holds the programs and examples of one release, with the output that it promised. They are never edited.
func TestTheGoProgramsOfEachReleaseStillPrintWhatItSaid(t *testing.T) {
	t.Parallel()
	const folder = "./testdata/releases/"
	releases, err := os.ReadDir(folder)
	if err != nil {
		t.Fatal(err)
	}
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) {
			t.Parallel()
			// go vet would look for the name that each example is called after in this package.
			output := goCommand(t, "test", "-count=1", "-vet=off", "-v", folder+release.Name())
			files, _ := filepath.Glob(folder + release.Name() + "/*_test.go")
			var source string
			for _, file := range files {
				source += read(t, file)
			}
			// An example without an Output comment is compiled, but not run.
			if passed, all := strings.Count(output, "--- PASS"), len(exampleName.FindAllString(source, -1)); passed != all || all == 0 {
				t.Errorf("%d of %d examples ran:\n%s", passed, all, output)
			}
		})
	}
}
