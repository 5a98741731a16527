package ddl

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// Privilege is one privilege on one scope.
type Privilege struct {
	// Name is such as SELECT or SHOW COLUMNS.
	Name string
	// Database and Table are empty for *.
	Database, Table string
	// Partial tells that it covers only some columns or tables of the scope, as SELECT(a) and db*.* do.
	Partial bool
}

// ParseGrant reads a line of SHOW GRANTS, such as "GRANT SELECT(a), INSERT ON db.* TO u". One of roles has no privileges.
func ParseGrant(line string) (privileges []Privilege, revokes bool) {
	text := sqltext.Scan(line)
	var unscoped []Privilege
	var next Privilege
	for i := 1; i < len(text.Tokens) && !text.IsAny(i, "TO", "FROM"); i++ {
		switch {
		case text.Is(i, "("):
			i, next.Partial = text.Closing(i), true
		case text.Is(i, ","):
			unscoped, next = append(unscoped, next), Privilege{}
		case text.Is(i, "ON"):
			scope := scopeAt(text, i+1)
			for _, p := range append(unscoped, next) {
				privileges = append(privileges, Privilege{p.Name, scope.Database, scope.Table, p.Partial || scope.Partial})
			}
			for i+1 < len(text.Tokens) && !text.IsAny(i+1, "TO", "FROM", ",") {
				i++
			}
			if text.Is(i+1, ",") {
				i++
			}
			unscoped, next = nil, Privilege{}
		default:
			next.Name = strings.TrimSpace(next.Name + " " + text.Raw(i))
		}
	}
	return privileges, text.Is(0, "REVOKE")
}

// scopeAt reads *.*, db.* or db.table. Any other scope is a part of *.*.
func scopeAt(text *sqltext.Text, i int) Privilege {
	if !text.Is(i+1, ".") || !text.IsAny(i+3, "TO", "FROM", ",") {
		return Privilege{Partial: true}
	}
	part := func(i int) string {
		if text.Is(i, "*") {
			return ""
		}
		return text.Value(i)
	}
	return Privilege{Database: part(i), Table: part(i + 2)}
}
