package doctor_test

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

func TestCallersWithoutAUserAndRulesByAddressAreFound(t *testing.T) {
	own := chtest.New(t, chtest.Options{
		Quotas: "<by_host><keyed_by_ip/><interval><duration>60</duration><queries>9</queries></interval></by_host>",
		Users:  strings.Replace(chtest.User("office", "default", ""), "127.0.0.0/8", "10.1.0.0/16", 1),
	})
	create(t, own, "CREATE TABLE d.t (k UInt8) ENGINE MergeTree ORDER BY k")
	report := examine(t, own, "- {match: 'd.*', token: off, callers: {checkout: exact, bi: exact}}\ncallers: {checkout: {user: chekout}, bi: {user: 'dash*'}}")
	requireFindings(t, report, "error unknown_user", "warning rule_by_address", "warning rule_by_address", "note not_checked")
	for _, want := range []string{"Did you mean `user: checkout`?", "office may connect only from 10.1.0.0/16", "quota by_host"} {
		if text := report.Text(true); !strings.Contains(text, want) {
			t.Errorf("the report lacks %q:\n%s", want, text)
		}
	}
}
