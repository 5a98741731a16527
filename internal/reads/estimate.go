package reads

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/rewrite"
)

// Thresholds say when a cheaper form beats the plain one. The zero value takes none, and asks the server nothing.
type Thresholds struct {
	// MinRows is the least that the plain form must read.
	MinRows uint64
	// Share has the forms that may be taken, each with the part of those rows
	// that its candidates must stay below. A share above 1 forces the form.
	Share map[rewrite.Form]float64
}

// DefaultThresholds come from the dashboard benchmark.
func DefaultThresholds() Thresholds { return Thresholds{MinRows: 100_000, Share: rewrite.Shares()} }

// CheaperForms lists every form but the plain one, by name.
func CheaperForms() []rewrite.Form { return slices.Sorted(maps.Keys(rewrite.Shares())) }

// Forcing takes the given forms wherever they are offered, and no other.
func Forcing(forms ...rewrite.Form) Thresholds {
	t := Thresholds{Share: map[rewrite.Form]float64{}}
	for _, form := range forms {
		t.Share[form] = 2
	}
	return t
}

const (
	// An estimate is renewed once its statements have run this many times as
	// long as it took. So it adds a fixed small share to their cost, and a
	// choice that has turned bad ends soonest.
	renewalRatio = 50
	// smallDiscount stretches that while the statements read too little for any choice to matter.
	smallDiscount = 5
	// estimateTimeout bounds the wait of a statement for all of its estimates.
	estimateTimeout = 3 * time.Second
	// quotaAge is how long a plan lasts that a quota has left without estimates.
	quotaAge = time.Minute
)

// offerKey is a question about a shape, less its literals. A shape belongs to one user.
type offerKey struct {
	shape    shape
	question uint64
}

// measure is a number that the server gave. A failure leaves ok false, and so the plain form, which is just as exact.
type measure struct {
	// For EXPLAIN ESTIMATE, value is the rows.
	value, parts float64
	ok           bool
}

// estimate is a measure that the statements of a shape share.
type estimate struct {
	measure
	// smallBelow is MinRows.
	smallBelow uint64
	// credit is the running time, in nanoseconds, that is left until renewal.
	credit atomic.Int64
}

func (e *estimate) due() bool { return e.credit.Load() <= 0 }

func (e *estimate) observe(elapsed time.Duration, rowsRead uint64) {
	if rowsRead < e.smallBelow {
		elapsed /= smallDiscount
	}
	e.credit.Add(-int64(elapsed))
}

func (e *environment) cheaper(offer rewrite.Offer) bool {
	share, allowed := e.thresholds.Share[offer.Form]
	ask := func(query string, size int) (value, parts float64, ok bool) {
		found := e.estimate(query, size)
		return found.value, found.parts, found.ok
	}
	return allowed && (share > 1 || offer.Pays(rewrite.Gauge{MinRows: e.thresholds.MinRows, Share: share, Ask: ask}))
}

const explainEstimate = "EXPLAIN ESTIMATE "

// rows is how many rows a query would read, by the indexes alone.
func (e *environment) rows(query string) uint64 {
	if len(e.thresholds.Share) == 0 {
		return 0
	}
	return uint64(e.estimate(explainEstimate+query, 0).value)
}

// estimate asks for a number, unless a statement of this shape has. Questions that differ only in literals share it, if size is the same.
func (e *environment) estimate(sql string, size int) *estimate {
	// An estimate only saves cost, so none may use up a quota. The rows that its subqueries read always count.
	quota := e.view.Quota(e.ctx)
	if quota.Other || quota.Queries && !e.explainsUncounted() {
		e.expireBy(e.catalog.Now().Add(quotaAge))
		return new(estimate)
	}
	if quota.Queries && strings.HasPrefix(sql, explainEstimate) {
		sql = statement.Uncounted("SELECT database, table, toString(parts), toString(rows) FROM ("+sql+")", "'', '', '', ''")
	} else if quota.Queries {
		sql = statement.Uncounted("SELECT toString(*) FROM ("+sql+")", "''")
	}
	key := offerKey{e.shape, sqltext.Scan(sql).Shape(e.seed) + uint64(size)}
	last, found := e.estimates.Last(key)
	known := last.Value
	// While one statement renews an estimate, the others go on using it.
	if !found || known.due() && !e.estimates.Running(key) {
		var err error
		if known, err = e.estimates.Get(e.ctx, key, last.Began, e.estimator(sql)); err != nil {
			known = new(estimate)
		}
	}
	if !slices.Contains(e.basis.estimates, known) {
		e.basis.estimates = append(e.basis.estimates, known)
	}
	return known
}

// estimator returns a lookup that uses nothing of the statement, which it can outlive.
func (e *environment) estimator(sql string) memo.Lookup[*estimate] {
	if e.estimatesEnd.IsZero() {
		e.estimatesEnd = time.Now().Add(estimateTimeout)
	}
	view, deadline, smallBelow := e.view, e.estimatesEnd, e.thresholds.MinRows
	query := catalog.Query{SQL: e.withParams(sql), Database: e.database, Timeout: estimateTimeout}
	return func(ctx context.Context) (*estimate, error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		began := time.Now()
		found := &estimate{measure: measureOf(view.Ask(ctx, query)), smallBelow: smallBelow}
		found.credit.Store(int64(renewalRatio * time.Since(began)))
		return found, nil
	}
}

func measureOf(rows [][]string, err error) measure {
	found := measure{ok: err == nil}
	number := func(field string) float64 {
		value, err := strconv.ParseFloat(field, 64)
		found.ok = found.ok && err == nil
		return value
	}
	for _, row := range rows {
		if len(row) == 1 {
			found.value = number(row[0])
		} else if len(row) > 3 { // database, table, parts, rows
			found.parts, found.value = number(row[2]), number(row[3])
		}
	}
	return found
}

// withParams writes the statement's parameters into a query of the planner's own.
func (e *environment) withParams(sql string) string {
	return sqltext.Scan(sql).FillPlaceholders(func(p sqltext.Placeholder) string {
		value, _, _ := e.stmt.Param(e.ctx, p.Name) // without it the query fails, like the statement
		if p.Type == "Identifier" {
			return sqltext.QuoteName(value)
		}
		return fmt.Sprintf("CAST(%s, %s)", sqltext.QuoteString(sqltext.Unescape(value)), sqltext.QuoteString(p.Type))
	})
}
