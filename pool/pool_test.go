package pool_test

import (
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// greeter accepts every login. It stands for what the test server cannot be:
// one that takes PROXY headers, or has an older revision.
func greeter(t *testing.T, revision uint64) string {
	t.Helper()
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	use := func(proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) { return proxyproto.USE, nil }
	listener := &proxyproto.Listener{Listener: inner, ConnPolicy: use}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				in := protocol.NewReader(conn)
				if _, err := in.ReadHello(); err == nil {
					_, _ = conn.Write(protocol.ServerHello{Revision: revision}.Append(nil))
					_ = in.CopyRest(nil)
				}
			}()
		}
	}()
	return inner.Addr().String()
}

func newPool(t *testing.T) *pool.Pool {
	p := pool.New(func() pool.Limits { return pool.Limits{MaxIdle: 16, IdleTimeout: time.Hour, MaxAge: time.Hour} })
	t.Cleanup(p.Close)
	return p
}

func loginFrom(client, password string) pool.Login {
	hello := protocol.Hello{Revision: protocol.MaxRevision, User: "ann", Password: password}
	return pool.Login{Hello: hello, Client: netip.MustParseAddrPort(client)}
}

// reuses reports whether Get gives an idle connection, and puts it back.
func reuses(t *testing.T, p *pool.Pool, u *pool.Upstream, login pool.Login) bool {
	t.Helper()
	before, _ := p.Size()
	conn, err := p.Get(t.Context(), u, login)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Put(conn)
	after, _ := p.Size()
	return after < before
}

func TestAClientsAddressCountsOnlyWhereTheServerIsToldIt(t *testing.T) {
	for _, told := range []bool{false, true} {
		cluster := pool.NewCluster([]pool.Server{{Native: greeter(t, protocol.MaxRevision), ProxyProtocol: told}}, slog.Default())
		p, u := newPool(t), cluster.Upstreams()[0]
		reuses(t, p, u, loginFrom("192.0.2.1:1", "pw"))
		if !reuses(t, p, u, loginFrom("192.0.2.1:2", "pw")) {
			t.Errorf("told = %t: another port of the same client gets a new connection", told)
		}
		if reuses(t, p, u, loginFrom("192.0.2.2:1", "pw")) == told {
			t.Errorf("told = %t: another client shares a connection = %[1]t", told)
		}
	}
}

func TestAnotherPasswordOrAReconfiguredServerGetsANewConnection(t *testing.T) {
	servers := []pool.Server{{Native: greeter(t, protocol.MaxRevision)}}
	cluster := pool.NewCluster(servers, slog.Default())
	p, u := newPool(t), cluster.Upstreams()[0]
	reuses(t, p, u, loginFrom("192.0.2.1:1", "pw"))
	if reuses(t, p, u, loginFrom("192.0.2.1:1", "other")) {
		t.Error("another password shares a connection")
	}
	servers[0].ProxyProtocol = true
	cluster.Update(servers)
	if reuses(t, p, u, loginFrom("192.0.2.1:1", "pw")) {
		t.Error("a connection outlives its server's settings")
	}
	p.Close()
	reuses(t, p, u, loginFrom("192.0.2.1:1", "pw"))
	if idle, busy := p.Size(); idle != 0 || busy != 0 {
		t.Errorf("a closed pool has %d idle and %d busy connections", idle, busy)
	}
}

func TestAnOlderServerCannotTakeOverAClientWithANewerRevision(t *testing.T) {
	cluster := pool.NewCluster([]pool.Server{{Native: greeter(t, protocol.MinRevision)}}, slog.Default())
	p, u, login := newPool(t), cluster.Upstreams()[0], loginFrom("192.0.2.1:1", "pw")
	if _, err := p.Get(t.Context(), u, login); err == nil {
		t.Error("Get gave a connection with another revision")
	}
	conn, err := p.Dial(t.Context(), u, login)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if conn.Revision() != protocol.MinRevision {
		t.Errorf("a new client settles on %d", conn.Revision())
	}
}
