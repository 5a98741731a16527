package policy

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func readV1(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestAVersion1FileKeepsItsMeaning(t *testing.T) {
	p, err := Load("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want := Config{
		DryRun: true,
		Listen: Listen{
			Native: "0.0.0.0:9440", HTTP: "[::]:8443", Admin: "127.0.0.1:9999",
			AllowNetworks:  []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.168.1.7/32")},
			TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.2/32")},
			ProxyProtocol:  true,
			TLS:            &TLS{CertFile: "testdata/tls/proxy.crt", KeyFile: "/etc/tls/proxy.key", CAFile: "testdata/clients.crt"},
		},
		Upstreams: []Upstream{
			{Native: "ch1:9440", HTTP: "https://ch1:8443", TLS: &TLS{"testdata/c.crt", "testdata/c.key", "testdata/ca.crt", "ch", true}, ProxyProtocol: true},
			{Native: "ch2:9440", TLS: &TLS{}},
		},
		Catalog: Account{"proxy", "CATALOG_PASSWORD"},
		Admin:   Account{"ops", "ADMIN_PASSWORD"},
		Limits:  Limits{MaxQueryBytes: 1 << 20, MaxNesting: 50, MaxConnections: 200, MemoryBytes: 512 << 20, HandshakeTimeout: 2 * time.Second, DrainTimeout: time.Minute},
		Pool:    Pool{0, 5 * time.Second, time.Hour},
		Spool:   Spool{"testdata/spool", 4096, 64e6, 3 << 29},
		Cache:   Cache{64 << 20, 1000},
		Audit:   Audit{Budget: 0.01},
	}
	if !reflect.DeepEqual(p.Config, want) {
		t.Errorf("got  %+v\nwant %+v", p.Config, want)
	}
	wantRead := Read{
		Freshness: Exact, Caller: "other", Line: 39, Named: true, Strategy: StrategyArgMax,
		Key: []string{"account_id"}, Version: "ver", Deleted: "deleted", PassUnsupported: true,
	}
	if got := p.Identify(Caller{}).Read("shop", "заказы"); !reflect.DeepEqual(got, wantRead) {
		t.Errorf("got %+v", got)
	}
	if got := p.Insert("shop", "counters"); got != (Insert{TokenRequest, "reload-2", "2", 10 * time.Second, 47}) {
		t.Errorf("got %+v", got)
	}
	if warnings := p.Warnings(); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	text := readV1(t)
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	respell := func(pairs ...string) string {
		for i := 0; i < len(pairs); i += 2 {
			if !strings.Contains(text, pairs[i]) {
				t.Fatalf("the sample has no %q", pairs[i])
			}
		}
		return strings.NewReplacer(pairs...).Replace(text)
	}
	want := mustParse(t, text)
	for name, variant := range map[string]string{
		"BOM":              "\uFEFF" + text,
		"CRLF":             respell("\n", "\r\n"),
		"CR":               respell("\n", "\r"),
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"no last newline":  strings.TrimSpace(text),
		"trailing spaces":  respell("\n", "  \n"),
		"document markers": "--- " + text + "---\n# nothing\n",
		"capitals":         respell("exact", "Exact", "eventual", "EVENTUAL", "argmax", "argMax", "true", "Yes", "MiB", "mib", "30s", "30S"),
		"spaced units":     respell("30s", "30 s", "64MB", "64 MB"),
		"quoted values":    respell("version: 1\n", "version: '1'\n", "quorum: 2", `quorum: "2"`),
		"one for a list":   respell("[account_id]", "account_id"),
		"a list for one":   respell("10.1.0.0/16", "[10.1.0.0/16]", "match: shop.orders", "match: [shop.orders]"),
		"host bits":        respell("10.1.0.0/16", "10.1.2.3/16"),
		"anchors":          respell("checkout: exact, alerts: exact", "checkout: &e exact, alerts: *e"),
		"merge keys": respell("version: 1\ndry_run: true\n\n", "version: 1\ndry_run: true\nx-a: [&a {strategy: argmax, freshness: eventual}, &b {strategy: final}]\n",
			"    strategy: argmax", "    <<: [*a, *b]"),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, variant)
			if got.serial, got.index = want.serial, want.index; !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

// mistakes pairs a file with the start of its error. Those marked shape are
// also caught by the JSON Schema.
var mistakes = []struct {
	text, want string
	shape      bool
}{
	{"", "1: the file is empty", false},
	{"# only\n---\n", "1: the file is empty", false},
	{"version: 1\n---\nversion: 1", "2: a second YAML document", false},
	{"tables:\n\t- match: a.b", "2: this line is indented with a tab", false},
	{"tables:\n  - match: *.orders", "2: a value that starts with * needs quotes", false},
	{"callers:\n  a: {tags: {rule: *}}", "2: a value that starts with * needs quotes", false},
	{"tables:\n  - match: a.b\n    callers: *missing", "3: the alias *missing has no anchor", false},
	{"tables:\n  - match: a.b\n   freshness: exact", "1: not valid YAML", false},
	{"version: 1\ntables: [{match: a.caf\xe9}]", "2: the file is not UTF-8", false},
	{"```yaml\nversion: 1\n```", "1: \"```\" does not belong in YAML", false},
	{"version:\u00a01\ndry_run: true", `1: "\u00a0" does not belong in YAML`, false},
	{"x-a: &a {<<: *a}\nlimits: *a", "1: the aliases here refer to themselves", false},
	{"- match: a.b", "1: the policy must hold keys and values", true},
	{"version: 2\nnew_key: 1", `1: version: this release reads policies of version 1, not "2"`, true},
	{"tabels: []", `1: unknown key "tabels" in the policy; did you mean "tables"?`, true},
	{"limits: {zzz: 1}", `1: unknown key "zzz" in limits; its keys are drain_delay, `, true},
	{"tables: []\ntables: []", `2: "tables" is already set on line 1`, false},
	{"tables:\n  - match: a.b\n    match: a.c", `3: "match" is already set on line 2`, false},
	{"tables:\n  - match: a.b\n    Freshness: exact", `3: unknown key "Freshness" in a rule under tables; did you mean "freshness"?`, true},
	{"tables:\n  - match: a.b\n    freshness: exatc", `3: freshness: "exatc" is not exact, eventual or a duration such as 30s; did you mean "exact"?`, true},
	{"tables: [{match: a.b, freshness: 30}]", `1: freshness: "30" is not exact, eventual or a duration such as 30s; did you mean "30s"?`, true},
	{"tables: [{match: a.b, freshness: -1s}]", `1: freshness: "-1s" is not`, true},
	{"tables: [{match: a.b, freshness: 1M}]", `1: freshness: "1M" is not`, true},
	{"tables:\n  - match: a.b\n    freshness:", "3: freshness has no value", true},
	{"tables: [{match: a.b, freshness: [exact]}]", "1: freshness takes a single value", true},
	{"tables:\n  - match: a.b\n  - freshness: exact", "3: this rule has no match", true},
	{"tables: [{match: orders}]", `1: match: "orders" is not database.table; did you mean "orders.*" or "*.orders"?`, true},
	{"tables: [{match: '*'}]", `1: match: "*" is not database.table; did you mean "*.*"?`, true},
	{"tables: [{match: a.}]", "1: match: the name is empty", true},
	{"tables: [{match: '`a`.`b`'}]", "1: match: the quotes in `a` would count", false},
	{"tables: [{match: “a.*”}]", "1: match: the quotes in “a would count", false},
	{"tables: [{match: 'a. b'}]", `1: match: " b" has a space at one end`, false},
	{"tables: [{match: a.b\u200b}]", `1: match: "b\u200b" has a space at one end or an invisible character`, false},
	{"tables:\n  - match: a.b, a.c", `2: match: "a.b, a.c" would be read as one name`, false},
	{"tables:\n  - match: a.b\n      freshness:exact", `2: match: "a.b freshness:exact" runs on`, false},
	{"tables:\n  - match: a.b#note", `2: match: "a.b#note" runs on`, false},
	{"tables: [{match: a.b, strategy: limitby}]", `1: strategy: "limitby" is not one of auto, final, argmax, limit_by; did you mean "limit_by"?`, true},
	{"tables: [{match: a.b, token: false}]", `1: token: "false" is not one of`, true},
	{"tables: [{match: a.b, trust_claims: ture}]", `1: trust_claims: "ture" is not true or false; did you mean "true"?`, true},
	{"tables: [{match: a.b, quorum: most}]", `1: quorum: "most" is not a number of replicas`, true},
	{"tables: [{match: a.b, deleted: d, deleted_when: d = 1}]", "1: this rule has both deleted and deleted_when", false},
	{"tables: [{match: a.b, consistency: newest}]", `1: consistency: "newest" is not one of replica, latest`, true},
	{"tables: [{match: a.b, version: v}, {match: a.c, key: id, version: v}]", "1: a.b has a version but no key", false},
	{"tables: [{match: a.b, key: [], version: v}]", "1: key is an empty list", true},
	{"tables: [{match: a.b, key: [k, k], version: v}]", `1: key names the column "k" twice`, false},
	{"tables: [{match: a.b, callers: [x]}]", "1: callers in a rule gives each name a freshness", true},
	{"tables: [{match: a.b, callers: {other: exact}}]", `1: "other" is not an entry`, false},
	{"tables: [{match: a.b, callers: {chekout: exact}}]\ncallers: {checkout: {user: c}}", `1: unknown caller "chekout"; did you mean "checkout"?`, false},
	{"callers:\n  a:\n  user: x", `2: caller "a" has no condition`, true},
	{"callers: {other: {user: x}}", `1: "other" stands for`, true},
	{"callers: {a: {users: x}}", `1: unknown key "users" in caller "a"; did you mean "user"?`, true},
	{"callers: {a: {user: []}}", "1: user is an empty list", true},
	{"callers: {a: {user: x, tags: {}}}", "1: tags is empty", true},
	{"callers:\n  a:\n    user: !bob alice", "3: user: YAML reads !bob as a tag", false},
	{"callers: {a: {network: 10.1.0.0/33}}", `1: network: "10.1.0.0/33" is not an IP address`, false},
	{"listen:\n  http: 127.0.0.1:1\n  native: 0.0.0.0:9001", `3: listen.native is "0.0.0.0:9001", which other hosts can reach, so listen.allow_networks must say`, false},
	{"listen: {http: ':8124'}", `1: listen.http is ":8124", which other hosts can reach`, false},
	{"listen: {http: 'proxy.internal:8124'}", `1: listen.http is "proxy.internal:8124", which other hosts can reach`, false},
	{"listen: {native: 9001}", "1: native: the address must be HOST:PORT", true},
	{"listen: {native: '127.0.0.1:8124'}", "1: two listeners share 127.0.0.1:8124", false},
	{"listen: {proxy_protocol: true}", "1: listen.proxy_protocol needs trusted_proxies", false},
	{"listen: {tls: {cert_file: a}}", "1: listen.tls needs both", true},
	{"upstreams: []", "1: upstreams is an empty list", true},
	{"upstreams: [{http: 'http://a:1'}]", "1: this upstream needs `native", true},
	{"upstreams: [{native: 'a:1'}, {native: 'a:1'}]", "1: the upstream a:1 is listed twice", false},
	{"upstreams: [{native: 'a:1', http: 'a:8123'}]", "1: http: the URL must start with http://", true},
	{"upstreams: [{native: 'a:1', http: 'http://u:secret@a'}]", "1: http: the URL must hold no login", true},
	{"upstreams: [{native: 'a:1', tls: {key_file: k}}]", "1: a client certificate needs both", true},
	{"catalog: {user: u, password: secret}", `1: unknown key "password" in catalog; did you mean "password_env"?`, true},
	{"catalog: {user: u, password_env: secret!}", "1: password_env: give the name of an environment variable", true},
	{"admin: {user: u}", "1: admin needs password_env", true},
	{"spool: {memory_bytes: 8M}", `1: memory_bytes: "8M" is not a size`, true},
	{"limits: {max_nesting: 0}", `1: max_nesting: "0" is not a whole number of at least 1`, true},
	{"limits: {drain_timeout: 30}", `1: drain_timeout: "30" is not a duration`, true},
}

func TestAMistakeIsReportedWithItsLineAndCause(t *testing.T) {
	for _, m := range mistakes {
		_, err := Parse("p.yaml", []byte(m.text))
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:"+m.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q\n got: %v\nwant: p.yaml:%s", m.text, err, m.want)
		}
	}
}

func TestAllMistakesAreReportedInTheFilesOrder(t *testing.T) {
	_, err := Parse("p.yaml", []byte("tables: [{match: a.b, token: x}]\ndry_run: x"))
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 2 || !strings.HasPrefix(lines[1], "p.yaml:2: dry_run") {
		t.Errorf("got %v", err)
	}
}

func TestLoopbackNeedsNoAllowList(t *testing.T) {
	if got := mustParse(t, `listen: {native: "[::1]:1", http: "localhost:2", admin: ":3"}`).Listen; got.Native != "[::1]:1" || got.Admin != ":3" {
		t.Errorf("got %+v", got)
	}
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	text := "x-0: &a0 {max_nesting: 1}\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i, i-1)
	}
	if _, err := Parse("p.yaml", []byte(text+"limits: *a29")); err == nil || !strings.Contains(err.Error(), "expand too far") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readV1(f))
	for _, m := range mistakes {
		f.Add(m.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("p.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "p.yaml:") {
				t.Errorf("an error without a place: %v", err)
			}
		} else if changes := p.Loosens(p); len(changes) > 0 {
			t.Errorf("a policy loosens itself: %q", changes)
		}
	})
}
