// Package token is the stored format of the proxy's deduplication tokens: what is
// hashed, and the settings that go with it. docs/inserts.md specifies both. A retry
// may cross an upgrade of the proxy, so a change to either needs a new version.
package token

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"

	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// Setting carries a token to the server.
	Setting = "insert_deduplication_token"

	version       = "chproxy-dedup-v1"
	requestPrefix = "chproxy-dedup-request-"
)

// Identity is everything that decides what an insert stores.
type Identity struct {
	Salt, QueryID, User string
	Removals            string // empty unless rows were removed from a table that the insert reaches
	Table               catalog.Name
	Format              string // in lower case
	Columns             []catalog.Column
	Timezone            string
	Settings, Params    map[string]string
	Data                []byte // from [Digest.Sum]
}

// Token returns the content token.
func (id Identity) Token() string {
	fields := make([]byte, 0, 512)
	add := func(values ...string) {
		fields = binary.BigEndian.AppendUint64(fields, uint64(len(values)))
		for _, value := range values {
			fields = append(binary.BigEndian.AppendUint64(fields, uint64(len(value))), value...)
		}
	}
	add(version, id.Salt, id.QueryID, id.User, id.Table.Database, id.Table.Table, id.Format, id.Timezone)
	var columns []string
	for _, column := range id.Columns {
		columns = append(columns, column.Name, column.Type, column.DefaultExpression)
	}
	add(columns...)
	add(sortedPairs(id.Settings)...)
	add(sortedPairs(id.Params)...)
	add(string(id.Data))
	if id.Removals != "" {
		add(id.Removals)
	}
	sum := sha256.Sum256(fields)
	return version + "-" + hex.EncodeToString(sum[:])
}

func sortedPairs(values map[string]string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name, values[name])
	}
	return pairs
}

// Request returns a token that no other insert has.
func Request() string { return requestPrefix + rand.Text() }
