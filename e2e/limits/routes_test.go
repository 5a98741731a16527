package limits_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func get(t *testing.T, at chtest.Endpoint, user, target string) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, at.URL()+target, nil)
	must(t, err)
	request.SetBasicAuth(user, chtest.Password(user))
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	code, _ := strconv.Atoi(response.Header.Get("X-ClickHouse-Exception-Code"))
	return reply{proto.Error(code), string(body)}
}

func TestAPageThatIsAQueryReachesOnlyCallersWhoReadRaw(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	server.Must(t, "CREATE DATABASE pages", "RENAME TABLE "+customers(t)+" TO pages.customers")
	t.Cleanup(func() { _, _ = server.Post(context.Background(), "default", nil, "DROP DATABASE pages") })
	answers(t, get(t, server.Endpoint, "checkout", "/metrics"), "rows=3")
	answers(t, get(t, proxy.Endpoint, "ingest", "/metrics"), "rows=3")
	fails(t, get(t, proxy.Endpoint, "checkout", "/metrics"), proto.ErrNotImplemented, "answers it with a query")
	for _, page := range []string{"/", "/ping", "/replicas_status", "/play"} {
		equal(t, page, get(t, proxy.Endpoint, "checkout", page), get(t, server.Endpoint, "checkout", page))
	}
}

func TestTwoDifferentDatabasesAreRefused(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const ask = "/?query=SELECT+currentDatabase()&database=system&database="
	equal(t, "one database twice", get(t, proxy.Endpoint, "checkout", ask+"system"), get(t, server.Endpoint, "checkout", ask+"system"))
	for _, second := range []string{"default", ""} {
		fails(t, get(t, proxy.Endpoint, "checkout", ask+second), proto.ErrBadArguments, "two databases")
	}
}
