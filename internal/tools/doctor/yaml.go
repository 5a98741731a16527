package doctor

import (
	"regexp"
	"strconv"
	"strings"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

var (
	// unwritable is what a policy's pattern cannot hold, or refuses as a likely typo.
	unwritable = regexp.MustCompile("^[\\pZ`\"'“”‘’]+|[\\pZ`\"'“”‘’]+$|[\\p{Cc}\\p{Cf}\uFFFD]+|, ")
	plainWord  = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
	yamlWord   = regexp.MustCompile(`(?i)^(null|true|false)$`)
)

// pattern returns a match for the table, with * for what cannot be written.
func pattern(name catalog.Name) string {
	database := strings.ReplaceAll(name.Database, ".", "*")
	return unwritable.ReplaceAllString(database, "*") + "." + unwritable.ReplaceAllString(name.Table, "*")
}

// scalar writes text as one YAML value. Go's escapes are all YAML's too.
func scalar(text string) string {
	if plainWord.MatchString(text) && !yamlWord.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

func sequence(texts []string) string {
	items := make([]string, len(texts))
	for i, text := range texts {
		items[i] = scalar(text)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// ruleFor writes one item of tables, on one line.
func ruleFor(name catalog.Name, keys string) string {
	return "- {match: " + scalar(pattern(name)) + ", " + keys + "}"
}

// tombstoneYAML writes a rule's key. For the zero value it is the one that cancels a later rule's.
func tombstoneYAML(tombstone policy.Tombstone) string {
	switch {
	case tombstone.Column != "":
		return "deleted: " + scalar(tombstone.Column)
	case tombstone.Condition != "":
		return "deleted_when: " + strconv.Quote(tombstone.Condition)
	}
	return "deleted_when: false"
}
