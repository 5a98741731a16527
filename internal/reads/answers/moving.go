package answers

import (
	"slices"
	"time"

	"chproxy-dedup/internal/reads/timerange"
)

const (
	maxMovingReads = 4096
	// maxRanges are remembered of one read, such as the last hour and the last day.
	maxRanges = 16
)

// Moving describes a read whose time range moves with the clock.
type Moving struct {
	// Key is that of the read without its times.
	Key   Key
	Range timerange.Range
	// Slack is how far each time may be from that of the read whose answer it gets.
	Slack time.Duration
}

// ranRange is a moving read that was sent to the server.
type ranRange struct {
	key   Key
	times []time.Time
}

// keyForLocked returns the key of an answer that may serve the read, kept or on its way, or else the read's own.
func (c *Cache) keyForLocked(read Read) Key {
	if read.Moving == nil {
		return read.Key
	}
	ranges, _ := c.ranges.Get(read.Moving.Key)
	for _, ran := range ranges {
		if read.Moving.Range.Follows(ran.times, read.Moving.Slack) && c.servesLocked(ran.key, read) {
			return ran.key
		}
	}
	return read.Key
}

// noteRangeLocked lets later reads find the answer of one that is about to run.
func (c *Cache) noteRangeLocked(read Read) {
	if read.Moving == nil {
		return
	}
	ranges, _ := c.ranges.Peek(read.Moving.Key)
	// Nobody will ask for an earlier range's own key again, so its answer would only take room.
	ranges = slices.DeleteFunc(ranges, func(ran ranRange) bool {
		answer, kept := c.stored.Peek(ran.key)
		if kept && c.clock.Now().Sub(answer.AsOf()) > read.Moving.Slack {
			kept = !c.stored.Remove(ran.key)
		}
		return !kept && c.flights[ran.key] == nil
	})
	ranges = slices.Insert(ranges, 0, ranRange{read.Key, read.Moving.Range.Times})
	c.ranges.Add(read.Moving.Key, ranges[:min(len(ranges), maxRanges)])
}
