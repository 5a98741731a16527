package policy

// UserPattern is one value of `user` in an entry under callers.
type UserPattern struct {
	Caller string
	Line   int // of the entry, in the policy file

	pattern glob
}

// Users returns the patterns of all entries, in the file's order.
func (p *Policy) Users() []UserPattern {
	var patterns []UserPattern
	for _, e := range p.entries {
		for _, user := range e.users {
			patterns = append(patterns, UserPattern{e.name, e.line, user})
		}
	}
	return patterns
}

// Matches reports whether the pattern takes in a ClickHouse user.
func (u UserPattern) Matches(user string) bool { return matchesAny([]glob{u.pattern}, user) }

// String returns the pattern as the file has it.
func (u UserPattern) String() string { return u.pattern.String() }
