package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/google/uuid"

	"chproxy-dedup/internal/testkit/chtest"
)

// tour prints what real queries return. After the first error it does nothing more.
type tour struct {
	out               io.Writer
	direct, proxy     chtest.Endpoint
	admin, policyFile string
	err               error
}

func (t *tour) show(ctx context.Context) error {
	t.printf("\nClickHouse %s is behind the proxy, which serves %s.\n", t.query(ctx, t.proxy, "default", "", "SELECT version()"), t.policyFile)

	const count = "SELECT count() FROM shop.customers"
	t.printf("\n1. One query, two callers. 200 of 1,000 customers were updated, and not yet merged.\n\n   %s\n", count)
	t.read(ctx, "dashboard (eventual)", t.proxy, "dashboard", count)
	t.read(ctx, "checkout (exact)", t.proxy, "checkout", count)

	const orders = "SELECT count() FROM shop.orders"
	t.printf("\n2. A soft delete. 50 of 500 orders were deleted at the source, and the mirror only marks them.\n\n   %s\n", orders)
	t.read(ctx, "without the proxy", t.direct, "dashboard", orders)
	t.read(ctx, "the same with FINAL", t.direct, "dashboard", orders+" FINAL")
	t.read(ctx, "through the proxy", t.proxy, "dashboard", orders)

	const accounts = "SELECT account_id, email, balance FROM shop.account_log ORDER BY ALL"
	t.printf("\n3. A version log: account 1 spent 20, account 2 removed its email, account 3 was deleted.\n\n   %s\n", accounts)
	t.read(ctx, "without the proxy", t.direct, "dashboard", accounts)
	t.answer(ctx, "through the proxy", t.proxy, "dashboard", accounts)

	const payment = "INSERT INTO shop.payments (id, amount) VALUES (1, 250)"
	t.printf("\n4. A writer gets no reply, and sends its insert again.\n\n   %s\n", payment)
	for _, attempt := range []string{"first attempt", "retry"} {
		t.insert(ctx, attempt, payment)
	}

	const panel = "SELECT status, count() FROM shop.shipments GROUP BY status ORDER BY status"
	t.printf("\n5. A dashboard repeats an exact read of 2.5 million stored rows. Each time, the proxy checks for a change.\n\n   %s\n", panel)
	t.repeatUntil(ctx, "first read", "", panel)
	t.repeatUntil(ctx, "nothing has changed", "kept", panel)
	t.query(ctx, t.proxy, "ingest", "", "INSERT INTO shop.shipments VALUES (1, 'delivered', 2)")
	t.repeatUntil(ctx, "one more is delivered", "", panel)

	t.printf("\n6. The audit runs a sample of live reads again. It finds that the dashboard's count of customers was wrong.\n\n")
	t.audit(ctx, count)

	const revenue = "SELECT sum(amount) FROM shop.orders"
	t.printf("\n7. What exactness changes in a read, and what it costs.\n\n   bin/chproxy-dedup compare --config %s '%s'\n\n",
		t.policyFile, revenue)
	t.compare(ctx, revenue)

	t.printf("\n8. Metrics.\n\n")
	t.metrics(ctx, headlineMetrics)

	host, port, _ := net.SplitHostPort(t.proxy.Native)
	t.printf(`
Connect as dashboard, checkout, viewer or ingest. The password is the name.

   native   clickhouse-client --host %s --port %s --user checkout --password checkout
   HTTP     curl -u checkout:checkout %s -d '%s'
   status   http://%s/
   explain  bin/chproxy-dedup explain --config %s '%[4]s'

Serving until Ctrl-C.
`, host, port, t.proxy.URL(), count, t.admin, t.policyFile)
	return t.err
}

// read prints the answer, and the SQL that the server got, without the proxy's comment on its last line.
func (t *tour) read(ctx context.Context, label string, through chtest.Endpoint, user, sql string) {
	id := t.answer(ctx, label, through, user, sql)
	if received, _, _ := strings.Cut(t.logged(ctx, id, "query"), "\n"); received != sql {
		t.row("  ClickHouse received", received)
	}
}

func (t *tour) answer(ctx context.Context, label string, through chtest.Endpoint, user, sql string) (queryID string) {
	queryID = uuid.NewString()
	answer := t.query(ctx, through, user, queryID, sql)
	t.printf("\n")
	t.row(label, strings.NewReplacer("\t", "  ", `\N`, "NULL").Replace(answer))
	return queryID
}

func (t *tour) insert(ctx context.Context, label, sql string) {
	id := uuid.NewString()
	t.query(ctx, t.proxy, "ingest", id, sql)
	t.printf("\n")
	t.row(label, "rows stored: "+t.query(ctx, t.direct, "default", "", "SELECT count() FROM shop.payments"))
	t.row("  with the token", t.logged(ctx, id, "Settings['insert_deduplication_token']"))
}

// logged reads what the server recorded of a statement.
func (t *tour) logged(ctx context.Context, id, column string) string {
	t.query(ctx, t.direct, "default", "", "SYSTEM FLUSH LOGS")
	return t.query(ctx, t.direct, "default", "", "SELECT "+column+" FROM system.query_log WHERE type = 'QueryStart' AND query_id = '"+id+"'")
}

// query runs a statement over the native protocol.
func (t *tour) query(ctx context.Context, through chtest.Endpoint, user, id, sql string) (answer string) {
	if t.err != nil {
		return ""
	}
	conn, err := clickhouse.Open(through.DriverOptions(clickhouse.Native, user))
	if t.err = err; err != nil {
		return ""
	}
	defer conn.Close()
	ctx = clickhouse.Context(ctx, clickhouse.WithQueryID(id))
	if strings.HasPrefix(sql, "SELECT") {
		answer, t.err = chtest.Rows(ctx, conn, sql)
	} else {
		t.err = conn.Exec(ctx, sql)
	}
	return answer
}

var headlineMetrics = regexp.MustCompile(`(?m)^chproxy_dedup_(rewrites|inserts\w*)_total.*$`)

// metrics prints the series that match, and reports whether there were any.
func (t *tour) metrics(ctx context.Context, pattern *regexp.Regexp) bool {
	if t.err != nil {
		return false
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+t.admin+"/metrics", nil)
	if t.err = err; err != nil {
		return false
	}
	var page string
	page, _, t.err = send(request)
	for _, series := range pattern.FindAllString(page, -1) {
		t.printf("   %s\n", series)
	}
	return pattern.MatchString(page)
}

func send(request *http.Request) (string, http.Header, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", nil, err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, page)
	}
	return string(page), response.Header, err
}

func (t *tour) row(label, lines string) {
	for line := range strings.SplitSeq(lines, "\n") {
		t.printf("   %-24s%s\n", label, line)
		label = ""
	}
}

func (t *tour) printf(format string, args ...any) {
	if t.err == nil {
		fmt.Fprintf(t.out, format, args...)
	}
}
