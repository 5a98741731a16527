package schema

import "regexp"

// Pattern selects tables as the Merge engine and merge() do.
type Pattern struct {
	Database         string
	DatabaseIsRegexp bool
	Table            string // a regular expression
}

// Matcher returns the pattern as a test. An empty part of a name matches
// anything, and so does an expression that does not compile.
func (p Pattern) Matcher() func(Name) bool {
	database := "^" + regexp.QuoteMeta(p.Database) + "$"
	if p.DatabaseIsRegexp {
		database = p.Database
	}
	part := func(expression string) func(string) bool {
		compiled, err := regexp.Compile("(?s)" + expression)
		return func(name string) bool { return name == "" || err != nil || compiled.MatchString(name) }
	}
	inDatabase, isTable := part(database), part(p.Table)
	return func(name Name) bool { return inDatabase(name.Database) && isTable(name.Table) }
}
