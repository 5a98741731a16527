package formats

import (
	"strings"
	"testing"
)

func TestRowsAreCountedUpToTheLimit(t *testing.T) {
	const block = "\x01\x02\x01n\x05UInt8\x07\x08"
	for format, two := range map[string]string{
		"Values":                        `(1, ')', (2, 3)), (4, '\'(', [5])`,
		"NDJSON":                        `{"a":{"b":"}"}} {"a":"\"{"}`,
		"JSONCompactEachRow":            `[1, [2]] [3, "]"]`,
		"TabSeparated":                  "a\\\nb\t1\nc\t2\n",
		"CSV":                           "\"a\nb\",1\nc,2\n",
		"Native":                        block,
		"TabSeparatedWithNamesAndTypes": "n\nUInt8\n1\n2\n",
	} {
		if rows, counted := CountRows(format, strings.NewReader(two), 5); rows != 2 || !counted {
			t.Errorf("%s: %d rows, counted: %v", format, rows, counted)
		}
		if rows, counted := CountRows(format, strings.NewReader(strings.Repeat(two, 4)), 5); rows != 5 || !counted {
			t.Errorf("%s, over the limit: %d rows, counted: %v", format, rows, counted)
		}
	}
	for format, data := range map[string]string{"Parquet": "PAR1", "Values": "(1, 'a", "Native": "\x01\x01\x01n\x03New\x00"} {
		if _, counted := CountRows(format, strings.NewReader(data), 5); counted {
			t.Errorf("%s %q was counted", format, data)
		}
	}
}
