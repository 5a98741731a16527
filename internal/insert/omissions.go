package insert

import (
	"bytes"
	"slices"
	"strings"

	"chproxy-dedup/internal/catalog"
)

// maxFirstField bounds what is kept of a field that may be a column's name.
const maxFirstField = 1024

// omissions watches data for a field that is left to its column's default.
// It errs towards finding one, and so looks inside quotes too.
type omissions struct {
	found bool

	null    string // how the format spells NULL; empty if it has no way to omit a field
	anyCase bool
	matched int // bytes of null just seen

	delimiter byte
	// In CSV an empty field is a default too. blank tells that this one is, so far.
	emptyIsDefault, blank bool
	atLineStart           bool

	// A first line that the server takes for a header can leave out columns.
	columns    []catalog.Column // nil once the first field has ended
	firstField []byte
}

// watchOmissions looks at the data only in the plain formats with their default settings.
func watchOmissions(format string, columns []catalog.Column, changed map[string]string) *omissions {
	tuned := func(family string) bool {
		for name := range changed {
			if strings.Contains(name, "format_"+family+"_") {
				return true
			}
		}
		return false
	}
	switch strings.ToLower(format) {
	case "rowbinary":
		return &omissions{}
	case "values":
		return &omissions{null: "null", anyCase: true}
	case "tsv", "tabseparated":
		return &omissions{found: tuned("tsv"), null: `\N`, delimiter: '\t', columns: columns}
	case "csv":
		return &omissions{found: tuned("csv"), null: `\N`, delimiter: ',', columns: columns, emptyIsDefault: true, blank: true, atLineStart: true}
	}
	return &omissions{found: true}
}

func (o *omissions) watch(data []byte) {
	if o.null == "" {
		return
	}
	for _, c := range data {
		if o.found {
			return
		}
		o.watchNull(c)
		if o.emptyIsDefault {
			o.watchEmpty(c)
		}
		if o.columns != nil {
			o.watchHeader(c)
		}
	}
}

func (o *omissions) watchNull(c byte) {
	if o.anyCase {
		c |= 'a' - 'A'
	}
	switch c {
	case o.null[o.matched]:
		o.matched++
		o.found = o.matched == len(o.null)
	case o.null[0]:
		o.matched = 1
	default:
		o.matched = 0
	}
}

func (o *omissions) watchEmpty(c byte) {
	switch c {
	case o.delimiter, '\n':
		o.found = o.found || o.blank
		o.blank, o.atLineStart = true, c == '\n'
	case ' ', '\t', '\r':
		o.atLineStart = o.atLineStart && c == '\r'
	default:
		o.blank, o.atLineStart = false, false
	}
}

func (o *omissions) watchHeader(c byte) {
	if c != o.delimiter && c != '\n' {
		if len(o.firstField) < maxFirstField {
			o.firstField = append(o.firstField, c)
		}
		return
	}
	name := string(bytes.Trim(o.firstField, "\ufeff\"' \t\r"))
	o.found = o.found || slices.ContainsFunc(o.columns, func(column catalog.Column) bool {
		// A name with a separator or a quote in it is written differently here.
		return strings.EqualFold(column.Name, name) || strings.ContainsAny(column.Name, ",\"'\\\t\n")
	})
	o.columns = nil
}

// seen reports on all the data, once it has ended.
func (o *omissions) seen() bool { return o.found || o.emptyIsDefault && o.blank && !o.atLineStart }
