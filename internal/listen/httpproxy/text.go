package httpproxy

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

const (
	shortTextBytes = 1 << 10
	// valuesLookahead is how much VALUES data is searched for a subquery before
	// the statement is decided. The rest streams: see valuesGuard.
	valuesLookahead = 1 << 20
	// shortValuesLookahead takes its place while the user's memory is short.
	shortValuesLookahead = 32 << 10
)

// textReader holds the start of a stream that is a statement, or an INSERT and its data.
type textReader struct {
	text  []byte
	rest  io.Reader
	job   *pipeline.Job
	ended bool
	other bool // the first word rules out an INSERT
	// charged is what the text has taken of the budget, and prepaid the part that it has yet to grow into.
	charged, prepaid int
}

// textLimit is how far a statement is read.
func textLimit(job *pipeline.Job) int { return int(job.Policy.Limits.MaxQueryBytes) }

// readText separates the statement from an INSERT's data. The stream is start, then rest.
func (r *request) readText(start []byte, rest io.Reader, job *pipeline.Job) error {
	reader := textReader{text: start, rest: rest, job: job}
	insert, err := reader.findData()
	if err == nil && insert != nil && strings.EqualFold(insert.Format, "Values") {
		insert, err = reader.searchValues(insert)
		r.unseenValues = insert != nil && !reader.ended
	}
	if err != nil {
		return err
	}
	end := len(reader.text)
	if insert != nil {
		end = insert.DataStart
		// Once the data has passed, only the statement's copy is held.
		surplus := int64(max(0, reader.charged-end))
		release := func() { job.Memory.Give(surplus) }
		r.data = io.MultiReader(bytes.NewReader(reader.text[end:]), onRead(release), rest)
	}
	if end > textLimit(job) {
		return job.TooLarge()
	}
	r.statement.SQL = string(reader.text[:end])
	return nil
}

// findData reads until it is certain where an INSERT's data begins. It returns
// nil at the stream's end or past the limit. A short text is looked at after
// every read, so that a slow upload is not held up; a long one only as it doubles.
func (t *textReader) findData() (*sqltext.InsertClause, error) {
	for {
		var insert *sqltext.InsertClause
		if !t.other && len(t.text) > 0 {
			if err := t.job.Look(string(t.text), func(text *sqltext.Text) { insert = t.settledInsert(text) }); err != nil {
				return nil, err
			}
		}
		if insert != nil || t.ended || len(t.text) > textLimit(t.job) {
			return insert, nil
		}
		goal := 2 * len(t.text)
		if len(t.text) < shortTextBytes {
			goal = len(t.text) + 1
		}
		if err := t.readTo(min(goal, textLimit(t.job)+1)); err != nil {
			return nil, err
		}
	}
}

// searchValues returns nil if the data has a subquery. That is a read, so the
// data then counts as part of the statement.
func (t *textReader) searchValues(insert *sqltext.InsertClause) (*sqltext.InsertClause, error) {
	err := t.readTo(insert.DataStart + shortValuesLookahead)
	if err == nil && !t.ended {
		err = t.job.Memory.Authenticate()
	}
	if err == nil && !t.ended && t.job.Memory.TakeSpare(valuesLookahead) {
		t.charged, t.prepaid = t.charged+valuesLookahead, valuesLookahead
		err = t.readTo(insert.DataStart + valuesLookahead)
	}
	if err != nil {
		return nil, err
	}
	var values sqltext.Values
	_, _ = values.Write(t.text[insert.DataStart:])
	if values.HasSubquery() {
		return nil, t.readTo(textLimit(t.job) + 1)
	}
	return insert, nil
}

// onRead is an empty reader that tells when its turn has come.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func (t *textReader) readTo(length int) error {
	for len(t.text) < length && !t.ended {
		if len(t.text) == cap(t.text) {
			more := max(shortTextBytes, min(len(t.text), length-len(t.text)))
			due := max(0, more-t.prepaid)
			if err := t.job.Memory.Take(int64(due)); err != nil {
				return err
			}
			t.charged, t.prepaid = t.charged+due, t.prepaid-(more-due)
			t.text = slices.Grow(t.text, more)
		}
		n, err := t.rest.Read(t.text[len(t.text):cap(t.text)])
		t.text, t.ended = t.text[:len(t.text)+n], err == io.EOF
		if err != nil && !t.ended {
			return err
		}
	}
	return nil
}

// settledInsert returns an INSERT whose data begins at a place that no further text can move.
func (t *textReader) settledInsert(text *sqltext.Text) *sqltext.InsertClause {
	t.other = text.NeverInsert()
	if text.DataStartSettled() || t.ended && text.Insert != nil && text.Insert.DataStart >= 0 {
		return text.Insert
	}
	return nil
}

// valuesGuard fails VALUES data at a subquery, before the server gets it. It
// would be a read that no policy was applied to.
type valuesGuard struct {
	data   io.Reader
	values sqltext.Values
}

func (g *valuesGuard) Read(p []byte) (int, error) {
	n, err := g.data.Read(p)
	if _, _ = g.values.Write(p[:n]); g.values.HasSubquery() {
		return 0, statement.LateSubquery.Because("the VALUES have a subquery after their first rows, too late to apply the policy to it")
	}
	return n, err
}
