package pipeline

import (
	"errors"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// What a statement takes in memory, beyond the text as it arrived.
const (
	scannedTokenBytes = 12
	// plannedTokenBytes covers the finder's and the rewrite's structures.
	plannedTokenBytes = 32
	// plannedCopies of the text are made while it is rewritten.
	plannedCopies = 3
)

// TooLarge is the refusal of a statement past the size limit.
func (j *Job) TooLarge() error {
	return statement.TooLarge.Because("the statement is longer than the limit of %d bytes", j.Policy.Limits.MaxQueryBytes)
}

// Look scans a text for a listener that has to find a statement's end. The result is valid during the call of see.
func (j *Job) Look(sql string, see func(*sqltext.Text)) error {
	cost := int64(sqltext.Measure(sql, len(sql)).Tokens) * scannedTokenBytes
	if err := j.Memory.Take(cost); err != nil {
		return err
	}
	defer j.Memory.Give(cost)
	see(sqltext.Scan(sql))
	return nil
}

// scan applies the size rule: an INSERT's data does not count, unless it is VALUES with a subquery.
func (j *Job) scan() error {
	sql, limit := j.stmt.SQL, int(j.Policy.Limits.MaxQueryBytes)
	size := sqltext.Measure(sql, limit)
	if size.Bytes > limit {
		return j.TooLarge()
	}
	// The text is copied once more on its way upstream.
	scanning := int64(size.Tokens)*scannedTokenBytes + int64(len(sql))
	// All is taken at once, since a statement that waited with its tokens would leave no room for another's plan.
	j.planningBytes = int64(size.Tokens)*plannedTokenBytes + syntax.TreeBytes(size.Tokens) + int64(size.Bytes)*plannedCopies
	err := j.Memory.Take(scanning + j.planningBytes)
	if shortage, ok := errors.AsType[*memory.Shortage](err); ok && shortage.Lasting {
		j.planningBytes, j.cannotPlan = 0, err
		err = j.Memory.Take(scanning)
	}
	if err == nil {
		j.text = sqltext.Scan(sql)
	}
	return err
}
