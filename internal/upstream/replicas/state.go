package replicas

import (
	"time"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	// maxStateAge is how long what a server said of a replica's fitness counts.
	maxStateAge = time.Minute
	// lagSlack covers that lag is in whole seconds, and counts only log entries that the replica has pulled.
	lagSlack = 2 * time.Second
)

// state is what a server last said of its replicas. It is immutable.
type state struct {
	asked  time.Time // zero if it never has
	tables map[catalog.Name]replica
	byName map[string]trouble // over all databases
	worst  trouble
}

// replica is a row of system.replicas.
type replica struct {
	trouble
	path string // in Keeper, and so the same on all replicas of one shard
	seen time.Time
	// witness asked for it, and sees only the tables on which it has a grant.
	witness *catalog.View
}

type trouble struct {
	readOnly bool
	lag      time.Duration // 0 if it is read-only, where the server reports the time since 1970 or since it lost Keeper
}

func (t trouble) or(other trouble) trouble {
	return trouble{t.readOnly || other.readOnly, max(t.lag, other.lag)}
}

// with returns the state after one login has listed its tables.
func (s *state) with(listed map[catalog.Name]replica, witness *catalog.View, asked time.Time) *state {
	next := &state{asked: asked, tables: listed, byName: map[string]trouble{}}
	for name, old := range s.tables {
		if _, again := listed[name]; !again && old.witness != witness && asked.Sub(old.seen) < maxStateAge {
			next.tables[name] = old
		}
	}
	for name, table := range next.tables {
		next.byName[name.Table] = next.byName[name.Table].or(table.trouble)
		next.worst = next.worst.or(table.trouble)
	}
	return next
}

func (s *state) known() bool { return !s.asked.IsZero() }

// completeUntil is a time before which the server has every replicated write.
func (s *state) completeUntil() time.Time {
	if !s.known() || s.worst.readOnly {
		return time.Time{}
	}
	return s.asked.Add(-s.worst.lag - lagSlack)
}

// troubleFor judges by the replicated tables that a statement names. If it
// names none, a view or a Distributed table may lead to any.
func (s *state) troubleFor(text *sqltext.Text, stores []*catalog.Table) trouble {
	if !s.worst.readOnly && s.worst.lag < FarBehind {
		return s.worst
	}
	var found trouble
	for _, store := range stores {
		found = found.or(s.tables[store.Name].trouble)
	}
	if stores != nil {
		return found
	}
	named := false
	for word := range text.Words() {
		if one, ok := s.byName[word]; ok {
			found, named = found.or(one), true
		}
	}
	if !named {
		return s.worst
	}
	return found
}

// paths returns nil unless every table is known to be replicated.
func (s *state) paths(tables []*catalog.Table) (paths []string) {
	for _, table := range tables {
		known, ok := s.tables[table.Name]
		if !ok || !table.Traits().Replicated {
			return nil
		}
		paths = append(paths, known.path)
	}
	return paths
}
