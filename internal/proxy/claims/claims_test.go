package claims

import (
	"maps"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
)

func TestTagsComeFromTheClientNameAndFromComments(t *testing.T) {
	type tags = map[string]string
	for name, test := range map[string]struct {
		client, sql string
		want        tags
	}{
		"Grafana": {
			"grafana/12.1 clickhouse-datasource/4.20.0 clickhouse-go/2.47.0 (grafana_user:Ann Lee; grafana_rule:a:1; os:linux)", "SELECT 1",
			tags{"grafana_user": "Ann Lee", "grafana_rule": "a:1", "os": "linux"}},
		"Grafana behind another proxy": {"RemoteAddr: 10.0.0.1:4; grafana/12.1 (grafana_panel:2)", "SELECT 1", tags{"grafana_panel": "2"}},
		"Metabase": {"", "-- Metabase:: userID: 7 queryType: MBQL queryHash: 0c1d\r\nSELECT 1",
			tags{"userID": "7", "queryType": "MBQL", "queryHash": "0c1d"}},
		"Metabase with no user": {"", "-- Metabase\nSELECT 1", nil},
		"Looker": {"", `-- Looker Query Context '{"user_id":12345678901,"instance_slug":"a\"1"}'` + "\nSELECT 1",
			tags{"user_id": "12345678901", "instance_slug": `a"1`}},
		"sqlcommenter":                     {"", `SELECT 1 /*action='it\'s',route='%2Forders%20list'*/;`, tags{"action": "it's", "route": "/orders list"}},
		"the client name before a comment": {"grafana/1 (grafana_user:ann)", "SELECT 1 /*grafana_user='root'*/", tags{"grafana_user": "ann"}},
		"a comment inside a string":        {"", "SELECT '-- Metabase:: userID: 7', $$/*a='b'*/$$", nil},
		"a comment inside inserted data":   {"", "INSERT INTO t FORMAT TSV\n1\t/*a='b'*/", nil},
	} {
		got, err := Read(test.client, sqltext.Scan(test.sql))
		if err != nil || !maps.Equal(got.Tags, test.want) || got.Client != test.client {
			t.Errorf("%s: got %+v, %v; want the tags %v", name, got, err, test.want)
		}
	}
}

func TestTheStrictestHintCountsAndAMistypedOneIsAnError(t *testing.T) {
	for sql, want := range map[string]string{
		"/* freshness: exact */ SELECT 1":                           "exact",
		"SELECT 1 /*Freshness : EXACT*/":                            "exact",
		"SELECT 1 -- freshness: 30s":                                "30s",
		"SELECT /* freshness: eventual */ 1":                        "eventual",
		"/* freshness: exact */ SELECT 1 /* freshness: eventual */": "exact",
		"SELECT '/* freshness: exact */'":                           "none",
		"/* freshness: checked every day */ SELECT 1":               "none",
		"-- freshness: daily\nSELECT 1":                             "none",
		"/* freshness: exatc */ SELECT 1":                           "error",
	} {
		caller, err := Read("", sqltext.Scan(sql))
		got := "none"
		if err != nil {
			got = "error"
		} else if caller.Hint != nil {
			got = caller.Hint.String()
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", sql, got, want)
		}
	}
}
