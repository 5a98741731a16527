package insert

import (
	"slices"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
)

// Each thread of an INSERT … SELECT sends the shards an insert of its own under the same token, and they drop all but one.
var oneThread = statement.Setting{Name: "max_insert_threads", Value: "1"}

// insertsInParallel takes 0 as the server does, which since 26.8 is for one thread per core.
func (s settings) insertsInParallel() bool {
	threads := s.value(oneThread.Name)
	return threads != "1" && (threads != "0" || s.server.AtLeast(26, 8))
}

// guardClientToken adds what keeps a client's own token from losing rows on the way to shards.
// It holds an insert that may turn out to be one block, which needs no guard and works while a shard is down.
func (p *Plan) guardClientToken(canHold bool) error {
	s := p.settings
	if s.queueMixesTokens(p.graph) && s.accepts(unqueued.Name, unqueued.Value) {
		p.Settings = append(p.Settings, unqueued)
	}
	if !p.graph.sharded {
		return nil
	}
	foreground, meetsTwice := s.nameOf(token.Foreground), p.graph.shardsMeetTokenTwice()
	if p.text.Insert.Select && s.insertsInParallel() {
		if s.canOverride(oneThread) {
			p.Settings = append(p.Settings, oneThread)
		} else {
			meetsTwice = true
		}
	}
	if s.isOn(foreground) && !meetsTwice {
		return nil
	}
	guards := []statement.Setting{{Name: foreground, Value: "1"}, {Name: token.Setting}}
	if meetsTwice {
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
	p.Held = canHold && p.graph.distributed && !meetsTwice && !slices.ContainsFunc(p.graph.Hazards, barsHolding)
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
