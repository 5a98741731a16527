package exact

import (
	"slices"

	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/settings"
)

var allOverflows = slices.Concat(settings.ReadOverflows, settings.OtherLimits,
	[]settings.Overflow{settings.SortLimits, settings.GroupLimits, settings.SetLimits})

// guardAnswer keeps the server from answering with less than it has now.
func (c *choice) guardAnswer() *Refusal {
	if c.MayHave("skip_unavailable_shards") || slices.ContainsFunc(allOverflows, c.MayDrop) {
		c.result.Volatile = true
	}
	noCache := Override{Name: "use_query_cache", Value: "0"}
	if c.MayHave(noCache.Name) && c.MayHave("enable_reads_from_query_cache") && !c.force(noCache) {
		return fixedSetting(noCache, "the query cache can return an old answer")
	}
	return c.guardLatest()
}

var (
	noParallelReplicas      = Override{Name: "allow_experimental_parallel_reading_from_replicas", Value: "0"}
	noParallelReplicasAlias = Override{Name: "enable_parallel_replicas", Value: "0"}
)

// guardLatest has a read of the latest rows answered by a replica that has them. A Shared engine fetches them itself
// if asked. For any other, the caller of Exact brings this server up to date, so the read must stay here. The same
// setting would there hide each part that reaches past the last serial quorum insert.
func (c *choice) guardLatest() *Refusal {
	e := c.l.table.Traits()
	if c.l.rule.Consistency != policy.Latest || !e.Replicated {
		return nil
	}
	const sequential = "select_sequential_consistency"
	needed := []Override{{Name: sequential, Value: "1"}}
	if !e.Shared {
		needed = []Override{{Name: sequential, Value: "0"}, noParallelReplicas, noParallelReplicasAlias}
	}
	if !e.Shared && c.l.route.distributed {
		needed = append(needed, settings.LocalReplica)
	}
	for _, safe := range needed {
		if c.MayLack(safe) && !c.force(safe) && !c.l.rule.ConsistencyImplied {
			return fixedSetting(safe, "its rule asks for the latest rows")
		}
	}
	return nil
}

// guardReading turns a read that would stop early into one that fails.
func (c *choice) guardReading() *Refusal {
	for doc := c.document; doc != nil; doc = doc.parent {
		if len(doc.Clauses("profile")) > 0 {
			return &Refusal{
				Reason: ReasonSetting,
				Cause:  "a profile chosen in a SETTINGS clause may defeat deduplication",
				Remedy: "Choose it with SET, or send it as a setting of the request",
			}
		}
	}
	for _, o := range settings.ReadOverflows {
		if throw := (Override{Name: o.Mode, Value: "throw"}); c.MayDrop(o) && !c.force(throw) {
			return fixedSetting(throw, "a read that stops at a limit can miss a key's newest row")
		}
	}
	return nil
}
