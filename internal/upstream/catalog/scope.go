package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
)

// These bound what a statement can make the log of changes hold. Past them, a name stands for its whole database, or for all.
const (
	maxScopeNames = 128
	maxNameBytes  = 512
)

// scope is a [ddl.Effect] with its names resolved.
type scope struct {
	tables, sources                            nameSet
	redefines, rights, server, steps, parallel bool
	// harmless statements cannot undo another, as a second EXCHANGE does the first.
	harmless bool
}

// nameSet has an empty part of a name for any database, or for all tables of one.
type nameSet map[Name]bool

func (s nameSet) has(name Name) bool {
	return s[name] || s[Name{Table: name.Table}] || s[Name{Database: name.Database}] || s[Name{}]
}

var everyTable = nameSet{{}: true}

// add clones the name, since it is a slice of a statement that must not be kept alive.
func (s nameSet) add(name Name) {
	if len(s) >= maxScopeNames || len(name.Table) > maxNameBytes {
		name.Table = ""
	}
	if len(s) >= 2*maxScopeNames || len(name.Database) > maxNameBytes {
		name = Name{}
	}
	s[Name{Database: strings.Clone(name.Database), Table: strings.Clone(name.Table)}] = true
}

// scopeOf resolves names as the server will. A part of a name that cannot be learnt stays empty, and so matches any.
func (c *Catalog) scopeOf(ctx context.Context, stmt *statement.Statement, text *sqltext.Text) scope {
	effect := ddl.EffectOf(text)
	s := scope{
		tables: nameSet{}, sources: nameSet{}, redefines: effect.Redefines || effect.Server, rights: effect.Rights || effect.Server,
		server: effect.Server, steps: effect.InSteps, parallel: effect.Parallel, harmless: effect.KeepsExisting,
	}
	if s.rights {
		s.tables = everyTable
		return s
	}
	value := func(name sqltext.Name) string {
		if !name.Param {
			return name.Text
		}
		given, _, _ := stmt.Param(ctx, name.Text)
		return given
	}
	session := sync.OnceValue(func() statement.Context { return c.sessionOf(ctx, stmt) })
	for _, target := range effect.Targets {
		name := Name{Database: value(target.Database), Table: value(target.Table)}
		if target.Database.Text == "" && !effect.OnCluster {
			if effect.DropsTemporary && slices.Contains(session().TemporaryTables, name.Table) {
				continue
			}
			name.Database = session().Database
		}
		s.tables.add(name)
	}
	for _, source := range effect.Sources {
		s.sources.add(Name{Database: value(source.Database), Table: value(source.Table)})
	}
	return s
}

// sessionOf fills in the user's default database. It returns the zero value if the server does not say.
func (c *Catalog) sessionOf(ctx context.Context, stmt *statement.Statement) statement.Context {
	session, err := stmt.Context(ctx)
	if err != nil || session.Database != "" {
		return session
	}
	server, _ := c.For(session.Login).Server(ctx)
	session.Database = cmp.Or(server, new(Server)).Database
	return session
}
