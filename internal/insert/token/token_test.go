package token

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"chproxy-dedup/internal/upstream/catalog"
)

func sumOf(blocks ...string) []byte {
	d := NewDigest()
	for _, block := range blocks {
		d.Add([]byte(block))
		d.EndBlock()
	}
	return d.Sum()
}

func example() Identity {
	return Identity{
		Salt: "salt", QueryID: "id", User: "ingest", Table: catalog.Name{Database: "shop", Table: "events"}, Format: "tsv", Timezone: "UTC",
		Columns:  []catalog.Column{{Name: "id", Type: "UInt64"}, {Name: "at", Type: "DateTime", DefaultExpression: "now()"}},
		Settings: map[string]string{"input_format_null_as_default": "0", "date_time_input_format": "basic"},
		Params:   map[string]string{"x": "1"},
		Data:     sumOf("1\t2026-01-01 00:00:00\n"),
	}
}

// A change of this value makes every retry across an upgrade a duplicate.
func TestTokenFollowsItsSpecification(t *testing.T) {
	const want = "chproxy-dedup-v1-e69563e13f1d544207e174c9ae9169af14877aa1158ab9315fecfc686ca3d50e"
	if got := example().Token(); got != want {
		t.Errorf("the token is %s", got)
	}
}

func TestEveryPartOfAnInsertChangesItsToken(t *testing.T) {
	seen := map[string]string{example().Token(): "nothing"}
	for name, change := range map[string]func(*Identity){
		"salt":           func(id *Identity) { id.Salt = "" },
		"query id":       func(id *Identity) { id.QueryID = "" },
		"field boundary": func(id *Identity) { id.Salt, id.QueryID = "salti", "d" },
		"removal":        func(id *Identity) { id.Removals = "shop.events deleted 3 3" },
		"user":           func(id *Identity) { id.User = "other" },
		"database":       func(id *Identity) { id.Table.Database = "other" },
		"table":          func(id *Identity) { id.Table.Table = "other" },
		"format":         func(id *Identity) { id.Format = "csv" },
		"time zone":      func(id *Identity) { id.Timezone = "Asia/Tokyo" },
		"column order":   func(id *Identity) { slices.Reverse(id.Columns) },
		"column type":    func(id *Identity) { id.Columns[0].Type = "Int64" },
		"default":        func(id *Identity) { id.Columns[1].DefaultExpression = "0" },
		"setting":        func(id *Identity) { id.Settings["date_time_input_format"] = "best_effort" },
		"parameter":      func(id *Identity) { id.Params["x"] = "2" },
		"list boundary":  func(id *Identity) { id.Settings["x"], id.Params = "1", nil },
		"data":           func(id *Identity) { id.Data = sumOf("2\t2026-01-01 00:00:00\n") },
		"blocks":         func(id *Identity) { id.Data = sumOf("1\t", "2026-01-01 00:00:00\n") },
	} {
		id := example()
		change(&id)
		if other, shared := seen[id.Token()]; shared {
			t.Errorf("a change of %s gives the token of %s", name, other)
		}
		seen[id.Token()] = name
	}
}

func TestDigestDoesNotDependOnHowDataArrives(t *testing.T) {
	data := bytes.Repeat([]byte("0123456"), pieceSize)
	inner := sha256.Sum256(data)
	want := sha256.Sum256(inner[:])
	for _, size := range []int{1000, pieceSize - 1, pieceSize, len(data)} {
		d := NewDigest()
		for piece := range slices.Chunk(data, size) {
			d.Add(piece)
		}
		if d.EndBlock(); !bytes.Equal(d.Sum(), want[:]) {
			t.Errorf("pieces of %d bytes give another sum", size)
		}
	}
}

// The value was computed from docs/inserts.md with another implementation.
func TestTokenWithRemovalsFollowsItsSpecification(t *testing.T) {
	id := example()
	id.Removals = "shop.events deleted 8 8\nshop.events moved 1772323200000000"
	if got := id.Token(); got != "chproxy-dedup-v1-dcd2a372d09314f0ad7b54a82ea06ee68ffeb1a6ce8de9a74606878bfc9cdbb2" {
		t.Errorf("the token is %s", got)
	}
}

func TestPinsAndHashedSettingsAreStable(t *testing.T) {
	var pinned string
	for _, p := range pins {
		pinned += p.Name + "=" + p.Value + "\n"
	}
	got := fmt.Sprintf("%x", sha256.Sum256([]byte(pinned+harmless.String()+shaping.String())))
	if got != "50c006e7f49c953f4060425588140efaa95b18cc7c0a59d32e231a1d02862ac2" {
		t.Errorf("they have changed (%s), which needs a new version of the token", got)
	}
}
