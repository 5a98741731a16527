package insert

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	"chproxy-dedup/protocol"
)

const (
	maxInvitations     = 1024
	maxInvitationBytes = 32 << 10
	// fillingClient computes defaults itself, from the invitation. Equal headers do not show that those have changed.
	fillingClient = "ClickHouse client"
)

// Invitation is the server's answer to a native INSERT, up to the header that asks for blocks.
type Invitation struct {
	Packets []byte
	Header  []protocol.Column // nil if the statement ended without one
	HasLogs bool              // which are one query's own
}

// invitationKey is a hash of all that the proxy knows to shape an invitation.
type invitationKey [sha256.Size]byte

// Invitation returns the one that the same insert got before, if this one is part
// of a stream. The listener must still compare its header with the real insert's.
func (p *Plan) Invitation(ctx context.Context, format protocol.Format) (Invitation, bool) {
	table, mayReuse := p.graph.tables[0], false
	if p.inStream && p.stmt.ClientName != fillingClient {
		// The check before sending shares this lookup, and reports its failure.
		if current, _ := p.view.TableSince(ctx, p.name, time.Now().Add(-graphAge)); current != nil {
			table, mayReuse = current, true
		}
	}
	settings := maps.Clone(p.settings.request)
	delete(settings, "log_comment")
	shape := []string{p.stmt.Login.User, p.text.SQL, p.name.SQL(), table.Definition, p.settings.value("session_timezone")}
	p.invitation = sha256.Sum256(fmt.Appendf(nil, "%v %q %q", format, shape, sortedPairs(settings)))
	if !mayReuse {
		return Invitation{}, false
	}
	return p.planner.invitations.Get(p.invitation)
}

// Remember keeps what the server answered where Invitation had nothing. It is forgotten when an insert fails.
func (p *Plan) Remember(invited Invitation) {
	if invited.Header != nil && !invited.HasLogs && len(invited.Packets) <= maxInvitationBytes {
		p.planner.invitations.Add(p.invitation, invited)
	}
}
