package pipeline

import (
	"sync"
	"time"

	"chproxy-dedup/internal/proxy/statement"
)

const historyLength = 100

// Record is a finished statement. User, QueryID and SQL are a client's text.
type Record struct {
	Time     time.Time
	Duration time.Duration
	Protocol statement.Protocol
	User     string
	Caller   string
	QueryID  string // empty if the server made it up
	SQL      string // with literals masked, and clipped
	Outcome  Outcome
	Reason   string // of a refusal
	// Cause and Remedy are the refusal's, without the statement's strings.
	Cause, Remedy string
	Line          int // of the deciding rule; 0 for a default or a hint
	Tables        []TableRecord
	RowsRead      uint64
	Failed        bool
	DryRun        bool
}

// TableRecord is a table that was deduplicated, or to blame for a refusal.
type TableRecord struct {
	Name     string `json:"name"`
	Strategy string `json:"strategy,omitempty"`
	Form     string `json:"form,omitempty"`
	Line     int    `json:"line,omitempty"`
}

type history struct {
	mu      sync.Mutex
	records [historyLength]Record
	count   int
}

func (h *history) add(record Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records[h.count%historyLength] = record
	h.count++
}

// Recent returns the last statements, newest first.
func (p *Pipeline) Recent() []Record {
	h := &p.recent
	h.mu.Lock()
	defer h.mu.Unlock()
	records := make([]Record, min(h.count, historyLength))
	for age := range records {
		records[age] = h.records[(h.count-1-age)%historyLength]
	}
	return records
}
