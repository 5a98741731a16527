package drops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// maxSamples bounds the query ids whose entries are to prove that the log is whole.
const maxSamples = 200

// droppedQuery lists the inserts and flushes with dropped blocks, and the samples. written_rows counts dropped rows too.
const droppedQuery = `SELECT [query_kind, initial_query_id,
  toString(dateDiff('microsecond', initial_query_start_time_microseconds, now64(6))),
  toString(greatest(ProfileEvents['DuplicatedAsyncInserts'] + ProfileEvents['SelfDuplicatedAsyncInserts'],
   ProfileEvents['DuplicatedInsertedBlocks'] > 0) AS repeats)] AS fields
 FROM %s WHERE %s AND type = 'QueryFinish' AND query_kind IN ('Insert', 'AsyncInsertFlush')
  AND (repeats > 0 OR initial_query_id IN (%s))`

const batchesQuery = `SELECT [flush_query_id, query_id, toString(dateDiff('microsecond', event_time_microseconds, now64(6)))] AS fields
 FROM %s WHERE %s AND flush_query_id IN (%s)`

type deniedKey struct {
	Log
	view *catalog.View
}

// lookUp counts the drops among inserts, and returns the inserts that the log may yet tell of.
func (d *Watcher) lookUp(ctx context.Context, key Log, inserts []*watched) (open []*watched) {
	c := logCheck{watcher: d, key: key, began: time.Now(), byID: map[string][]*watched{}, samples: map[string]*watched{}}
	for _, insert := range inserts {
		c.byID[insert.QueryID] = append(c.byID[insert.QueryID], insert)
		c.age = max(c.age, time.Since(insert.Began))
		if _, sampled := c.samples[insert.User]; c.isRipe(insert) && (sampled || len(c.samples) < maxSamples) {
			c.samples[insert.User] = insert
		}
	}
	spot := BlindSpot{
		notAsked, "the writer's max_concurrent_queries_for_user leaves the proxy no query of its own",
		"Give the policy a `catalog` account",
	}
	// Without an account, any one writer that may read the log will do.
	tried := map[*catalog.View]bool{nil: true}
	for _, insert := range slices.Backward(inserts) {
		if tried[insert.View] {
			continue
		}
		tried[insert.View] = true
		if until, _ := d.denied.Get(deniedKey{key, insert.View}); time.Now().Before(until) {
			spot = key.missingGrant()
			continue
		}
		err := c.run(ctx, systables.Source{View: insert.View, Upstream: key.Upstream})
		if !catalog.Forbidden(err) {
			return c.stillOpen(inserts, err)
		}
		spot = key.missingGrant()
		d.denied.Add(deniedKey{key, insert.View}, time.Now().Add(systables.DeniedPause))
	}
	d.giveUp(spot, inserts...)
	return nil
}

// table returns what to select one of the server's logs from.
func (k Log) table(name string) string {
	if k.Cluster == "" {
		return "system." + name
	}
	return "clusterAllReplicas(" + sqltext.QuoteString(k.Cluster) + ", system." + name + ")"
}

func (k Log) missingGrant() BlindSpot {
	grant := "SELECT ON system.query_log, SELECT ON system.asynchronous_insert_log"
	if k.Cluster != "" {
		grant += ", REMOTE ON *.*"
	}
	return BlindSpot{notGranted, "the proxy may not read the server's logs", systables.GrantRemedy(grant)}
}

// logCheck is one look at a log.
type logCheck struct {
	watcher *Watcher
	key     Log
	began   time.Time
	age     time.Duration // of the oldest insert
	byID    map[string][]*watched
	// samples holds each user's newest ripe insert. If the log has that, it is taken to have the earlier ones.
	samples map[string]*watched
	logged  map[string]bool
	taken   map[*watched]bool // by an entry of the log
}

func (c *logCheck) isRipe(insert *watched) bool { return insert.loggableFor(c.began) >= loggedWithin }

