package catalog

import (
	"strings"
	"testing"
)

func TestOnlyAGrantOnAWholeTableProvesThatALoginSeesIt(t *testing.T) {
	for lines, want := range map[string]bool{
		"GRANT ALL ON *.* TO u":                                         true,
		"GRANT SHOW COLUMNS, dictGet ON d.* TO u":                       true,
		"GRANT SELECT(a, b), INSERT ON d.`t t` TO u":                    true,
		"GRANT SELECT ON d.* TO u\nREVOKE SELECT ON d.other FROM u":     true,
		"GRANT ALL ON *.* TO u\nREVOKE ALTER DELETE ON d.* FROM u":      true,
		"GRANT SELECT(a, b) ON d.`t t` TO u":                            false,
		"GRANT SHOW TABLES, TRUNCATE ON *.* TO u":                       false,
		"GRANT SELECT ON e.* TO u\nGRANT SELECT ON d.t TO u":            false,
		"GRANT SELECT ON d.`t t`* TO u":                                 false,
		"GRANT `SELECT`, `ALL` TO u":                                    false,
		"GRANT ALL ON * TO u":                                           false,
		"GRANT SELECT ON *.* TO u\nREVOKE SELECT(a) ON d.`t t` FROM u":  false,
		"GRANT SELECT ON *.* TO u\nREVOKE INSERT, SELECT ON d.* FROM u": false,
		"GRANT SELECT ON *.* TO u\nREVOKE SELECT ON anything*.* FROM u": false,
	} {
		if got := parseGrants(strings.Split(lines, "\n")).sees.covers(Name{Database: "d", Table: "t t"}); got != want {
			t.Errorf("%s: %v", lines, got)
		}
	}
}
