package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// other is the name of a caller that no entry matches.
const other = "other"

// Caller is who sent a statement. User and Address are facts. The rest are
// the caller's own claims, which only tighten unless a rule trusts them.
type Caller struct {
	User    string
	Address netip.Addr
	Client  string            // the native client name, or the User-Agent
	Tags    map[string]string // from the client name and SQL comments
	Hint    *Freshness        // from a /* freshness: … */ comment
}

// entry is one named item under callers. Each list that is not empty must have a match.
type entry struct {
	name     string
	line     int
	users    []glob
	networks []netip.Prefix
	clients  []product
	tags     map[string][]glob
}

func (e *entry) isClaim() bool { return len(e.clients) > 0 || len(e.tags) > 0 }

// matches takes a caller whose address and client are in their normal forms.
func (e *entry) matches(c *Caller) bool {
	if len(e.users) > 0 && !matchesAny(e.users, c.User) {
		return false
	}
	if len(e.networks) > 0 && !slices.ContainsFunc(e.networks, func(n netip.Prefix) bool { return n.Contains(c.Address) }) {
		return false
	}
	if len(e.clients) > 0 && !slices.ContainsFunc(e.clients, func(p product) bool { return p.in(c.Client) }) {
		return false
	}
	for name, values := range e.tags {
		if value, ok := c.Tags[name]; !ok || !matchesAny(values, value) {
			return false
		}
	}
	return true
}

// product finds whole words of a client name, with or without a /version after them.
type product struct {
	pattern         string
	bare, versioned glob
}

func newProduct(pattern string) product {
	words := strings.TrimSpace(clientWords(pattern))
	return product{pattern, newGlob("* " + words + " *"), newGlob("* " + words + "/*")}
}

func (p product) in(words string) bool { return p.bare.matches(words) || p.versioned.matches(words) }

// clientWords lowers a client name and puts a space on both sides of each word.
func clientWords(client string) string {
	return " " + strings.Map(func(r rune) rune {
		if r == '(' || r == ')' || r == ';' || r == ',' || r == '\t' {
			return ' '
		}
		return r
	}, strings.ToLower(client)) + " "
}

// Identity is a caller as one policy sees it.
type Identity struct {
	policy  *Policy
	name    string
	matched string // for each entry, '1' if it matches, else '0'
	// example takes the place of matched where only a few entries will be asked about.
	example *Caller
	hint    Freshness
	hinted  bool
}

func (i Identity) matches(entry int) bool {
	if i.example != nil {
		return i.policy.entries[entry].matches(i.example)
	}
	return i.matched[entry] == '1'
}

// Identify finds the entries that match the caller.
func (p *Policy) Identify(c Caller) Identity {
	c.Address = c.Address.Unmap().WithZone("")
	if slices.ContainsFunc(p.entries, func(e entry) bool { return len(e.clients) > 0 }) {
		c.Client = clientWords(c.Client)
	}
	identity := Identity{policy: p, name: other}
	matched := make([]byte, len(p.entries))
	for i := len(p.entries) - 1; i >= 0; i-- {
		matched[i] = '0'
		if p.entries[i].matches(&c) {
			matched[i], identity.name = '1', p.entries[i].name
		}
	}
	identity.matched = string(matched)
	if c.Hint != nil {
		identity.hint, identity.hinted = *c.Hint, true
	}
	return identity
}

// Callers returns a typical caller for each entry, under that entry's name,
// and last the caller "other", whom no entry matches.
func (p *Policy) Callers() []Identity {
	identities := make([]Identity, 0, len(p.entries)+1)
	for i := range p.entries {
		identities = append(identities, p.typicalCaller(&p.entries[i]))
	}
	return append(identities, p.otherCaller())
}

// Caller returns the typical caller of one entry, as [Policy.Callers] has it. If there is no entry
// of that name it returns the caller "other", and reports false unless that is what was asked for.
func (p *Policy) Caller(name string) (_ Identity, found bool) {
	at := slices.IndexFunc(p.entries, func(e entry) bool { return e.name == name })
	if at < 0 {
		return p.otherCaller(), name == other
	}
	return p.typicalCaller(&p.entries[at]), true
}

func (p *Policy) typicalCaller(e *entry) Identity {
	identity := p.Identify(e.examples()[0])
	identity.name = e.name
	return identity
}

func (p *Policy) otherCaller() Identity {
	return Identity{policy: p, name: other, matched: strings.Repeat("0", len(p.entries))}
}

// examples returns callers that match the entry and between them use each of its values.
func (e *entry) examples() []Caller {
	count := max(1, len(e.users), len(e.networks), len(e.clients))
	for _, values := range e.tags {
		count = max(count, len(values))
	}
	callers := make([]Caller, count)
	for i := range callers {
		c := &callers[i]
		if len(e.users) > 0 {
			c.User = e.users[i%len(e.users)].String()
		}
		if len(e.networks) > 0 {
			c.Address = e.networks[i%len(e.networks)].Addr()
		}
		if len(e.clients) > 0 {
			c.Client = e.clients[i%len(e.clients)].pattern
		}
		c.Tags = make(map[string]string, len(e.tags))
		for name, values := range e.tags {
			c.Tags[name] = values[i%len(values)].String()
		}
	}
	return callers
}

// Name returns the first entry that matches, or "other".
func (i Identity) Name() string { return i.name }

// Key identifies the answers that Read gives. Identities of different Policy
// values never share one, so what is cached under it cannot outlive a reload.
func (i Identity) Key() string {
	if i.hinted {
		return i.policy.serial + i.matched + " " + i.hint.String()
	}
	return i.policy.serial + i.matched
}
