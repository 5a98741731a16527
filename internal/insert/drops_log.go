package insert

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// The reasons of blind spots.
const (
	notGranted = "not_granted"
	notLogged  = "not_logged"
	notAsked   = "not_asked"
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
 FROM system.asynchronous_insert_log WHERE %s AND flush_query_id IN (%s)`

type deniedKey struct {
	logKey
	view *catalog.View
}

type denial struct {
	until time.Time
	spot  blindSpot
}

// lookUp counts the drops among inserts, and returns the inserts that the log may yet tell of.
func (d *drops) lookUp(ctx context.Context, key logKey, inserts []*watched) (open []*watched) {
	c := logCheck{drops: d, key: key, began: time.Now(), byID: map[string][]*watched{}, samples: map[string]*watched{}}
	for _, insert := range inserts {
		c.byID[insert.queryID] = append(c.byID[insert.queryID], insert)
		c.age = max(c.age, time.Since(insert.began))
		if _, sampled := c.samples[insert.user]; c.isRipe(insert) && (sampled || len(c.samples) < maxSamples) {
			c.samples[insert.user] = insert
		}
	}
	spot := blindSpot{
		notAsked, "the writer's max_concurrent_queries_for_user leaves the proxy no query of its own",
		"Give the policy a `catalog` account",
	}
	// Without an account, any one writer that may read the log will do.
	tried := map[*catalog.View]bool{nil: true}
	for _, insert := range slices.Backward(inserts) {
		if tried[insert.view] {
			continue
		}
		tried[insert.view] = true
		if last, ok := d.denied.Get(deniedKey{key, insert.view}); ok && time.Now().Before(last.until) {
			spot = last.spot
			continue
		}
		err := c.run(ctx, place{insert.view, key.upstream})
		if !catalog.Forbidden(err) {
			return c.stillOpen(inserts, err)
		}
		spot = key.missingGrant()
		d.denied.Add(deniedKey{key, insert.view}, denial{time.Now().Add(deniedPause), spot})
	}
	d.giveUp(spot, inserts...)
	return nil
}

func (k logKey) missingGrant() blindSpot {
	grant := "SELECT ON system.query_log, SELECT ON system.asynchronous_insert_log"
	if k.cluster != "" {
		grant += ", REMOTE ON *.*"
	}
	return blindSpot{notGranted, "the proxy may not read the server's logs", grantRemedy(grant)}
}

// logCheck is one look at a log.
type logCheck struct {
	drops *drops
	key   logKey
	began time.Time
	age   time.Duration // of the oldest insert
	byID  map[string][]*watched
	// samples holds each user's newest ripe insert. If the log has that, it is taken to have the earlier ones.
	samples map[string]*watched
	logged  map[string]bool
	taken   map[*watched]bool // by an entry of the log
}

func (c *logCheck) isRipe(insert *watched) bool { return c.began.Sub(insert.due) >= loggedWithin }

func (c *logCheck) run(ctx context.Context, at place) error {
	ids := []string{""}
	for _, insert := range c.samples {
		ids = append(ids, insert.queryID)
	}
	log := "system.query_log"
	if c.key.cluster != "" {
		log = "clusterAllReplicas(" + sqltext.QuoteString(c.key.cluster) + ", system.query_log)"
	}
	asked := time.Now()
	rows, err := at.rows(ctx, fmt.Sprintf(droppedQuery, log, logFilter(c.age), quoteAll(ids)))
	if err != nil {
		return err
	}
	c.logged, c.taken = map[string]bool{}, map[*watched]bool{}
	answered, flushes := time.Now(), map[string]int64{}
	for _, row := range rows {
		kind, id, repeats := row[0], row[1], number(row[3])
		c.logged[id] = true
		switch {
		case repeats == 0:
		case kind == "AsyncInsertFlush":
			flushes[id] = repeats
		default:
			if insert := c.take(id, row[2], asked, answered); insert != nil && !insert.settled {
				c.drops.count(insert, Drop{QueryID: id})
			}
		}
	}
	if len(flushes) == 0 {
		return nil
	}
	return c.blameBatches(ctx, at, flushes)
}

// take finds the insert behind an entry that was so many microseconds old between asked and answered.
// A retry may have the query id of its first attempt, here or at another instance.
func (c *logCheck) take(id, age string, asked, answered time.Time) (found *watched) {
	ago := -time.Duration(number(age)) * time.Microsecond
	for _, insert := range c.byID[id] {
		overlaps := !insert.ended.Before(asked.Add(ago)) && !insert.began.After(answered.Add(ago))
		if overlaps && !c.taken[insert] && (found == nil || !found.settled) {
			found = insert
		}
	}
	if found != nil {
		c.taken[found] = true
	}
	return found
}

func (c *logCheck) blameBatches(ctx context.Context, at place, flushes map[string]int64) error {
	// The chunks keep the query under max_query_size.
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(flushes)), 2000) {
		asked := time.Now()
		rows, err := at.rows(ctx, fmt.Sprintf(batchesQuery, logFilter(c.age), quoteAll(ids)))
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
			c.blame(flush, inserts, sizes[flush], int(flushes[flush]))
		}
	}
	return nil
}

// blame names the dropped inserts of a batch. The server only counts them, once for each table and partition.
func (c *logCheck) blame(flush string, ours []*watched, size, repeats int) {
	suspects := slices.DeleteFunc(slices.Clone(ours), func(insert *watched) bool { return !insert.repeat })
	dropped := min(len(suspects), repeats)
	certain := dropped == len(suspects)
	if len(suspects) == 0 {
		stores := max(ours[0].stores, 1)
		suspects, dropped = ours, min(len(ours), (repeats+stores-1)/stores)
		certain = dropped == size
	}
	var among []string
	for _, insert := range suspects[:min(len(suspects), maxRecent)] {
		among = append(among, insert.queryID)
	}
	for _, insert := range suspects {
		if insert.settled {
			dropped--
		}
	}
	for _, insert := range suspects {
		switch {
		case insert.settled || dropped <= 0:
			continue
		case certain:
			c.drops.count(insert, Drop{QueryID: insert.queryID})
		default:
			c.drops.count(insert, Drop{QueryID: flush, Among: among})
		}
		dropped--
	}
}

// stillOpen gives up on the inserts that the log should have had long ago.
func (c *logCheck) stillOpen(inserts []*watched, failure error) (open []*watched) {
	spot := blindSpot{
		notLogged, "the server's logs lack the inserts",
		"Turn query_log and asynchronous_insert_log on, flush them every few seconds, and give each server an upstream of its own",
	}
	patience := lostAfter
	if ch.IsErr(failure, proto.ErrUnknownTable) {
		patience = loggedWithin // the server makes a log when it first flushes it
	} else if failure != nil {
		spot = blindSpot{notAsked, "the query for the server's logs failed", "Check the server"}
	}
	for _, insert := range inserts {
		sample := c.samples[insert.user]
		switch {
		case failure == nil && c.isRipe(insert) && (sample == nil || c.logged[sample.queryID]):
		case c.began.Sub(insert.due) >= patience && !errors.Is(failure, context.Canceled):
			c.drops.giveUp(spot, insert)
		default:
			open = append(open, insert)
		}
	}
	return open
}
