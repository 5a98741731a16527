package catalog

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/pool"
)

// Cluster is a layout in the server's remote_servers.
type Cluster struct {
	// Shards maps a shard's number to its replicas, each as host:port.
	Shards map[string][]string
}

// Cluster returns nil if the server has none of that name. Macros in the name are expanded.
func (v *View) Cluster(ctx context.Context, name string) (*Cluster, error) {
	return cached(ctx, v, "cluster "+name, v.catalog.since(MaxAge), func(v *View, ctx context.Context) (*Cluster, error) {
		return v.readCluster(ctx, name)
	})
}

var macro = regexp.MustCompile(`\{(\w+)\}`)

// ClusterName expands the macros in a cluster's name, as a server does. With a nil upstream, any will do.
func (v *View) ClusterName(ctx context.Context, upstream *pool.Upstream, name string) (string, error) {
	if !macro.MatchString(name) {
		return name, nil
	}
	subject := fmt.Sprintf("cluster name %p %s", upstream, name)
	expanded, err := cached(ctx, v, subject, v.catalog.since(watchedAge), func(v *View, ctx context.Context) (*string, error) {
		calls := macro.ReplaceAllString(sqltext.QuoteString(name), "', getMacro('$1'), '")
		rows, err := v.Rows(ctx, upstream, "SELECT [concat("+calls+")] AS fields")
		if ch.IsErr(err, proto.ErrAccessDenied) {
			// From 26.9 on, getMacro needs SELECT ON system.macros. This needs only system.clusters, but a quota counts it.
			rows, err = v.Ask(ctx, Query{SQL: "SHOW CLUSTER " + sqltext.QuoteString(name), Upstream: upstream})
		}
		if len(rows) == 0 {
			return nil, err
		}
		return &rows[0][0], nil
	})
	return *cmp.Or(expanded, &name), err
}

func (v *View) readCluster(ctx context.Context, name string) (*Cluster, error) {
	name, err := v.ClusterName(ctx, nil, name)
	if err != nil {
		return nil, err
	}
	rows, err := v.Rows(ctx, nil, `SELECT [toString(shard_num),
  concat(if(host_address = '', host_name, host_address), ':', toString(port))] AS fields
 FROM system.clusters WHERE cluster = `+sqltext.QuoteString(name))
	if len(rows) == 0 {
		return nil, err
	}
	slices.SortFunc(rows, slices.Compare)
	cluster := &Cluster{Shards: map[string][]string{}}
	for _, row := range rows {
		cluster.Shards[row[0]] = append(cluster.Shards[row[0]], row[1])
	}
	return cluster, nil
}

// Replicas returns how many servers share a replicated table's data, or 0 if the server does not say.
func (v *View) Replicas(ctx context.Context, table Name) (int, error) {
	n, err := cached(ctx, v, "replicas "+table.SQL(), v.catalog.since(MaxAge), func(v *View, ctx context.Context) (*int, error) {
		return v.readReplicas(ctx, table)
	})
	if n == nil {
		return 0, err
	}
	return *n, nil
}

func (v *View) readReplicas(ctx context.Context, table Name) (*int, error) {
	rows, err := v.Rows(ctx, nil, fmt.Sprintf(
		"SELECT [toString(total_replicas)] AS fields FROM system.replicas WHERE database = %s AND table = %s",
		sqltext.QuoteString(table.Database), sqltext.QuoteString(table.Table)))
	if len(rows) == 0 {
		return nil, err
	}
	n, err := strconv.Atoi(rows[0][0])
	return &n, err
}
