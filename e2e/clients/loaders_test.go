//go:build loaders

package clients

import (
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

const everythingExact = `tables: [{match: "*.*", freshness: exact}]`

var createMirror sync.Once

// trueRevenue is worked out from the mirror's changes with plain aggregates, past the proxy.
func trueRevenue(t *testing.T) string {
	createMirror.Do(func() {
		server.Must(t, "CREATE DATABASE mirror",
			`CREATE TABLE mirror.orders (id UInt64, amount UInt32, _peerdb_is_deleted UInt8, _peerdb_version UInt64)
				ENGINE = ReplacingMergeTree(_peerdb_version) ORDER BY id`,
			"SYSTEM STOP MERGES mirror.orders",
			"INSERT INTO mirror.orders SELECT number, 10, 0, 1 FROM numbers(1000)",
			"INSERT INTO mirror.orders SELECT number, 12, 0, 2 FROM numbers(600)",
			"INSERT INTO mirror.orders SELECT number, 10, 1, 3 FROM numbers(900, 100)")
	})
	return server.Must(t, `SELECT sum(amount) FROM (SELECT argMax(amount, _peerdb_version) AS amount FROM mirror.orders
		GROUP BY id HAVING NOT argMax(_peerdb_is_deleted, _peerdb_version))`)
}

func runScript(t *testing.T, script string, arguments ...string) string {
	t.Helper()
	return run(t, nil, filepath.Join(install(t, "loaders"), "bin", "python"), append([]string{"testdata/" + script}, arguments...)...)
}

func expectRevenue(t *testing.T, proxy *proxytest.Proxy, want string, tables ...string) {
	t.Helper()
	for _, table := range tables {
		if got := proxy.Must(t, "SELECT sum(amount) FROM "+table); got != want {
			t.Errorf("%s totals %s, want %s", table, got, want)
		}
	}
}

func TestSQLMeshGivesOneNumberAsAViewAndAsATable(t *testing.T) {
	want, proxy := trueRevenue(t), proxytest.Start(t, everythingExact, server.Endpoint)
	host, port, _ := net.SplitHostPort(proxy.HTTP)
	runScript(t, "with_sqlmesh.py", host, port, t.TempDir())
	expectRevenue(t, proxy, want, "meshed.revenue_view", "meshed.revenue_table", "meshed.staged")
}

func TestIbisStoresTheRowsThatItShows(t *testing.T) {
	want, proxy := trueRevenue(t), proxytest.Start(t, everythingExact, server.Endpoint)
	server.Must(t, "CREATE DATABASE framed")
	host, port, _ := net.SplitHostPort(proxy.HTTP)
	if got := strings.TrimSpace(runScript(t, "with_ibis.py", host, port)); got != want {
		t.Errorf("Ibis shows %s, want %s", got, want)
	}
	expectRevenue(t, proxy, want, "framed.revenue", "framed.doubled")
}

// The rule covers dlt's staging tables too, in which it must see the rows that it is to delete.
func TestDltRemovesARowAndItsNestedRows(t *testing.T) {
	server.Must(t, "CREATE DATABASE loaded")
	proxy := proxytest.Start(t, `tables: [{match: "loaded.*", freshness: exact, deleted: is_deleted}]`, server.Endpoint)
	host, native, _ := net.SplitHostPort(proxy.Native)
	_, http, _ := net.SplitHostPort(proxy.HTTP)
	runScript(t, "with_dlt.py", host, native, http, t.TempDir())
	for sql, want := range map[string]string{
		"SELECT id, amount FROM loaded.shop___orders ORDER BY id":    "1\t11\n3\t30",
		"SELECT item FROM loaded.shop___orders__lines ORDER BY item": "1\n3",
	} {
		if got := server.Must(t, sql); got != want {
			t.Errorf("%s gives %q, want %q", sql, got, want)
		}
	}
}
