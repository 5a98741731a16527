package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"chproxy-dedup/internal/sqltext"
)

// Cluster is a layout in the server's remote_servers.
type Cluster struct {
	// Shards maps a shard's number to its replicas, each as host:port.
	Shards map[string][]string
}

// Cluster returns nil if the server has none of that name. Macros in the name are expanded.
func (v *View) Cluster(ctx context.Context, name string) (*Cluster, error) {
	return cached(ctx, entryKey{view: v, topic: topicCluster, name: name}, time.Time{}, readCluster)
}

var macro = regexp.MustCompile(`\{(\w+)\}`)

func readCluster(ctx context.Context, key entryKey) (*Cluster, error) {
	name := "concat(''," + macro.ReplaceAllString(sqltext.QuoteString(key.name), "', getMacro('$1'), '") + ")"
	rows, err := key.view.list(ctx, `SELECT [toString(shard_num), concat(if(host_address = '', host_name, host_address), ':', toString(port))] AS fields
 FROM system.clusters WHERE cluster = `+name)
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
	n, err := cached(ctx, entryKey{v, topicReplicas, table.Database, table.Table}, time.Time{}, readReplicas)
	if n == nil {
		return 0, err
	}
	return *n, nil
}

func readReplicas(ctx context.Context, key entryKey) (*int, error) {
	rows, err := key.view.list(ctx, fmt.Sprintf("SELECT [toString(total_replicas)] AS fields FROM system.replicas WHERE database = %s AND table = %s",
		sqltext.QuoteString(key.database), sqltext.QuoteString(key.name)))
	if len(rows) == 0 {
		return nil, err
	}
	n, err := strconv.Atoi(rows[0][0])
	return &n, err
}
