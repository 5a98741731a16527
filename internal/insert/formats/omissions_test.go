package formats

import (
	"strings"
	"testing"
	"testing/iotest"

	"chproxy-dedup/internal/upstream/catalog"
)

func TestOnlyAFieldLeftToAVolatileDefaultIsAnOmission(t *testing.T) {
	f := Fields{Columns: []catalog.Column{{Name: "s", Type: "Nullable(String)"}, {Name: "at", Type: "UInt8"}}, Volatile: []string{"at"}}
	const text, at = "\x01s\x10Nullable(String)\x01\x00", "\x02at\x05UInt8\x07"
	for _, c := range []struct {
		format            string
		supplied, omitted []string
	}{
		{
			"TSV",
			[]string{"", "a\t2\n\\N\t\n", "a\\\tb\t2", "a\\\n\\N\t2\n", "\\\\\t2\n", "s\tat\na\t2\n", "1\tat\nat\t1\n", strings.Repeat("x", 5000) + "\t2\n"},
			[]string{"a\t2\nb\t\\N", "\ufeffs\na\n", "\\x73\na\n", "S\na\n", "at\ts\n\\N\ta\n", "a\t2\nb\n", strings.Repeat("\t", 5000)},
		},
		{"TabSeparatedWithNamesAndTypes", []string{"at\nUInt8\n2\n"}, []string{"s\tother\nString\tUInt8\na\t2\n"}},
		{
			"CSV",
			[]string{"a,2\r\n,3\r\n", "\\N,2", "\"a,\"\"\n,\",2\n", "a\"b,2\nc,3\n", "a\\,2\n"},
			[]string{"a,2\nb, \t\r\n", "a,2\nb,", "a,\\N\n", " \"s\" \r\na\r\n", "a\"b,\nc\",2\n", "a,2,3\n", "x,at,s\n1,,a\n"},
		},
		{"CSVWithNames", []string{"\"at\",\"s\"\n2,\n"}, []string{"s\na\n"}},
		{
			"Values",
			[]string{"(NULL, 2), ('null', 3)", "('\\', NULL', '{')", "(tuple(1, NULL), 2)", "({s:String}, 2)"},
			[]string{"('a', 2), ('b',nuLL)", "('\\\\', NULL)", "('it''s', toUInt8(NULL))", "([1, 2], {at:Nullable(UInt8)})"},
		},
		{
			"JSONEachRow",
			[]string{"", `{"s":null,"at":2} {"at" : "3"}`, `[{"at":2},{"s":"}\"","at":{"n":null}}]`},
			[]string{`{"at":2}{"s":"at"}`, `{"at": null}`, `{"s":{"at":2}}`, `{"s":"\",\"at\":2"}`, `{"s":["at"],"AT":2}`, `{"at`, `{}`},
		},
		{
			"Native",
			[]string{"", "\x02\x01" + text + at + "\x01\x01" + at, "\x01\x00\x01s\x06String"},
			[]string{"\x01\x01" + at + "\x01\x01" + text, "\x01\x01\x02at\x0fNullable(UInt8)\x01\x00", "\x02\x01" + at, "\x02\x01" + at + "\x01s\x03New"},
		},
		{"RowBinary", []string{`\N,,null`}, nil},
		{"RowBinaryWithNames", []string{"\x02\x01s\x02at"}, []string{"\x01\x01s", "\x02\x02at"}},
		{"RowBinaryWithDefaults", nil, []string{""}},
	} {
		for want, inputs := range map[bool][]string{false: c.supplied, true: c.omitted} {
			for _, data := range inputs {
				if got := f.OmittedIn(c.format, iotest.OneByteReader(strings.NewReader(data)), nil); got != want {
					t.Errorf("%s %.80q: omitted is %v", c.format, data, got)
				}
			}
		}
	}
}
