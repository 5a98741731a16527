package forms

import "slices"

// Offer is a cheaper form for one table reference. It pays if Candidates
// returns few rows beside those that the plain form reads. Its queries are
// SELECTs, and may hold the statement's parameters. They are empty for a form
// that takes no extra pass.
type Offer struct {
	Form Form
	// Scan is the extra pass, and Candidates gives the key of each stored row that the form leaves.
	Scan, Candidates string
	// Sample, if set, gives one number at less cost: about what share of Scan's rows are candidates.
	Sample string
	// Rows is about how many rows the plain form reads. It is not asked for StoredRows without a Scan.
	Rows uint64
	// Keys is how many keys TopKeys looks up.
	Keys int
}

// Gauge is what an offer is judged by.
type Gauge struct {
	// MinRows is the least that the plain form must read, and Share the part of that which the form's candidates must stay below.
	MinRows uint64
	Share   float64
	// Ask runs a query that gives one number, or an EXPLAIN ESTIMATE, which gives rows and parts.
	// Questions that differ only in literals may share an answer if size is the same.
	Ask func(query string, size int) (value, parts float64, ok bool)
}

const explainEstimate = "EXPLAIN ESTIMATE "

// Pays reports whether the form is cheaper than the plain one.
func (o Offer) Pays(gauge Gauge) bool {
	if o.Scan == "" {
		return o.Form == StoredRows || o.Rows >= gauge.MinRows
	}
	i := slices.IndexFunc(list, func(d definition) bool { return d.form == o.Form })
	return o.Rows >= gauge.MinRows && i >= 0 && list[i].pays != nil && list[i].pays(o, gauge)
}

func leavesFewRows(offer Offer, gauge Gauge) bool {
	left, _, ok := gauge.Ask(explainEstimate+offer.Candidates, 0)
	return ok && left < gauge.Share*float64(offer.Rows)
}

// Shares returns every cheaper form, with its usual [Gauge.Share].
func Shares() map[Form]float64 {
	shares := map[Form]float64{}
	for _, d := range list {
		shares[d.form] = d.share
	}
	return shares
}
