package replicas

import (
	"context"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const layoutQuery = `SELECT [toString(shard_num), toString(replica_num), toString(is_local)] AS fields
 FROM system.clusters WHERE cluster = `

// member is a row of system.clusters, as one server has it.
type member struct {
	shard, replica string
	local          bool
}

// holders returns the servers that a read on upstream can take rows from. A
// Distributed table reads the server's own shard there, and any replica of each other one.
func (c *catchUp) holders(ctx context.Context, upstream *pool.Upstream, cluster string) ([]*pool.Upstream, error) {
	if cluster == "" {
		return []*pool.Upstream{upstream}, nil
	}
	members, err := c.layout(ctx, upstream, cluster)
	if err != nil {
		return nil, err
	}
	var holders []*pool.Upstream
	for _, m := range members {
		switch {
		case m.local:
			holders = append(holders, upstream)
		case !slices.ContainsFunc(members, func(other member) bool { return other.local && other.shard == m.shard }):
			holder, err := c.find(ctx, cluster, m)
			if err != nil {
				return nil, err
			}
			holders = append(holders, holder)
		}
	}
	return holders, nil
}

// find returns the upstream that takes itself for a member. Addresses would not do: the servers may know each other by other names.
func (c *catchUp) find(ctx context.Context, cluster string, wanted member) (*pool.Upstream, error) {
	wanted.local = true
	var failure error = &uncheckable{
		cause:  "replica " + wanted.replica + " of its shard " + wanted.shard + " is not among the upstreams",
		remedy: "List every replica of every shard under `upstreams`",
	}
	for _, upstream := range sortedBy(c.cluster.Upstreams(), func(u *pool.Upstream) []int { return []int{flag(!u.Up())} }) {
		members, err := c.layout(ctx, upstream, cluster)
		if slices.Contains(members, wanted) {
			return upstream, nil
		}
		if err != nil {
			failure = err
		}
	}
	return nil, failure
}

func (c *catchUp) layout(ctx context.Context, upstream *pool.Upstream, cluster string) ([]member, error) {
	members, err := asAnyLogin(c.caller, func(view *catalog.View) ([]member, error) {
		key := question{upstream, view, cluster}
		return c.layouts.get(ctx, key, c.arrived, catalog.MaxAge, func(ctx context.Context) (members []member, _ error) {
			name, err := view.ClusterName(ctx, upstream, cluster)
			if err != nil {
				return nil, err
			}
			rows, err := view.Rows(ctx, upstream, layoutQuery+sqltext.QuoteString(name))
			for _, row := range rows {
				members = append(members, member{row[0], row[1], row[2] == "1"})
			}
			return members, err
		})
	})
	if denied(err) || err == nil && len(members) == 0 {
		return nil, &uncheckable{
			cause:  "no login sees its cluster in system.clusters on " + upstream.Name(),
			remedy: "Grant SELECT on that table to the catalog account",
		}
	}
	return members, err
}
