package rewrite

import "chproxy-dedup/rewrite/internal/forms"

// Form is the way in which a strategy is written.
type Form = forms.Form

// The forms.
const (
	// Plain deduplicates every row that the statement's key conditions leave.
	Plain = forms.Plain
	// StoredRows deduplicates nothing, because duplicates cannot change the answer.
	StoredRows = forms.StoredRows
	// KeyFilter applies the conditions on the key before it deduplicates.
	KeyFilter = forms.KeyFilter
	// Partitions deduplicates only partitions that can pass the filter, and each on its own.
	Partitions = forms.Partitions
	// KeyRange deduplicates only keys between the least and the greatest with a stored row that passes the filter.
	KeyRange = forms.KeyRange
	// CandidateKeys deduplicates only keys with a stored row that passes the filter.
	CandidateKeys = forms.CandidateKeys
	// TopKeys deduplicates only keys with a stored row that can reach ORDER BY's LIMIT.
	TopKeys = forms.TopKeys
)

// Offer is a cheaper Form for one table reference. It pays if the query Candidates
// returns few rows beside the Rows that the plain form reads. [forms.Offer] lists the other fields.
type Offer = forms.Offer

// Gauge is what [forms.Offer.Pays] judges an offer by.
type Gauge = forms.Gauge

// Shares returns every cheaper form, with the part of the plain form's rows that its candidates should stay below.
func Shares() map[Form]float64 { return forms.Shares() }

// Obstacle is why a read did not get some cheaper forms, and what would allow them.
type Obstacle = forms.Obstacle
