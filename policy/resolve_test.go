package policy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const shop = `
callers:
  checkout: {user: [checkout, "billing_*"]}
  office: {network: [10.1.0.0/16, "fe80::/10"]}
  alerts: {tags: {grafana_rule: "*"}}
  metabase: {client: "metabase/*"}
  batch: {user: etl, client: spark}
tables:
  - {match: shop.orders, freshness: eventual, callers: {office: 30s, alerts: exact, checkout: exact}}
  - {match: shop.stock, callers: {office: eventual}}
  - {match: shop.prices, freshness: exact, callers: {metabase: eventual, batch: eventual}}
  - {match: shop.history, freshness: exact, callers: {metabase: 1m}}
  - {match: shop.masked, callers: {metabase: eventual}}
  - {match: "shop.hist*", trust_claims: true}
  - {match: "shop.*", freshness: exact}
  - {match: "logs.a.b", freshness: 5m}
`

func TestFreshnessComesFromTheFirstRuleThatDecides(t *testing.T) {
	office := netip.MustParseAddr("10.1.2.3")
	alert := map[string]string{"grafana_rule": "x"}
	type want struct {
		freshness, caller string
		line              int
	}
	cases := []struct {
		claim, table string
		caller       Caller
		want         want
	}{
		{"no rule means eventual", "crm.x", Caller{User: "checkout"}, want{"eventual", "checkout", 0}},
		{"an unnamed caller gets the rule's freshness", "shop.orders", Caller{User: "x"}, want{"eventual", "other", 9}},
		{"a named caller gets its own", "shop.orders", Caller{User: "checkout"}, want{"exact", "checkout", 9}},
		{"users take wildcards", "shop.orders", Caller{User: "billing_eu"}, want{"exact", "checkout", 9}},
		{"users keep their case", "shop.orders", Caller{User: "Checkout"}, want{"eventual", "other", 9}},
		{"a network names a caller", "shop.orders", Caller{Address: office}, want{"30s", "office", 9}},
		{"IPv4 in IPv6 form is IPv4", "shop.orders", Caller{Address: netip.MustParseAddr("::ffff:10.1.2.3")}, want{"30s", "office", 9}},
		{"a zone does not hide an address", "shop.orders", Caller{Address: netip.MustParseAddr("fe80::1%eth0")}, want{"30s", "office", 9}},
		{"the strictest of several names wins", "shop.orders", Caller{User: "checkout", Address: office}, want{"exact", "checkout", 9}},
		{"the entry that decided is the label", "shop.orders", Caller{Address: office, Tags: alert}, want{"exact", "alerts", 9}},
		{"a rule that names only others is passed", "shop.stock", Caller{User: "checkout"}, want{"exact", "checkout", 15}},
		{"a fact can loosen", "shop.stock", Caller{Address: office}, want{"eventual", "office", 10}},
		{"a claim cannot loosen", "shop.prices", Caller{Client: "metabase/1"}, want{"exact", "metabase", 11}},
		{"nor by hiding a later rule", "shop.masked", Caller{Client: "metabase/1"}, want{"exact", "metabase", 15}},
		{"an entry with a fact and a claim is a claim", "shop.prices", Caller{User: "etl", Client: "spark"}, want{"exact", "batch", 11}},
		{"a later rule's trust lets a claim loosen", "shop.history", Caller{Client: "metabase/1"}, want{"1m", "metabase", 12}},
		{"a hint tightens", "shop.orders", Caller{Hint: new(Exact)}, want{"exact", "other", 0}},
		{"a hint tightens a table with no rule", "crm.x", Caller{Hint: new(Freshness(time.Second))}, want{"1s", "other", 0}},
		{"a hint does not loosen", "shop.prices", Caller{Hint: new(Eventual)}, want{"exact", "other", 11}},
		{"nor undo another claim", "shop.orders", Caller{Tags: alert, Hint: new(Eventual)}, want{"exact", "alerts", 9}},
		{"a trusted hint loosens", "shop.history", Caller{Hint: new(Eventual)}, want{"eventual", "other", 0}},
		{"a pattern splits at its first dot", "logs.a.b", Caller{}, want{"5m", "other", 16}},
	}
	p := mustParse(t, shop)
	for _, c := range cases {
		database, table, _ := strings.Cut(c.table, ".")
		read := p.Identify(c.caller).Read(database, table)
		if got := (want{read.Freshness.String(), read.Caller, read.Line}); got != c.want {
			t.Errorf("%s: got %v, want %v", c.claim, got, c.want)
		}
	}
}

