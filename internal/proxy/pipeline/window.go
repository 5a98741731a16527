package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/reads/timerange"
	"chproxy-dedup/internal/sql/sqltext"
)

// The reasons not to keep an answer that follow from the request or the reply.
const (
	inSession      reads.Unkept = "session"
	externalTables reads.Unkept = "external_tables"
	// movingRange is for an answer that is kept, but under a text that will not come again.
	movingRange reads.Unkept = "moving_time_off"
	tooLarge    reads.Unkept = "too_large"
	incomplete  reads.Unkept = "incomplete"
	turnedOff   reads.Unkept = "turned_off"
)

const (
	// clockSkew is how far a dashboard's "now" may be from the proxy's, on top of the window.
	clockSkew = 5 * time.Second
	// maxRangeBytes bounds the statements in which times are looked for.
	maxRangeBytes = 256 << 10
)

// sharing is how a read may share its answer with others.
type sharing struct {
	window time.Duration    // how old a kept answer may be without a check
	moving *timerange.Range // set if the answer to a slightly earlier range will do
	unkept reads.Unkept
	// sessionless is the statement that the answer is kept under.
	sessionless *statement.Statement

	dependencies  *reads.Dependencies
	check         *check // nil unless the read has passed one
	source        Source
	fromStates    string // the SQL that was sent in the plan's place, if any
	queryTime     time.Duration
	keptWithState bool
}

// mayShare reports whether the statement's answer may come from the cache, or go into it.
func (j *Job) mayShare() bool {
	return j.window > 0 || j.read != nil && j.read.Keepable && !j.Policy.DryRun
}

// separateFromRequest sets sessionless, or returns an *Unkeepable if the answer rests on more of the request than a key holds.
func (j *Job) separateFromRequest(ctx context.Context) error {
	if j.stmt.HasTables {
		return &reads.Unkeepable{Reason: externalTables, Cause: "it brings external tables"}
	}
	if j.sessionless == nil {
		j.sessionless = j.read.OutsideSession(ctx, j.stmt, j.text)
	}
	if j.sessionless == nil {
		return &reads.Unkeepable{Reason: inSession, Cause: "its session has state"}
	}
	return nil
}

// key separates users, roles, settings and wire formats, and whatever else is given.
func (j *Job) key(more ...string) answers.Key {
	return answers.KeyOf(j.sessionless, append(j.client.WireFormat(), more...)...)
}

// chooseWindow decides whether a planned read has a freshness window, or else why not.
func (j *Job) chooseWindow(ctx context.Context) {
	plan := j.read
	j.sharing = sharing{}
	switch {
	case j.text.Kind != sqltext.Select:
	case plan.Window == 0:
		j.unkept = plan.Unkept
	default:
		if unkeepable, ok := errors.AsType[*reads.Unkeepable](j.separateFromRequest(ctx)); ok {
			j.unkept = unkeepable.Reason
		} else {
			j.window = plan.Window
		}
	}
	if j.window == 0 || len(j.stmt.SQL) > maxRangeBytes {
		return
	}
	_, hasLimit := j.stmt.Setting("limit")
	found := timerange.Find(j.text, j.stmt.Params, cmp.Or(timerange.Zone(plan.Timezone), time.UTC))
	switch {
	case !found.EndsNear(time.Now(), j.window+clockSkew), found.Paged, hasLimit:
	case plan.MovingTime:
		j.moving = &found
	default:
		j.unkept = movingRange
	}
}

// windowRead says which answers may serve the statement by their age.
func (j *Job) windowRead() answers.Read {
	earliest := []time.Time{j.read.OldestAnswer(), j.pipeline.config.Answers.Writes.Last(j.stmt.Login.User, j.read.Reach())}
	if j.stmt.NoCache {
		earliest = append(earliest, j.pipeline.config.Catalog.Now())
	}
	read := answers.Read{
		Key: j.key(), Validator: j.read.Validator, Oldest: slices.MaxFunc(earliest, time.Time.Compare), Planned: j.began,
	}
	if j.moving != nil {
		timeless := *j.sessionless
		timeless.SQL, timeless.Params = j.moving.SQL, j.moving.Params
		read.Moving = &answers.Moving{Key: answers.KeyOf(&timeless, j.client.WireFormat()...), Range: *j.moving, Slack: j.window}
	}
	return read
}

// noteWindow is called as a statement ends, before its client has the last byte.
func (j *Job) noteWindow() {
	if j.insert != nil && j.upstream != nil {
		j.pipeline.config.Answers.Writes.Note(j.stmt.Login.User, j.insert.Reach())
	}
	if j.unkept != "" && j.refusal == nil && !j.cached {
		j.countUnkept(j.unkept)
	}
	switch lookups := j.pipeline.config.Metrics.CacheLookups; {
	case j.source == Fresh && j.window > 0:
		lookups.WithLabelValues("miss").Inc()
	case j.source != "":
		lookups.WithLabelValues(string(j.source)).Inc()
	}
}

func (j *Job) countUnkept(reason reads.Unkept) {
	j.pipeline.config.Metrics.CacheUnkept.WithLabelValues(string(reason)).Inc()
}
