package insert

import (
	"context"
	"math"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/upstream/catalog"
)

// enterShards allows a token only where each shard gets one insert, with the
// same rows on every attempt. The answering server's table stands for every shard's.
func (w *walk) enterShards(ctx context.Context, table *catalog.Table, in rows) error {
	w.sharded, w.rejoins = true, w.rejoins || w.sharded
	if in.fromView || w.distributed {
		w.add(Hazard{
			Reason: ViewToDistributed, Table: table.Name, Unsafe: true,
			Cause:  "it is a Distributed table fed by a view or by another one, where a token makes shards drop new rows",
			Remedy: "Write to the local table instead",
		})
		return nil
	}
	w.distributed = true
	cluster, err := w.view.Cluster(ctx, table.Cluster)
	if err != nil && !catalog.Forbidden(err) {
		return err
	}
	if cluster == nil {
		w.add(Hazard{
			Reason: Hidden, Table: table.Name, Unsafe: true, Cause: "the proxy cannot see the shards of its cluster",
			Remedy: "Give the policy a `catalog` account with SELECT on system.clusters",
		})
		return nil
	}
	if len(cluster.Shards) > 1 {
		w.checkSharding(table, in.volatile)
		in.replicasPerShard = w.checkLayout(table, cluster)
	}
	return w.enterTarget(ctx, table, in)
}

func (w *walk) checkSharding(table *catalog.Table, computed volatileColumns) {
	if table.ShardingKey == "" || computed.in(table.ShardingKey) != function.Deterministic {
		w.add(Hazard{
			Reason: RandomSharding, Table: table.Name, Unsafe: true,
			Cause:  "a retry's rows can go to other shards than the first attempt's",
			Remedy: "Shard by an expression of columns that the client sends",
		})
	}
}

// checkLayout returns the fewest replicas that a shard has.
func (w *walk) checkLayout(table *catalog.Table, cluster *catalog.Cluster) int {
	fewest, shardOf := math.MaxInt, map[string]string{}
	for shard, replicas := range cluster.Shards {
		fewest = min(fewest, len(replicas))
		for _, replica := range replicas {
			if other, taken := shardOf[replica]; taken && other != shard {
				w.add(sharedShards(table.Name, "two of its shards are on one server"))
			}
			shardOf[replica] = shard
		}
	}
	return fewest
}

// checkReplicas catches a cluster that lists the replicas of one table as its shards.
func (w *walk) checkReplicas(ctx context.Context, table *catalog.Table, perShard int) error {
	replicas, err := w.view.Replicas(ctx, table.Name)
	switch {
	case err != nil && !catalog.Forbidden(err):
		return err
	case replicas == 0:
		w.add(Hazard{
			Reason: Hidden, Table: table.Name, Unsafe: true, Cause: "the proxy cannot see whether it is replicated across shards",
			Remedy: "Give the policy a `catalog` account with SELECT on system.replicas",
		})
	case replicas > perShard:
		w.add(sharedShards(table.Name, "it has more replicas than a shard has servers"))
	}
	return nil
}

func sharedShards(table catalog.Name, sign string) Hazard {
	return Hazard{
		Reason: SharedShards, Table: table, Unsafe: true,
		Cause:  sign + ", so one shard's rows could be dropped as a repeat of another's",
		Remedy: "Give each shard a table of its own",
	}
}
