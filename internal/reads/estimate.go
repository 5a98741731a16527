package reads

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/rewrite"
)

// Thresholds say when a form that narrows the keys beats the plain one.
type Thresholds struct {
	// MinRows is the least that the plain form must read.
	MinRows uint64
	// Share is, for each form, the part of those rows that the candidates must stay below.
	Share map[rewrite.Form]float64
}

// DefaultThresholds come from measurements on ten million keys. Candidate keys
// save half at a share of 0.001, and cost more than they save at 0.2. Top keys
// look each candidate up twice.
func DefaultThresholds() Thresholds {
	return Thresholds{MinRows: 200_000, Share: map[rewrite.Form]float64{rewrite.CandidateKeys: 0.002, rewrite.TopKeys: 0.0001}}
}

const (
	// An estimate is renewed once its statements have run this many times as
	// long as it took. So it adds a fixed small share to their cost, and a
	// choice that has turned bad ends soonest.
	renewalRatio = 25
	// smallDiscount stretches that while the statements read too little for any choice to matter.
	smallDiscount = 20
	// estimateTimeout bounds the wait of the statement that an estimate is made for.
	estimateTimeout = 5 * time.Second
)

// offerKey is the nth offer made for a shape.
type offerKey struct {
	shape shape
	form  rewrite.Form
	nth   int
}

// estimate is the choice for one offer.
type estimate struct {
	cheaper bool
	// smallBelow is MinRows if the plain form read fewer, and otherwise 0.
	smallBelow uint64
	// credit is the running time, in nanoseconds, that is left until renewal.
	credit atomic.Int64
	// renewing lets one statement renew it, while the others go on using it.
	renewing atomic.Bool
}

func (e *estimate) due() bool { return e.credit.Load() <= 0 }

func (e *estimate) observe(elapsed time.Duration, rowsRead uint64) {
	if rowsRead < e.smallBelow {
		elapsed /= smallDiscount
	}
	e.credit.Add(-int64(elapsed))
}

func (e *environment) cheaper(offer rewrite.Offer) bool {
	key := offerKey{e.shape, offer.Form, len(e.basis.estimates)}
	known, ok := e.estimates.Get(key)
	if !ok || known.due() && known.renewing.CompareAndSwap(false, true) {
		began := time.Now()
		known = e.estimate(offer)
		known.credit.Store(int64(renewalRatio * time.Since(began)))
		e.estimates.Add(key, known)
	}
	e.basis.estimates = append(e.basis.estimates, known)
	return known.cheaper
}

// estimate counts the candidates, and stops as soon as there are too many.
// Any failure leaves the plain form, which is just as exact.
func (e *environment) estimate(offer rewrite.Offer) *estimate {
	bounded := *e
	var cancel context.CancelFunc
	bounded.ctx, cancel = context.WithTimeout(e.ctx, estimateTimeout)
	defer cancel()

	const rowsColumn = 3 // after database, table and parts
	scanned, ok := bounded.count("EXPLAIN ESTIMATE "+offer.Scan, rowsColumn)
	tooMany := uint64(float64(scanned) * e.thresholds.Share[offer.Form])
	if !ok || scanned < e.thresholds.MinRows || tooMany == 0 {
		return &estimate{smallBelow: e.thresholds.MinRows}
	}
	candidates, ok := bounded.count(fmt.Sprintf("SELECT count() FROM (%s LIMIT %d)", offer.Candidates, tooMany), 0)
	return &estimate{cheaper: ok && candidates < tooMany}
}

func (e *environment) count(sql string, column int) (uint64, bool) {
	rows, err := e.ask(catalog.Query{SQL: e.withParams(sql), Database: e.database})
	if err != nil || len(rows) != 1 || len(rows[0]) <= column {
		return 0, false
	}
	n, err := strconv.ParseUint(rows[0][column], 10, 64)
	return n, err == nil
}

// withParams writes the statement's parameters into a query of the planner's own.
func (e *environment) withParams(sql string) string {
	text := sqltext.Scan(sql)
	var whole strings.Builder
	var copied int32
	for i := 0; i < len(text.Tokens); i++ {
		if !text.IsParam(i) {
			continue
		}
		last := text.Closing(i)
		value, _, _ := e.stmt.Param(e.ctx, text.Value(i+1)) // without it the query fails, like the statement
		kind := sql[text.At(i+2).End:text.At(last).Start]
		fmt.Fprintf(&whole, "%sCAST(%s, %s)", sql[copied:text.At(i).Start], sqltext.QuoteString(sqltext.Unescape(value)), sqltext.QuoteString(kind))
		copied, i = text.At(last).End, last
	}
	return whole.String() + sql[copied:]
}
