package insert

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"

	"chproxy-dedup/internal/upstream/catalog"
)

func sumOf(blocks ...string) []byte {
	d := newDigest()
	for _, block := range blocks {
		d.write([]byte(block))
		d.endBlock()
	}
	return d.sum()
}

func example() identity {
	return identity{
		salt: "salt", queryID: "id", user: "ingest", table: catalog.Name{Database: "shop", Table: "events"}, format: "tsv", timezone: "UTC",
		columns:  []catalog.Column{{Name: "id", Type: "UInt64"}, {Name: "at", Type: "DateTime", DefaultExpression: "now()"}},
		settings: map[string]string{"input_format_null_as_default": "0", "date_time_input_format": "basic"},
		params:   map[string]string{"x": "1"},
		data:     sumOf("1\t2026-01-01 00:00:00\n"),
	}
}

// A change of this value makes every retry across an upgrade a duplicate.
func TestTokenFollowsItsSpecification(t *testing.T) {
	const want = "chproxy-dedup-v1-e69563e13f1d544207e174c9ae9169af14877aa1158ab9315fecfc686ca3d50e"
	if got := example().token(); got != want {
		t.Errorf("the token is %s", got)
	}
}

func TestEveryPartOfAnInsertChangesItsToken(t *testing.T) {
	seen := map[string]string{example().token(): "nothing"}
	for name, change := range map[string]func(*identity){
		"salt":           func(id *identity) { id.salt = "" },
		"query id":       func(id *identity) { id.queryID = "" },
		"field boundary": func(id *identity) { id.salt, id.queryID = "salti", "d" },
		"removal":        func(id *identity) { id.removals = "shop.events deleted 3 3" },
		"user":           func(id *identity) { id.user = "other" },
		"database":       func(id *identity) { id.table.Database = "other" },
		"table":          func(id *identity) { id.table.Table = "other" },
		"format":         func(id *identity) { id.format = "csv" },
		"time zone":      func(id *identity) { id.timezone = "Asia/Tokyo" },
		"column order":   func(id *identity) { slices.Reverse(id.columns) },
		"column type":    func(id *identity) { id.columns[0].Type = "Int64" },
		"default":        func(id *identity) { id.columns[1].DefaultExpression = "0" },
		"setting":        func(id *identity) { id.settings["date_time_input_format"] = "best_effort" },
		"parameter":      func(id *identity) { id.params["x"] = "2" },
		"list boundary":  func(id *identity) { id.settings["x"], id.params = "1", nil },
		"data":           func(id *identity) { id.data = sumOf("2\t2026-01-01 00:00:00\n") },
		"blocks":         func(id *identity) { id.data = sumOf("1\t", "2026-01-01 00:00:00\n") },
	} {
		id := example()
		change(&id)
		if other, shared := seen[id.token()]; shared {
			t.Errorf("a change of %s gives the token of %s", name, other)
		}
		seen[id.token()] = name
	}
}

func TestDigestDoesNotDependOnHowDataArrives(t *testing.T) {
	data := bytes.Repeat([]byte("0123456"), pieceSize)
	inner := sha256.Sum256(data)
	want := sha256.Sum256(inner[:])
	for _, size := range []int{1000, pieceSize - 1, pieceSize, len(data)} {
		d := newDigest()
		for piece := range slices.Chunk(data, size) {
			d.write(piece)
		}
		if d.endBlock(); !bytes.Equal(d.sum(), want[:]) {
			t.Errorf("pieces of %d bytes give another sum", size)
		}
	}
}
