package catalog

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// maxScopeNames bounds what a statement can make the log of changes hold.
const maxScopeNames = 128

// scope is what a statement may change. It errs towards too much: any name in
// the statement may be a table's, and one without a database is that of any database.
type scope struct {
	// tables may have other rows afterwards, and with redefines other definitions.
	tables    nameSet
	redefines bool
	// sources may feed another materialized view afterwards.
	sources nameSet
	// rights are grants, profiles and row policies.
	rights bool
	// server stands for all else that the catalog knows, such as functions.
	server bool
	// harmless statements leave an existing table as it is.
	harmless bool
}

// nameSet has an empty part of a name for any database, or for all tables of one.
type nameSet map[Name]bool

func (s nameSet) has(name Name) bool {
	return s[name] || s[Name{Table: name.Table}] || s[Name{Database: name.Database}] || s[Name{}]
}

var everyTable = nameSet{{}: true}

func scopeOf(text *sqltext.Text) scope {
	object := 1
	for text.IsAny(object, "OR", "REPLACE", "TEMPORARY") {
		object++
	}
	switch {
	case text.Kind == sqltext.Other, text.IsAny(0, "RESTORE"), text.IsAny(object, "FUNCTION", "NAMED"),
		text.Is(0, "SYSTEM") && text.Is(1, "RELOAD") && !text.IsAny(2, "DICTIONARY", "DICTIONARIES"):
		return scope{tables: everyTable, redefines: true, rights: true, server: true}
	case text.IsAny(0, "GRANT", "REVOKE"), text.IsAny(object, "USER", "ROLE", "ROW", "MASKING", "POLICY", "SETTINGS", "PROFILE"):
		return scope{tables: everyTable, rights: true}
	}
	s := scope{redefines: redefines(text)}
	ofDatabases := namesDatabases(text, object)
	var head, all []Name
	query := len(text.Tokens)
	for i, closing := 1, 0; i < len(text.Tokens); i++ {
		switch {
		case text.IsNameParam(i):
			return scope{tables: everyTable, redefines: s.redefines}
		case text.Is(i, "(") && i > closing && !text.Is(0, "ALTER"):
			closing = text.Closing(i)
		case i > closing && text.Is(i, "AS") && text.IsAny(0, "CREATE", "REPLACE", "ATTACH"):
			query = min(query, i)
		case text.IsName(i) && !text.Is(i-1, "."):
			name := nameAt(text, i, ofDatabases)
			if all = append(all, name); i > closing && i < query {
				head = append(head, name)
			}
			s.harmless = s.harmless || i == object+1 && text.Is(i, "IF") && text.Is(i+1, "NOT")
		}
	}
	s.tables = newNameSet(head)
	if text.Kind == sqltext.Definition {
		s.sources = newNameSet(all)
	}
	return s
}

// namesDatabases is true of DROP DATABASE d and TRUNCATE ALL TABLES FROM d, but not of
// EXCHANGE TABLES a AND b, nor of a table that is called so: UPDATE database SET a = 1.
func namesDatabases(text *sqltext.Text, object int) bool {
	if text.Is(0, "TRUNCATE") && text.IsAny(object, "ALL", "TABLES") {
		return text.IsAny(object+1, "TABLES", "FROM")
	}
	return text.Is(object, "DATABASE") && !text.Is(0, "UPDATE") && text.IsName(object+1)
}

func nameAt(text *sqltext.Text, i int, isDatabase bool) Name {
	switch {
	case isDatabase:
		return Name{Database: text.Value(i)}
	case text.Is(i+1, "."):
		return Name{Database: text.Value(i), Table: text.Value(i + 2)}
	}
	return Name{Table: text.Value(i)}
}

func newNameSet(names []Name) nameSet {
	const maxNameBytes = 512
	set := nameSet{}
	for _, name := range names {
		if len(set) == maxScopeNames || len(name.Database)+len(name.Table) > maxNameBytes {
			return everyTable
		}
		// The names are slices of the statement, which must not be kept alive.
		set[Name{Database: strings.Clone(name.Database), Table: strings.Clone(name.Table)}] = true
	}
	return set
}

// redefines is false for a statement that only changes rows or parts.
func redefines(text *sqltext.Text) bool {
	if !text.Is(0, "ALTER") {
		return !text.IsAny(0, "OPTIMIZE", "TRUNCATE", "DELETE", "UPDATE", "BACKUP", "SYSTEM")
	}
	for i := range text.Tokens {
		if text.IsAny(i, "ADD", "MODIFY", "RENAME", "RESET", "REMOVE", "COMMENT") || i > 0 && text.Is(i, "ALTER") ||
			text.Is(i, "DROP") && !text.IsAny(i+1, "PARTITION", "PART", "DETACHED") {
			return true
		}
	}
	return false
}
