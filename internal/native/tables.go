package native

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/protocol"
)

const (
	maxExternalTables = 1000
	// maxHeadBytes of external tables go to the server in one write with their query.
	maxHeadBytes = 64 << 10
)

// heldTables are the Data packets behind a query. Most queries have only the empty one.
type heldTables struct {
	config *Config
	head   []byte
	rest   *spool.Spool // nil until head is full
}

func (h *heldTables) Write(p []byte) (int, error) {
	if h.rest == nil && len(h.head)+len(p) <= maxHeadBytes {
		h.head = append(h.head, p...)
		return len(p), nil
	}
	if h.rest == nil {
		h.rest = h.config.Spools.New(h.config.Pipeline.Policy().Spool)
	}
	if _, err := h.rest.Write(p); err != nil {
		return 0, &statement.Refusal{
			Code:   proto.ErrLimitExceeded,
			Reason: "size_limit",
			Cause:  "the query's external tables are spooled as an insert is, and " + err.Error(),
			Remedy: "Send smaller tables, or give the spool more room",
		}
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
func (c *client) readTables(req *request) (cancelled bool, err error) {
	for !req.opaque {
		code, err := c.in.Next()
		if err != nil {
			return false, err
		}
		if code == protocol.ClientCancel {
			c.in.SkipCode()
			return true, nil
		}
		block, err := c.in.CopyData(&req.tables, nil, c.format)
		req.opaque = errors.Is(err, protocol.ErrOpaque)
		if block.End || err != nil && !req.opaque {
			return false, err
		}
		req.hasTables = true
		// The server names a table that has none.
		if name := cmp.Or(block.Table, "_data"); code == protocol.ClientData && !slices.Contains(req.stmt.ExternalTables, name) {
			req.stmt.ExternalTables = append(req.stmt.ExternalTables, name)
		}
		if len(req.stmt.ExternalTables) > maxExternalTables {
			return false, fmt.Errorf("the number of external tables is %w of %d", protocol.ErrTooLarge, maxExternalTables)
		}
	}
	return false, nil
}
