package exact

import (
	"slices"

	"chproxy-dedup/policy"
)

var allOverflows = slices.Concat(readOverflows, otherLimits, []overflow{sortLimits, groupLimits, setLimits})

// guardAnswer keeps the server from answering with less than it has now.
func (c *choice) guardAnswer() *Refusal {
	if c.mayHave("skip_unavailable_shards") || slices.ContainsFunc(allOverflows, c.mayDrop) {
		c.result.Volatile = true
	}
	noCache := Override{"use_query_cache", "0"}
	if c.mayHave(noCache.Name) && c.mayHave("enable_reads_from_query_cache") && !c.force(noCache) {
		return fixedSetting(noCache, "the query cache can return an old answer")
	}
	return c.guardLatest()
}

var (
	localReplica            = Override{"prefer_localhost_replica", "1"}
	noParallelReplicas      = Override{"allow_experimental_parallel_reading_from_replicas", "0"}
	noParallelReplicasAlias = Override{"enable_parallel_replicas", "0"}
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
	needed := []Override{{sequential, "1"}}
	if !e.Shared {
		needed = []Override{{sequential, "0"}, noParallelReplicas, noParallelReplicasAlias}
	}
	if !e.Shared && c.l.route.distributed {
		needed = append(needed, localReplica)
	}
	for _, safe := range needed {
		if c.mayLack(safe) && !c.force(safe) && !c.l.rule.ConsistencyImplied {
			return fixedSetting(safe, "its rule asks for the latest rows")
		}
	}
	return nil
}

// guardReading turns a read that would stop early into one that fails.
func (c *choice) guardReading() *Refusal {
	for doc := c.document; doc != nil; doc = doc.parent {
		if len(doc.clauses["profile"]) > 0 {
			return &Refusal{
				Reason: ReasonSetting,
				Cause:  "a profile chosen in a SETTINGS clause may defeat deduplication",
				Remedy: "Choose it with SET, or send it as a setting of the request",
			}
		}
	}
	for _, o := range readOverflows {
		if throw := (Override{o.mode, "throw"}); c.mayDrop(o) && !c.force(throw) {
			return fixedSetting(throw, "a read that stops at a limit can miss a key's newest row")
		}
	}
	return nil
}
