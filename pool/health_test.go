package pool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

var defaultLogin = pool.Login{Hello: protocol.Hello{User: "default", Revision: protocol.MaxRevision}}

func serverAt(endpoint chtest.Endpoint) pool.Server {
	return pool.Server{Native: endpoint.Native, HTTP: &url.URL{Scheme: "http", Host: endpoint.HTTP}}
}

func watched(t *testing.T, servers ...pool.Server) *pool.Cluster {
	cluster := pool.NewCluster(servers, nil)
	var watching sync.WaitGroup
	watching.Go(func() { cluster.Watch(t.Context()) })
	t.Cleanup(watching.Wait)
	return cluster
}

func post(ctx context.Context, upstream *pool.Upstream, sql string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, upstream.URL().String(), strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	response, err := upstream.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}

func isUnsent(err error) bool {
	_, ok := errors.AsType[*pool.DialError](err)
	return ok
}

func TestAFrozenServerLosesItsStatementsAndGetsNoNewOnes(t *testing.T) {
	t.Parallel()
	server := chtest.New(t, chtest.Options{})
	server.Must(t, "CREATE TABLE t (k UInt8) ENGINE = Memory")
	cluster := watched(t, serverAt(server.Endpoint), pool.Server{Native: greeter(t, protocol.MaxRevision), WakeTimeout: chtest.Patience})
	frozen := cluster.Upstreams()[0]
	conn, err := newPool(t).Get(t.Context(), frozen, defaultLogin)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	server.Freeze()
	var waiting sync.WaitGroup
	wantCut := func(err error) {
		if err == nil || isUnsent(err) || !strings.Contains(err.Error(), "has not answered") {
			t.Errorf("a waiting statement ended with %v", err)
		}
	}
	waiting.Go(func() { wantCut(conn.Reader.CopyRest(nil)) })
	waiting.Go(func() {
		_, err := post(t.Context(), frozen, "SELECT 1")
		wantCut(err)
	})
	chtest.Eventually(t, "the server is down", func() bool { return !frozen.Up() })
	for _, key := range strings.Fields("a b c d e f g h") {
		if cluster.ForKey(key)[0] == frozen {
			t.Errorf("key %s still picks the frozen server", key)
		}
	}
	if _, err := post(t.Context(), frozen, "INSERT INTO t VALUES (1)"); !isUnsent(err) {
		t.Errorf("a new insert ended with %v", err)
	}
	waiting.Wait()

	server.Thaw()
	chtest.Eventually(t, "the server is up", frozen.Up)
	if got, err := post(t.Context(), frozen, "SELECT count() FROM t"); got != "0" {
		t.Errorf("after the thaw the table has %q rows, %v", got, err)
	}
}

func TestEachPortHasItsOwnHealth(t *testing.T) {
	t.Parallel()
	server := chtest.New(t, chtest.Options{})
	nobody, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	for _, dead := range []string{nobody, chtest.NewShim(t, nobody).Address} {
		cluster := pool.NewCluster([]pool.Server{
			serverAt(chtest.Endpoint{Native: dead, HTTP: server.HTTP}), serverAt(chtest.Endpoint{Native: server.Native, HTTP: dead}),
		}, nil)
		cluster.Check(t.Context())
		for i, upstream := range cluster.Upstreams() {
			if native, web := upstream.Health(); (native != nil) != (i == 0) || (web != nil) != (i == 1) || upstream.Up() {
				t.Errorf("server %d: native %v, HTTP %v, up %v", i, native, web, upstream.Up())
			}
		}
		if got, err := post(t.Context(), cluster.Upstreams()[0], "SELECT 1"); got != "1" {
			t.Errorf("HTTP beside a dead native port gave %q, %v", got, err)
		}
	}
}

func TestAServerWithoutPingStillGetsRequests(t *testing.T) {
	handlers := http.NewServeMux()
	handlers.HandleFunc("POST /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "1") })
	web := httptest.NewServer(handlers)
	defer web.Close()
	address := web.Listener.Addr().String()
	cluster := pool.NewCluster([]pool.Server{serverAt(chtest.Endpoint{Native: address, HTTP: address})}, nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go cluster.Check(ctx)
	chtest.Eventually(t, "the server is down", func() bool { return !cluster.Upstreams()[0].Up() })
	if got, err := post(t.Context(), cluster.Upstreams()[0], "SELECT 1"); got != "1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnIdleServiceIsLeftAloneAndAwaited(t *testing.T) {
	t.Parallel()
	server := chtest.New(t, chtest.Options{})
	native, web := chtest.NewShim(t, server.Native), chtest.NewShim(t, server.HTTP)
	service := serverAt(chtest.Endpoint{Native: native.Address, HTTP: web.Address})
	service.WakeTimeout = chtest.Patience
	clock := chtest.NewShim(t, server.HTTP)
	upstream := watched(t, service, serverAt(chtest.Endpoint{Native: server.Native, HTTP: clock.Address})).Upstreams()[0]
	accepted := func(shim *chtest.Shim) int {
		_, n := shim.Connections()
		return n
	}

	native.Sever()
	web.Sever()
	chtest.Eventually(t, "another server was checked twice", func() bool { return accepted(clock) >= 2 })
	if n := accepted(native) + accepted(web); n > 0 || !upstream.Up() {
		t.Fatalf("the idle service got %d connections, and up is %v", n, upstream.Up())
	}

	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		if got, err := post(t.Context(), upstream, "SELECT 1"); got != "1" {
			t.Errorf("HTTP gave %q, %v", got, err)
		}
	})
	waiting.Go(func() {
		if conn, err := newPool(t).Get(t.Context(), upstream, defaultLogin); err != nil {
			t.Errorf("native gave %v", err)
		} else {
			conn.Close()
		}
	})
	chtest.Eventually(t, "the service was tried again", func() bool { return accepted(web) >= 3 })
	native.SetFilter(nil)
	web.SetFilter(nil)
}

func TestAPortThatExpectsAnotherSchemeIsNamedWithIt(t *testing.T) {
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	address := plain.Listener.Addr().String()
	server := pool.Server{Native: address, NativeTLS: new(tls.Config), HTTP: &url.URL{Scheme: "https", Host: address}}
	upstream := pool.NewCluster([]pool.Server{server}, nil).Upstreams()[0]
	_, nativeErr := newPool(t).Get(t.Context(), upstream, defaultLogin)
	_, webErr := post(t.Context(), upstream, "SELECT 1")
	for scheme, err := range map[string]error{"the native protocol with TLS": nativeErr, "https": webErr} {
		if !isUnsent(err) || !strings.Contains(err.Error(), address+": over "+scheme+": tls: first record does not look like") {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
}
