package statement

import (
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// State is what a session held when it was last asked.
type State struct{ context *Context }

// State returns what has been learnt, if a guard can check it: see [State.Guard].
func (s *Session) State() (state State, ok bool) {
	if s.state == nil || len(s.state.TemporaryTables) > 0 {
		return State{}, false
	}
	return State{s.state}, true
}

// Assume spares the session its question. What is decided on it must carry the state's guard.
func (s *Session) Assume(state State) { s.state = state.context }

// Equal reports whether nothing has changed.
func (s State) Equal(other State) bool {
	a, b := s.context, other.context
	return a.Database == b.Database && slices.Equal(a.Login.Roles, b.Login.Roles) && maps.Equal(a.Settings, b.Settings)
}

// Bytes is about what the state takes in memory.
func (s State) Bytes() (n int) {
	for name, value := range s.context.Settings {
		n += len(name) + len(value)
	}
	return n
}

// Guard returns a scalar subquery that gives 0 in a session that has this state's
// database and roles, these settings and no temporary table, and else fails.
func (s State) Guard(settings map[string]string) string {
	roles := make([]string, len(s.context.Login.Roles))
	for i, role := range s.context.Login.Roles {
		roles[i] = sqltext.QuoteString(role)
	}
	actual := []string{"currentDatabase()", "currentRoles()"}
	expected := []string{sqltext.QuoteString(s.context.Database), "[" + strings.Join(roles, ", ") + "]"}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		actual = append(actual, "getSetting("+sqltext.QuoteString(name)+")")
		expected = append(expected, sqltext.QuoteString(settings[name]))
	}
	// The server analyses one comparison of tuples faster than a chain of AND.
	unchanged := "(" + strings.Join(actual, ", ") + ") = (" + strings.Join(expected, ", ") + ")"
	return "(SELECT throwIf(NOT (count() = 0 AND " + unchanged + "), 'chproxy-dedup: the session has changed')" +
		" FROM system.tables WHERE database = '' AND is_temporary)"
}