func TestEachKeyComesFromTheFirstRuleThatSetsIt(t *testing.T) {
	p := mustParse(t, `tables:
  - {match: d.log, key: id, quorum: 0, unsupported: refuse}
  - {match: "d.l*", key: [a, b], version: v, token: request, freshness: 30s}
  - {match: "*.*", version: w, strategy: limit_by, token: off, token_salt: s, quorum: auto, quorum_timeout: 2s, unsupported: pass}`)
	wantRead := Read{Freshness: Freshness(30 * time.Second), Caller: "other", Line: 3, Strategy: StrategyLimitBy, Key: []string{"id"}, Version: "v"}
	if diff := cmp.Diff(wantRead, p.Identify(Caller{}).Read("d", "log")); diff != "" {
		t.Error(diff)
	}
	if got, want := p.Insert("d", "log"), (Insert{TokenRequest, "s", "", 2 * time.Second, 3}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got, want := p.Insert("e", "t"), (Insert{TokenOff, "s", "auto", 2 * time.Second, 4}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if read := p.Identify(Caller{}).Read("e", "t"); read.Consistency != Latest || !read.PassUnsupported {
		t.Errorf("got %+v, want a quorum and unsupported: pass", read)
	}
}

func TestOnlyARuleWithoutWildcardsNamesATable(t *testing.T) {
	p := mustParse(t, `callers: {bi: {client: bi}}
tables:
  - {match: "d.*", callers: {bi: exact}}
  - {match: d.view, freshness: 30s}`)
	for _, c := range []struct {
		table, client string
		want          bool
	}{{"view", "", true}, {"view", "bi", true}, {"t", "bi", false}} {
		if got := p.Identify(Caller{Client: c.client}).Read("d", c.table).Named; got != c.want {
			t.Errorf("%+v: Named is %v", c, got)
		}
	}
}

func TestClientPatternsMatchWholeProductsAnywhere(t *testing.T) {
	for _, c := range []struct {
		pattern, client string
		want            bool
	}{
		{"metabase/*", "metabase/1.50 clickhouse-jdbc/0.8", true},
		{"metabase/*", "CHProxy-User: u;Metabase/1.50", true},
		{"metabase", "jdbc/1 (metabase/1.50)", true},
		{"ClickHouse client", "ClickHouse client", true},
		{"clickhouse-go/2.*", "grafana/11 clickhouse-go/2.47.0 (lv:go)", true},
		{"metabase", "notmetabase/1", false},
		{"grafana", "x/1 (grafana_user:ann)", false},
		{"metabase/*", "", false},
	} {
		p := mustParse(t, `callers: {c: {client: "`+c.pattern+`"}}`)
		if got := p.Identify(Caller{Client: c.client}).Name() == "c"; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAllTagsOfAnEntryMustBePresent(t *testing.T) {
	p := mustParse(t, `callers: {c: {tags: {rule: "*", team: [a, b]}}}`)
	for want, tags := range map[string]map[string]string{"c": {"rule": "", "team": "b"}, "other": {"team": "a"}} {
		if got := p.Identify(Caller{Tags: tags}).Name(); got != want {
			t.Errorf("%v: got %s, want %s", tags, got, want)
		}
	}
}

func TestDefaultMakesEveryTableExact(t *testing.T) {
	p, err := Default("ch:9000", "")
	if err != nil {
		t.Fatal(err)
	}
	who := p.Identify(Caller{Hint: new(Eventual)})
	if read := who.Read("a.b", "c"); read.Freshness != Exact || who.AlwaysEventual() || p.Insert("a", "b").Token != TokenAuto {
		t.Errorf("got %+v", read)
	}
	for _, bad := range [][2]string{{"ch", ""}, {"ch:9000", "ch:8123"}} {
		if _, err := Default(bad[0], bad[1]); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestACallerThatNoRuleTightensIsAlwaysEventual(t *testing.T) {
	p := mustParse(t, `callers: {bi: {user: bi}}
tables: [{match: "*.*", callers: {bi: eventual}}, {match: d.t, freshness: exact}]`)
	if !p.Identify(Caller{User: "bi"}).AlwaysEventual() {
		t.Error("bi needs nothing of any table")
	}
}

func TestAReloadChangesEveryKey(t *testing.T) {
	before, after := mustParse(t, shop), mustParse(t, shop)
	if before.Identify(Caller{}).Key() == after.Identify(Caller{}).Key() {
		t.Error("two policies share a key")
	}
}

func randomPolicy(r *rand.Rand) string {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	level := func() string { return pick("exact", "30s", "eventual", "eventual") }
	text := "callers: {a: {user: a}, n: {network: 10.0.0.0/8}, c: {client: c}, ac: {user: a, client: c}}\ntables:\n"
	for range 1 + r.IntN(4) {
		text += "  - {match: " + pick("d.t", "d.u", `"d.*"`, `"*.t"`, `"*.*"`) + pick("", ", freshness: "+level()) +
			", callers: {" + pick("", "a: "+level()+",") + pick("", "n: "+level()+",") + pick("", "c: "+level()+",") + pick("", "ac: "+level()) + "}}\n"
	}
	return text
}

func TestUntrustedClaimsNeverLoosenAndShortcutsNeverLie(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		text := randomPolicy(r)
		p := mustParse(t, text)
		byKey := map[string][]Freshness{}
		for range 20 {
			facts := Caller{User: []string{"a", "b"}[r.IntN(2)], Address: netip.AddrFrom4([4]byte{byte(10 + r.IntN(2))})}
			claims := facts
			claims.Client, claims.Hint = []string{"c", ""}[r.IntN(2)], []*Freshness{nil, new(Eventual), new(Exact)}[r.IntN(3)]
			who := p.Identify(claims)
			var answers []Freshness
			for _, name := range []tableName{{"d", "t"}, {"d", "u"}, {"d", "v"}, {"e", "t"}, {"e", "v"}} {
				got := who.Read(name.database, name.table).Freshness
				if got > p.Identify(facts).Read(name.database, name.table).Freshness || who.AlwaysEventual() && got != Eventual {
					t.Fatalf("%+v gets %s on %v under\n%s", claims, got, name, text)
				}
				answers = append(answers, got)
			}
			if earlier, seen := byKey[who.Key()]; seen && !slices.Equal(earlier, answers) {
				t.Fatalf("key %q gives both %v and %v under\n%s", who.Key(), earlier, answers, text)
			}
			byKey[who.Key()] = answers
		}
	}
}

func TestFreshnessPrintsAsItIsWritten(t *testing.T) {
	for _, text := range []string{"exact", "eventual", "500ms", "30s", "1m", "1m30s", "10m", "1h", "1h30m"} {
		if got, err := ParseFreshness(text); err != nil || got.String() != text {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
	if Eventual.Window() != 0 || Exact.Window() != 0 || Freshness(time.Second).Window() != time.Second {
		t.Error("only a duration has a window")
	}
}

func BenchmarkIdentifyAndRead(b *testing.B) {
	p := mustParse(b, shop)
	caller := Caller{User: "grafana", Client: "grafana/11.0 clickhouse-datasource/4.20.0 clickhouse-go/2.47.0 (grafana_user:ann; grafana_panel:2)"}
	for b.Loop() {
		p.Identify(caller).Read("shop", "orders")
	}
}
