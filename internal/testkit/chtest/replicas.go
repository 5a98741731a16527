package chtest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"golang.org/x/sync/errgroup"
)

// Replicas are two servers and their Keeper. They form the cluster `pair`, of
// one shard, and `apart`, in which each is a shard. A Replicated engine needs no arguments on them.
type Replicas struct {
	First, Second *Replica
	keeper        keeper
}

// Replica is a server whose way to Keeper can be cut.
type Replica struct {
	*Server
	toKeeper *Shim
}

const replicaXML = `<interserver_http_host>127.0.0.1</interserver_http_host><interserver_http_port>%s</interserver_http_port>
<zookeeper><node><host>127.0.0.1</host><port>%s</port></node>
<session_timeout_ms>5000</session_timeout_ms><operation_timeout_ms>5000</operation_timeout_ms></zookeeper>
<macros><shard>1</shard><replica>%s</replica></macros>
<default_replica_path>/clickhouse/tables/{database}/{table}</default_replica_path>
<distributed_ddl><path>/clickhouse/task_queue/ddl</path></distributed_ddl>
<remote_servers><pair><shard><internal_replication>true</internal_replication>%s%s</shard></pair>
<apart><shard>%[4]s</shard><shard>%[5]s</shard></apart></remote_servers>`

// StartReplicas returns once both servers reach Keeper. It needs [Binary]. The caller closes the result.
func StartReplicas(options Options) (*Replicas, error) {
	r := &Replicas{First: &Replica{}, Second: &Replica{}}
	if err := r.start(options); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Replicas) start(options Options) error {
	first, firstErr := FreeEndpoint()
	second, secondErr := FreeEndpoint()
	if err := errors.Join(NeedBinary(), firstErr, secondErr); err != nil {
		return err
	}
	if err := r.keeper.start(); err != nil {
		return err
	}
	pair := [2]Endpoint{first, second}
	var starts errgroup.Group
	for i, replica := range r.Both() {
		starts.Go(func() error { return replica.start(pair, i, r.keeper.address, options) })
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	return r.First.await(func(ctx context.Context) error {
		_, err := r.First.Post(ctx, "default", nil, "DROP TABLE IF EXISTS default.absent ON CLUSTER pair")
		return err
	})
}

func (r *Replica) start(pair [2]Endpoint, i int, keeper string, options Options) error {
	parts, err := FreeAddress()
	if err != nil {
		return err
	}
	if r.toKeeper, err = startShim(keeper); err != nil {
		return err
	}
	name := fmt.Sprintf("r%d", i+1)
	config := fmt.Sprintf(replicaXML, portOf(parts), portOf(r.toKeeper.Address), name, memberXML(pair[0]), memberXML(pair[1]))
	r.Server, err = start(pair[i], config, options)
	return err
}

// MainReplicas is a TestMain whose tests share a pair. Without one they fail.
func MainReplicas(m *testing.M, shared **Replicas, options Options) {
	replicas, err := StartReplicas(options)
	if err != nil {
		log.Fatal(err)
	}
	defer replicas.Close()
	*shared = replicas
	m.Run()
}

// NewReplicas starts a pair for one test.
func NewReplicas(t testing.TB, options Options) *Replicas {
	t.Helper()
	replicas, err := StartReplicas(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(replicas.Close)
	return replicas
}

// Both lists First and Second.
func (r *Replicas) Both() []*Replica { return []*Replica{r.First, r.Second} }

// Database creates an empty database on both servers, and returns its name.
func (r *Replicas) Database(t testing.TB) string {
	t.Helper()
	name := r.First.Database(t)
	r.Second.createDatabase(t, name)
	return name
}

// MustOnBoth runs the statements on each server, and waits until every table is writable, which a new one is not at once.
func (r *Replicas) MustOnBoth(t testing.TB, statements ...string) {
	t.Helper()
	for _, replica := range r.Both() {
		replica.Must(t, statements...)
		replica.AwaitWritable(t)
	}
}

// Close kills all three processes and deletes their data.
func (r *Replicas) Close() {
	for _, replica := range r.Both() {
		if replica.Server != nil {
			replica.Close()
		}
		if replica.toKeeper != nil {
			replica.toKeeper.stop()
		}
	}
	r.keeper.Close()
}

// CutFromKeeper makes the server's replicated tables read-only, a moment later.
func (r *Replica) CutFromKeeper() { r.toKeeper.Sever() }

// RejoinKeeper undoes CutFromKeeper. The tables recover within seconds: see AwaitWritable.
func (r *Replica) RejoinKeeper() { r.toKeeper.SetFilter(nil) }

// AwaitWritable waits until no replicated table is read-only.
func (r *Replica) AwaitWritable(t testing.TB) {
	t.Helper()
	Eventually(t, "every table is writable", func() bool {
		return r.Must(t, "SELECT count() FROM system.replicas WHERE is_readonly OR is_session_expired") == "0"
	})
}
