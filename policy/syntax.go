package policy

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

var (
	yamlError     = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t`)
	unquotedStar  = regexp.MustCompile(`(?m)^[^#\n]*(?:[:,-] +|\[ *)\*(?:[^\w-]|\w*[.*/]|$)`)
	pasted        = regexp.MustCompile("(?m)^```|[\u00a0\u3000\uff1a]")
	// The regexp package reads bytes that are not UTF-8 as U+FFFD.
	notText = regexp.MustCompile(`[\x00\x{FFFD}]`)
)

// syntaxError names the likely cause and its line, which the parser's own words seldom do.
func (d *decoder) syntaxError(err error, data []byte) {
	parts := yamlError.FindStringSubmatch(err.Error())
	reported, _ := strconv.Atoi(parts[1])
	cause := parts[2]
	lineOf := func(offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }
	tab, star, garbled := tabIndent.FindIndex(data), unquotedStar.FindIndex(data), notText.FindIndex(data)
	odd := pasted.FindIndex(data)
	switch alias := unknownAnchor.FindStringSubmatch(cause); {
	case garbled != nil && (strings.Contains(cause, "UTF-") || strings.Contains(cause, "control characters")):
		d.fail(lineOf(garbled[0]), "the file is not UTF-8 text (%s); save it as UTF-8", cause)
	case tab != nil:
		d.fail(lineOf(tab[0]), "this line is indented with a tab, which YAML forbids; use spaces")
	case odd != nil:
		d.fail(lineOf(odd[0]), "%+q does not belong in YAML, and often comes with text pasted from a web page; retype this line", data[odd[0]:odd[1]])
	case star != nil:
		d.fail(lineOf(star[0]), `a value that starts with * needs quotes, as in "*.orders"`)
	case alias != nil:
		d.fail(lineOf(bytes.Index(data, []byte("*"+alias[1]))), "the alias *%s has no anchor &%[1]s above it; if it is a pattern, put it in quotes", alias[1])
	default:
		d.fail(max(reported, 1), "not valid YAML in the block that starts here: %s; check its indentation and brackets", cause)
	}
}
