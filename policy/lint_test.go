package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestWarningsNameWhatCanNeverApply(t *testing.T) {
	const callers = "callers: {bi: {user: bi}, panel: {user: bi, client: grafana}, mb: {client: metabase}}\ntables:\n"
	for _, c := range []struct{ rules, want string }{
		{"", "1: there are no rules"},
		{"- {match: a.b}", "3: the rule for a.b sets nothing"},
		{"- {match: a.b, freshness: exact, callers: {mb: eventual}}", "3: `mb: eventual` for a.b can never apply"},
		{"- {match: a.b, freshness: 10s, callers: {mb: 30s}}", "3: `mb: 30s` for a.b can never apply"},
		{"- {match: a.b, callers: {mb: 30s}}\n- {match: a.*, freshness: exact}", "3: `mb: 30s` for a.b can never apply"},
		{"- {match: a.b, callers: {bi: exact, panel: 30s}}", "3: `panel: 30s` for a.b can never apply"},
		{"- {match: a.*, freshness: eventual}\n- {match: a.b, freshness: exact}", "4: freshness for a.b can never apply: the rule for a.* on line 3"},
		{"- {match: a.*, freshness: eventual}\n- {match: a.b, callers: {bi: exact}}", "4: callers for a.b can never apply"},
		{"- {match: a.*, callers: {bi: 1m}}\n- {match: a.b, callers: {bi: exact}}", `4: "bi" for a.b can never apply`},
		{"- {match: '*.*', token: off}\n- {match: a.b, token: content, freshness: exact}", "4: token for a.b can never apply"},
		{"- {match: a.b, callers: {mb: 30s}}", ""},
		{"- {match: a.b, freshness: exact, callers: {bi: eventual, mb: 30s}}", ""},
		{"- {match: a.b, freshness: exact, callers: {mb: eventual}}\n- {match: a.*, trust_claims: true}", ""},
		{"- {match: a.b*, freshness: exact}\n- {match: a.*, freshness: eventual}", ""},
		{"- {match: a.b, key: k}\n- {match: a.*, version: v}", ""},
	} {
		got := mustParse(t, callers+c.rules).Warnings()
		if c.want == "" && len(got) == 0 || len(got) == 1 && c.want != "" && strings.HasPrefix(got[0], "p.yaml:"+c.want) {
			continue
		}
		t.Errorf("%s\n got: %q\nwant: %s", c.rules, got, c.want)
	}
}

func TestLoosensListsEachWeakerGuarantee(t *testing.T) {
	const strictFor = "tables: [{match: a.b, callers: {c: exact}}]\ncallers: {c: {user: "
	for _, c := range []struct {
		before, now string
		want        []string
	}{
		{"tables: [{match: a.b, freshness: exact}]", "tables: [{match: a.b, freshness: 30s}]", []string{"a.b: caller other goes from exact to 30s"}},
		{"tables: [{match: a.b, freshness: exact}]", "tables: [{match: a.*, freshness: exact}]", nil},
		{"tables: [{match: a.*, freshness: exact}]", "tables: [{match: a.b, freshness: exact}]", []string{"a.*: caller other goes from exact to eventual"}},
		{"tables: [{match: a.*, freshness: exact}]", "tables: [{match: '*.t', freshness: eventual}, {match: a.*, freshness: exact}]", []string{"a.t: caller other goes from exact to eventual"}},
		{strictFor + "[x, y]}}", strictFor + "x}}", []string{"a.b: caller c goes from exact to eventual"}},
		{strictFor + "x}}", strictFor + "[x, y]}}", nil},
		{"tables: [{match: a.b, key: k, version: v, quorum: 3}]", "tables: [{match: a.b, quorum: 2, token: off, unsupported: pass, trust_claims: true}]", []string{
			"a.b: claims may now loosen freshness", "a.b: it is no longer a version log", "a.b: reads that cannot be made exact now pass",
			"a.b: the quorum is lower or gone", "a.b: token goes from auto to off",
		}},
		{"tables: [{match: a.b, quorum: 2, token: off}]", "tables: [{match: a.b, quorum: 10}]", nil},
		{"version: 1", "dry_run: true", []string{"dry_run is on: nothing is rewritten, refused or given a token"}},
		{"listen: {allow_networks: 10.1.0.0/16}", "listen: {allow_networks: 10.0.0.0/8}", []string{"listen.allow_networks admits more addresses"}},
		{"listen: {allow_networks: 10.0.0.0/8}", "listen: {allow_networks: 10.1.0.0/16}", nil},
		{"upstreams: {native: 'a:1', tls: true}", "upstreams: {native: 'a:1'}", []string{"an upstream is no longer verified by TLS"}},
	} {
		if got := mustParse(t, c.now).Loosens(mustParse(t, c.before)); !slices.Equal(got, c.want) {
			t.Errorf("%s → %s\n got: %q\nwant: %q", c.before, c.now, got, c.want)
		}
	}
}

func TestGlobRelationsAgreeWithMatching(t *testing.T) {
	words := func(alphabet string, length int) []string {
		all := []string{""}
		for i := 0; len(all[i]) < length; i++ {
			for _, letter := range alphabet {
				all = append(all, all[i]+string(letter))
			}
		}
		return all
	}
	texts, patterns := words("abc", 5), words("ab*", 3)
	for _, first := range patterns {
		for _, second := range patterns {
			a, b := newGlob(first), newGlob(second)
			overlaps := slices.ContainsFunc(texts, func(s string) bool { return a.matches(s) && b.matches(s) })
			covers := !slices.ContainsFunc(texts, func(s string) bool { return b.matches(s) && !a.matches(s) })
			if a.overlaps(b) != overlaps || a.covers(b) != covers {
				t.Errorf("%q and %q: want overlaps %v, covers %v", first, second, overlaps, covers)
			}
		}
	}
	if newGlob("ab*ba").matches("aba") || !newGlob("a*b*a").matches("abba") {
		t.Error("the parts of a pattern must not share letters")
	}
}
