package insert

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"

	"chproxy-dedup/internal/upstream/catalog"
)

// The token is a stored format: a retry may cross an upgrade of the proxy.
// docs/tokens.md specifies it. A change to what is hashed, or to the pins,
// needs a new version.
const (
	tokenVersion       = "chproxy-dedup-v1"
	contentTokenPrefix = tokenVersion + "-"
	requestTokenPrefix = "chproxy-dedup-request-"
)

// identity is everything that decides what an insert stores.
type identity struct {
	salt, queryID, user string
	removals            string // empty unless rows were removed from a table that the insert reaches
	table               catalog.Name
	format              string // in lower case
	columns             []catalog.Column
	timezone            string
	settings, params    map[string]string
	data                []byte // the digest's sum
}

func (id identity) token() string {
	var fields []byte
	add := func(values ...string) {
		fields = binary.BigEndian.AppendUint64(fields, uint64(len(values)))
		for _, value := range values {
			fields = append(binary.BigEndian.AppendUint64(fields, uint64(len(value))), value...)
		}
	}
	add(tokenVersion, id.salt, id.queryID, id.user, id.table.Database, id.table.Table, id.format, id.timezone)
	var columns []string
	for _, column := range id.columns {
		columns = append(columns, column.Name, column.Type, column.DefaultExpression)
	}
	add(columns...)
	add(sortedPairs(id.settings)...)
	add(sortedPairs(id.params)...)
	add(string(id.data))
	if id.removals != "" {
		add(id.removals)
	}
	sum := sha256.Sum256(fields)
	return contentTokenPrefix + hex.EncodeToString(sum[:])
}

func sortedPairs(values map[string]string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name, values[name])
	}
	return pairs
}

func requestToken() string { return requestTokenPrefix + rand.Text() }
