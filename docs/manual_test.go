// Package docs tests the manual.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	fenced  = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)|<a id="([^"]*)"`)
	dropped = regexp.MustCompile(`[^\w\- ]`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func anchors(page string) map[string]bool {
	found := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		found[strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(match[1]+match[2]), ""), " ", "-")] = true
	}
	return found
}

func TestEveryLinkLeadsSomewhereAndTheReadmeListsEveryPage(t *testing.T) {
	pages, _ := filepath.Glob("*.md")
	readme := read(t, "../README.md")
	for _, page := range pages {
		if !strings.Contains(readme, "(docs/"+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !anchors(read(t, target))[anchor] {
				t.Errorf("%s: the link %s leads nowhere", page, match[0][1:])
			}
		}
	}
}