func (c *logCheck) run(ctx context.Context, at systables.Source) error {
	ids := []string{""}
	for _, insert := range c.samples {
		ids = append(ids, insert.QueryID)
	}
	asked := time.Now()
	rows, err := at.Rows(ctx, fmt.Sprintf(droppedQuery, c.key.table("query_log"), systables.Within(c.age), systables.List(ids)))
	if err != nil {
		return err
	}
	c.logged, c.taken = map[string]bool{}, map[*watched]bool{}
	answered, flushes := time.Now(), map[string]int64{}
	for _, row := range rows {
		kind, id, repeats := row[0], row[1], systables.Number(row[3])
		c.logged[id] = true
		switch {
		case repeats == 0:
		case kind == "AsyncInsertFlush":
			flushes[id] = repeats
		default:
			if insert := c.take(id, row[2], asked, answered); insert != nil && !insert.settled {
				c.watcher.count(insert, id)
			}
		}
	}
	if len(flushes) == 0 {
		return nil
	}
	return c.countBatches(ctx, at, flushes)
}

// take finds the insert behind an entry that was so many microseconds old between asked and answered.
// A retry may have the query id of its first attempt, here or at another instance.
func (c *logCheck) take(id, age string, asked, answered time.Time) (found *watched) {
	ago := -time.Duration(systables.Number(age)) * time.Microsecond
	for _, insert := range c.byID[id] {
		overlaps := !insert.ended.Before(asked.Add(ago)) && !insert.Began.After(answered.Add(ago))
		if overlaps && !c.taken[insert] && (found == nil || !found.settled) {
			found = insert
		}
	}
	if found != nil {
		c.taken[found] = true
	}
	return found
}

func (c *logCheck) countBatches(ctx context.Context, at systables.Source, flushes map[string]int64) error {
	// The chunks keep the query under max_query_size.
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(flushes)), 2000) {
		asked := time.Now()
		rows, err := at.Rows(ctx, fmt.Sprintf(batchesQuery, c.key.table("asynchronous_insert_log"), systables.Within(c.age), systables.List(ids)))
		if err != nil {
			return err
		}
		answered, ours, sizes := time.Now(), map[string][]*watched{}, map[string]int{}
		for _, row := range rows {
			sizes[row[0]]++
			if insert := c.take(row[1], row[2], asked, answered); insert != nil {
				ours[row[0]] = append(ours[row[0]], insert)
			}
		}
		for flush, inserts := range ours {
			// Each check must pick the same ones.
			slices.SortFunc(inserts, func(a, b *watched) int { return a.ended.Compare(b.ended) })
			c.countBatch(flush, inserts, sizes[flush], int(flushes[flush]))
		}
	}
	return nil
}

// countBatch counts the dropped inserts of a batch of the given size. The server
// does not name them, and counts each once for every table and partition.
func (c *logCheck) countBatch(flush string, ours []*watched, size, repeats int) {
	tables := max(ours[0].Tables, 1)
	dropped := min(len(ours), (repeats+tables-1)/tables)
	for _, insert := range ours[:dropped] {
		switch {
		case insert.settled:
		case dropped == size:
			c.watcher.count(insert, insert.QueryID)
		default:
			c.watcher.count(insert, flush)
		}
	}
}

// stillOpen gives up on the inserts that the log should have had long ago.
func (c *logCheck) stillOpen(inserts []*watched, failure error) (open []*watched) {
	spot := BlindSpot{
		NotLogged, "the server's logs lack the inserts",
		"Turn query_log and asynchronous_insert_log on, flush them every few seconds, and give each server an upstream of its own",
	}
	patience := lostAfter
	if ch.IsErr(failure, proto.ErrUnknownTable) {
		patience = loggedWithin // the server makes a log when it first flushes it
	} else if failure != nil {
		spot = BlindSpot{notAsked, "the query for the server's logs failed", "Check the server"}
	}
	for _, insert := range inserts {
		sample := c.samples[insert.User]
		switch {
		case failure == nil && c.isRipe(insert) && (sample == nil || c.logged[sample.QueryID]):
		case insert.loggableFor(c.began) >= patience && !errors.Is(failure, context.Canceled):
			c.watcher.giveUp(spot, insert)
		default:
			open = append(open, insert)
		}
	}
	return open
}
