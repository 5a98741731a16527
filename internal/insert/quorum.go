package insert

import (
	"context"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
)

const quorumSetting = "insert_quorum"

func (g *Graph) hasReplicatedStore() bool {
	return slices.ContainsFunc(g.Stores, func(store Store) bool { return store.Table.Traits().Replicated })
}

// quorumSettings are what the rule's quorum adds. They avoid the queue where that is only the server's
// default: a queued part that misses its quorum is discarded but stays in the window, and its retry is dropped.
func (p *Plan) quorumSettings() []statement.Setting {
	added := p.settings.quorum(p.rule)
	if added != nil && p.graph.hasReplicatedStore() && p.settings.wantsQueue() && !p.settings.asksForQueue() {
		added = append(added, unqueued)
	}
	return added
}

// confirmQuorum sends an acknowledged retry once more. The server lets a retry wait for the
// quorum of the first attempt's part, and reports success also when it gives that part up:
//
//	INSERT INTO t SETTINGS insert_quorum = 2 VALUES (1) -- on a replica that dies before the other has fetched
//	INSERT INTO t SETTINGS insert_quorum = 2 VALUES (1) -- on the other: succeeds, and t is empty
//
// By then the part has left the window, so the next attempt stores it. Where none may be made, the server's word stands.
func (s *sealed) confirmQuorum(ctx context.Context, route Route, attempt Attempt, began time.Time) error {
	hasQuorum := s.settings.isOn(quorumSetting) || s.settings.quorum(s.rule) != nil
	if !hasQuorum || !s.graph.hasReplicatedStore() || s.replayObstacle(route) != nil {
		return nil
	}
	send, sent := route.Send, false
	route.Send = func(ctx context.Context, attempt Attempt) error {
		sent = true
		return send(ctx, attempt)
	}
	err := s.replay(ctx, route, attempt, began, nil)
	if err == nil || !sent {
		return nil
	}
	return s.unknownOutcome(err, err)
}
