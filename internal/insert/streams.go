package insert

import (
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// graphAge is how old the check of the view graph may be for an insert in a stream.
	graphAge = time.Second
	// A table has freshChecks to spend, and earns another each freshCheckEvery.
	freshChecks     = 3
	freshCheckEvery = 10 * time.Second
	maxTables       = 16384
)

// streams tells a steady stream of inserts, which shares its checks of the server,
// from a script that inserts, changes a table past the proxy, and inserts again.
type streams struct {
	// paidUntil is when a table will have earned back all of its fresh checks.
	paidUntil *lru.Cache[catalog.Name, time.Time]
}

func newStreams() *streams { return &streams{newLRU[catalog.Name, time.Time](maxTables)} }

// flows reports whether an insert is part of a stream. If it is not, it has spent a fresh check.
func (s *streams) flows(table catalog.Name, now time.Time) bool {
	paidUntil, _ := s.paidUntil.Get(table)
	debt := max(paidUntil.Sub(now), 0)
	if debt > (freshChecks-1)*freshCheckEvery {
		return true
	}
	// The names may be slices of a long statement, which must not be kept alive.
	table = catalog.Name{Database: strings.Clone(table.Database), Table: strings.Clone(table.Table)}
	s.paidUntil.Add(table, now.Add(debt+freshCheckEvery))
	return false
}
