package pipeline

import (
	"cmp"
	"slices"
	"time"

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
)

const (
	// clockSkew is how far a dashboard's "now" may be from the proxy's, on top of the window.
	clockSkew = 5 * time.Second
	// maxRangeBytes bounds the statements in which times are looked for.
	maxRangeBytes = 256 << 10
)

// chooseWindow decides whether a planned read may share an answer, or else why not.
func (j *Job) chooseWindow() {
	plan := j.read
	j.window, j.unkept, j.moving = 0, "", nil
	switch {
	case j.text.Kind != sqltext.Select:
	case plan.Window == 0:
		j.unkept = plan.Unkept
	case j.stmt.Session != nil:
		j.unkept = inSession
	case j.stmt.HasTables:
		j.unkept = externalTables
	default:
		j.window = plan.Window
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

// sharedRead says which answers may serve the statement.
func (j *Job) sharedRead() answers.Read {
	format := j.client.WireFormat()
	earliest := []time.Time{j.read.OldestAnswer(), j.pipeline.config.Answers.Writes.Last(j.stmt.Login.User, j.read.Reach())}
	if j.stmt.NoCache {
		earliest = append(earliest, j.pipeline.config.Catalog.Now())
	}
	read := answers.Read{
		Key: answers.KeyOf(j.stmt, format...), Validator: j.read.Validator, Oldest: slices.MaxFunc(earliest, time.Time.Compare), Planned: j.began,
	}
	if j.moving != nil {
		timeless := *j.stmt
		timeless.SQL, timeless.Params = j.moving.SQL, j.moving.Params
		read.Moving = &answers.Moving{Key: answers.KeyOf(&timeless, format...), Range: *j.moving, Slack: j.window}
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
}

func (j *Job) countUnkept(reason reads.Unkept) {
	j.pipeline.config.Metrics.CacheUnkept.WithLabelValues(string(reason)).Inc()
}
