package answers

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
)

// Key identifies a read. Equal keys may be given the same bytes.
type Key [sha256.Size]byte

// KeyOf covers the credentials, roles, database, SQL, parameters and settings
// of a statement, and nothing of its session. The listener adds whatever else shapes
// the reply's bytes, such as the revision and the compression.
func KeyOf(stmt *statement.Statement, wireFormat ...string) Key {
	text := make([]byte, 0, len(stmt.SQL)+512)
	add := func(fields ...string) {
		text = binary.AppendUvarint(text, uint64(len(fields)))
		for _, field := range fields {
			text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
		}
	}
	add(string(stmt.Protocol), stmt.Login.User, stmt.Login.Password, stmt.Login.QuotaKey, stmt.Database, stmt.SQL)
	add(stmt.Login.Roles...)
	add(wireFormat...)
	// Drivers send settings in the order of a map. Only that of equal names
	// counts, and the place of `profile`, which sets others.
	settings := stmt.Settings
	if _, ordered := stmt.Setting("profile"); !ordered {
		settings = slices.SortedStableFunc(slices.Values(settings), func(a, b statement.Setting) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, setting := range settings {
		add("setting", setting.Name, setting.Value)
	}
	for _, name := range slices.Sorted(maps.Keys(stmt.Params)) {
		add("parameter", name, stmt.Params[name])
	}
	return sha256.Sum256(text)
}
