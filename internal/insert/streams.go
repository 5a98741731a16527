package insert

import (
	"context"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
)

const (
	// graphAge is how old the check of the view graph may be for an insert in a stream.
	graphAge = time.Second
	// checkLead is how long before its checks expire a stream renews them.
	checkLead = 150 * time.Millisecond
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
	renewals  *memo.Memo[stream, struct{}]
}

type stream struct {
	at    systables.Source
	table catalog.Name
}

func newStreams(lookups *memo.Group) *streams {
	return &streams{newLRU[catalog.Name, time.Time](maxTables), memo.New[stream, struct{}](lookups, maxTables)}
}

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

// renewChecks repeats in the background those checks of a stream that are about to expire, so that
// no insert waits for them. After a failure the next insert makes them itself, and reports it. That
// only saves time, so it is left out wherever it could take from the writer's limits.
func (s *sealed) renewChecks(at systables.Source) {
	if !s.inStream || s.token == "" || s.settings.isOn("max_concurrent_queries_for_user") || s.settings.isOn("max_sessions_for_user") {
		return
	}
	planner, graph, followsRemovals := s.planner, s.graph, s.kind != requestToken
	now, table := planner.catalog.Now(), graph.tables[0].Name
	planner.streams.renewals.Start(stream{at, table}, now.Add(-checkLead/3), func(ctx context.Context) (struct{}, error) {
		if at.View.Quota(ctx) != (catalog.Quota{}) {
			return struct{}{}, nil
		}
		soon := now.Add(checkLead)
		_, _ = at.View.TableSince(ctx, table, soon.Add(-graphAge)) // the same query confirms its views
		if followsRemovals {
			planner.removals.Prefetch(ctx, at, graph.windowed(), soon)
		}
		return struct{}{}, nil
	})
}
