package reads

import (
	"strconv"

	"chproxy-dedup/internal/proxy/statement"
)

// sizeLimits bound a statement's bytes and its nodes, of which there are fewer than bytes. Zero is no limit.
var sizeLimits = []string{"max_query_size", "max_ast_elements", "max_expanded_ast_elements"}

// Room returns the settings under which SQL that has grown from sent to size bytes is accepted if the original is.
// It fails if that is longer than max_query_size, and the caller may not change it.
func (p *Plan) Room(sent, size int) (settings []statement.Setting, _ error) {
	if p.basis.server == nil {
		return nil, nil
	}
	for _, name := range sizeLimits {
		limit, _ := strconv.Atoi(p.setting(name)) // one that is no number is left to the server
		raised := strconv.Itoa(limit + size - sent)
		switch {
		case limit == 0 || size < limit || size <= sent:
		case p.basis.server.Accepts(name, raised) && p.setting("readonly") != "1":
			settings = append(settings, statement.Setting{Name: name, Value: raised})
		case name == sizeLimits[0] && sent < limit:
			return nil, statement.TooLarge.Because(
				"made exact, the statement has %d bytes, and this user cannot raise max_query_size from %d", size, limit).
				Advise("Raise max_query_size in the user's profile, or make it changeable")
		}
	}
	return settings, nil
}
