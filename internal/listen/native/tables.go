package native

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/protocol"
)

const (
	maxExternalTables = 1000
	// maxHeadBytes of external tables go to the server in one write with their query.
	maxHeadBytes = 64 << 10
)

// heldTables are the Data packets behind a query. Most queries have only the empty one.
type heldTables struct {
	spools *spool.Store
	user   string
	limits policy.Spool
	head   []byte
	rest   *spool.Spool // nil until head is full
}

func (h *heldTables) Write(p []byte) (int, error) {
	if h.rest == nil && len(h.head)+len(p) <= maxHeadBytes {
		h.head = append(h.head, p...)
		return len(p), nil
	}
	if h.rest == nil {
		h.rest = h.spools.New(h.user, h.limits)
	}
	if _, err := h.rest.Write(p); err != nil {
		return 0, statement.TablesNotHeld.Because("the query's external tables are spooled as an insert is, and %s", err)
	}
	return len(p), nil
}

func (h *heldTables) close() {
	if h.rest != nil {
		h.rest.Close()
	}
}

// readTables holds the external tables back until all their names are known,
// since each hides a real table of that name.
func (r *request) readTables() error {
	for stmt := r.stmt; !stmt.Opaque; {
		code, err := r.in.Next()
		if err != nil {
			return unreadable(err)
		}
		if code == protocol.ClientCancel {
			r.in.SkipCode()
			return context.Canceled
		}
		block, err := r.in.CopyData(&r.tables, nil, r.format)
		stmt.Opaque = errors.Is(err, protocol.ErrOpaque)
		if err != nil && !stmt.Opaque {
			return unreadable(err)
		}
		if block.End {
			return nil
		}
		stmt.HasTables = true
		// The server names a table that has none.
		if name := cmp.Or(block.Table, "_data"); code == protocol.ClientData && !slices.Contains(stmt.ExternalTables, name) {
			stmt.ExternalTables = append(stmt.ExternalTables, name)
			if err := r.job.Memory.Take(int64(len(name))); err != nil {
				return farewell(err)
			}
		}
		if len(stmt.ExternalTables) > maxExternalTables {
			return farewell(statement.TooLarge.Because("the number of external tables is over the limit of %d", maxExternalTables).
				Advise("Send fewer"))
		}
	}
	return nil
}
