//go:build ops && cluster

package ops

import (
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestBrowserShowsTheReplicaThatLagsUntilItHasCaughtUp(t *testing.T) {
	pair := chtest.NewReplicas(t, chtest.Options{})
	pair.MustOnBoth(t, "CREATE TABLE events (id UInt64) ENGINE = ReplicatedMergeTree ORDER BY id")
	pair.Second.Must(t, "SYSTEM STOP FETCHES events")
	pair.First.Must(t, "INSERT INTO events VALUES (1)")
	proxy := proxytest.Start(t, "catalog: {user: default}", pair.First.Endpoint, pair.Second.Endpoint)
	warns := func() bool {
		proxy.Must(t, "SELECT count() FROM events")
		_, page := proxy.Get(t, "/")
		return strings.Contains(page, " lags by ")
	}
	chtest.Eventually(t, "the page warns of the lag", warns)
	page := browse(t, statusURL(proxy))
	for _, want := range []string{
		pair.Second.Native + ` lags by \d+s Why: It has not fetched .* What to do: .*system.replication_queue`,
		pair.First.Native + ` up 0s`, pair.Second.Native + ` up [1-9]\ds`,
	} {
		if !regexp.MustCompile(want).MatchString(textOf(page)) {
			t.Errorf("the page lacks %s:\n%s", want, textOf(page))
		}
	}
	requireFit(t, page)

	pair.Second.Must(t, "SYSTEM START FETCHES events", "SYSTEM SYNC REPLICA events")
	chtest.Eventually(t, "the warning clears", func() bool { return !warns() })
}
