package insert

import (
	"slices"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
)

// guardClientToken adds what keeps a client's own token from losing rows on the way to shards.
// It holds an insert that may turn out to be one block, which needs no guard and works while a shard is down.
func (p *Plan) guardClientToken(canHold bool) error {
	s := p.settings
	if s.queueMixesTokens(p.graph) && s.accepts(unqueued.Name, unqueued.Value) {
		p.Settings = append(p.Settings, unqueued)
	}
	foreground := s.nameOf(token.Foreground)
	if !p.graph.sharded || s.isOn(foreground) && !p.graph.shardsMeetTokenTwice() {
		return nil
	}
	guards := []statement.Setting{{Name: foreground, Value: "1"}, {Name: token.Setting}}
	if p.graph.shardsMeetTokenTwice() {
		guards = guards[1:]
	}
	if i := slices.IndexFunc(guards, s.canOverride); i >= 0 {
		p.Settings = append(p.Settings, guards[i])
		p.unguarded = []statement.Setting{{Name: guards[i].Name, Value: s.value(guards[i].Name)}}
		if guards[i].Name == token.Setting {
			p.verdict.add(Hazard{
				Reason: clientSettings, Unsafe: true, Cause: "shards could drop new rows under the client's own token, so it is left out",
				Remedy: "Write to the local tables instead",
			})
		}
	} else {
		p.tooManyBlocks = &statement.Refusal{
			Reason: "client_token", Table: p.name.String(), Cause: "shards would drop some of this insert's rows as repeats under its own token",
			Remedy: "Send it without " + token.Setting + ", or to the local tables",
		}
	}
	p.Held = canHold && p.graph.distributed && !p.graph.shardsMeetTokenTwice() && !slices.ContainsFunc(p.graph.Hazards, barsHolding)
	if p.Held {
		return nil
	}
	return p.tooManyBlocks
}

func (s *sealed) sealWithClientToken() error {
	s.affinity = s.ClientToken
	if !s.isOneBlock(s.data) {
		return s.tooManyBlocks
	}
	s.added, s.verdict.hazards = s.unguarded, s.graph.visibleHazards()
	return nil
}
