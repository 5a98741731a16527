package insert

import (
	"slices"
	"testing"

	"chproxy-dedup/internal/catalog"
)

func TestOmittedFieldIsFoundWhereverTheDataIsCut(t *testing.T) {
	columns := []catalog.Column{{Name: "id"}, {Name: "at"}}
	for _, c := range []struct {
		format, data string
		want         bool
	}{
		{"TSV", "1\t2\n3\t\n", false},
		{"TSV", "1\ta\\nb\n", false},
		{"TabSeparated", "1\t\\\\\\N\n", true},
		{"TSV", "\ufeffid\n1\n", true},
		{"TSV", "1\tid\nid\t1\n", false},
		{"CSV", "1,2\r\n3,\"\"\r\n", false},
		{"CSV", "1,2", false},
		{"CSV", ",2\n", true},
		{"CSV", "1,2\n3, \t\r\n", true},
		{"CSV", "1,2\n3,", true},
		{"CSV", "1,\\N\n", true},
		{"CSV", " \"AT\" ,id\n", true},
		{"Values", "(1, 'nul'), (2, 'l')", false},
		{"values", "(1,nnuLL)", true},
		{"RowBinary", "\\N,,null", false},
		{"RowBinaryWithDefaults", "", true},
		{"Native", "", true},
	} {
		for size := 1; size <= len(c.data)+1; size++ {
			o := watchOmissions(c.format, columns, nil)
			for piece := range slices.Chunk([]byte(c.data), size) {
				o.watch(piece)
			}
			if o.seen() != c.want {
				t.Errorf("%s %q in pieces of %d: %v", c.format, c.data, size, o.seen())
			}
		}
	}
}
