package catalog

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
)

// grants are what SHOW GRANTS proves of a login. It may have more, and then the server is asked as that login.
type grants struct {
	digest [sha256.Size]byte // of the lines
	roles  []string
	// sees is where every column shows in system.columns, and reads where each may be selected.
	sees, reads coverage
	// explains tells that the login may select from an EXPLAIN.
	explains coverage
	// flushes tells that it may flush the server's logs.
	flushes coverage
	// showsAccess tells that it may list all users, roles and their rules.
	showsAccess coverage
}

// coverage is where a privilege holds. An empty part of a name stands for all.
type coverage struct{ granted, revoked map[Name]bool }

func (c coverage) covers(table Name) bool {
	within := func(scopes map[Name]bool) bool {
		return scopes[Name{}] || scopes[Name{Database: table.Database}] || scopes[table]
	}
	return within(c.granted) && !within(c.revoked)
}

// note takes one privilege of a GRANT or a REVOKE.
func (c *coverage) note(scope Name, revoked bool) {
	if c.granted == nil {
		c.granted, c.revoked = map[Name]bool{}, map[Name]bool{}
	}
	if revoked {
		c.revoked[scope] = true
	} else {
		c.granted[scope] = true
	}
}

// SeesAllOf reports that the login is sure to see every table that a pattern selects.
func (v *View) SeesAllOf(ctx context.Context, pattern Pattern) bool {
	granted, err := v.grants(ctx)
	if err != nil {
		return false
	}
	var within Name
	if !pattern.DatabaseIsRegexp {
		within.Database = pattern.Database
	}
	for scope := range granted.sees.revoked {
		if pattern.DatabaseIsRegexp || scope.Database == pattern.Database {
			return false
		}
	}
	return granted.sees.covers(within)
}

// MayRead reports that the login is sure to be granted every column of a table.
func (v *View) MayRead(ctx context.Context, table Name) bool {
	granted, err := v.grants(ctx)
	return err == nil && granted.reads.covers(table)
}

// MaySelectFromExplain reports whether SELECT ... FROM (EXPLAIN ...) is sure to be allowed.
func (v *View) MaySelectFromExplain(ctx context.Context) bool {
	granted, err := v.grants(ctx)
	return err == nil && granted.explains.covers(Name{})
}

// RefreshGrants reads the login's grants by a lookup that began after since. A change moves [View.RightsSince].
func (v *View) RefreshGrants(ctx context.Context, since time.Time) error {
	_, err := v.grantsSince(ctx, since)
	return err
}

func (v *View) grants(ctx context.Context) (*grants, error) {
	return v.grantsSince(ctx, time.Time{})
}

func (v *View) grantsSince(ctx context.Context, since time.Time) (*grants, error) {
	return cached(ctx, v, "grants", latest(since, v.RightsSince(ctx, MaxAge)), (*View).readGrants)
}

func (v *View) readGrants(ctx context.Context) (*grants, error) {
	found, err := v.showGrants(ctx, "")
	if err != nil {
		return nil, err
	}
	if last := v.lastGrants.Swap(found); last != nil && last.digest != found.digest {
		v.ownRightsChanged.advance(v.catalog.Now())
	}
	return found, nil
}

// showGrants needs no grant itself, and no quota counts it.
func (v *View) showGrants(ctx context.Context, modifier string) (*grants, error) {
	profile, err := v.Server(ctx)
	if err != nil {
		return nil, err
	}
	var lines []string
	err = v.use(ctx, request{lane: lane{lookup: true}, timeout: lookupTimeout}, func(ctx context.Context, conn *connection) (err error) {
		lines, err = conn.lines(ctx, grantsQuery(profile.roles)+modifier, unhindered)
		return err
	})
	// These come if a role has been taken away or dropped since the profile was read.
	if err != nil && !ch.IsErr(err, proto.ErrAccessDenied, proto.ErrUnknownRole) {
		return nil, err
	}
	found := new(grants)
	if err == nil {
		found = parseGrants(lines)
		found.roles = profile.roles
	}
	return found, nil
}

func grantsQuery(roles []string) string {
	return strings.TrimSuffix("SHOW GRANTS FOR CURRENT_USER, "+quotedList(roles, sqltext.QuoteName), ", ")
}

// parseGrants counts a revoke against the grants of every role, and against the whole of its scope.
func parseGrants(lines []string) *grants {
	g := &grants{digest: sha256.Sum256([]byte(strings.Join(lines, "\n")))}
	for _, line := range lines {
		privileges, revoked := ddl.ParseGrant(line)
		for _, p := range privileges {
			if revoked || !p.Partial {
				g.note(p.Name, Name{Database: p.Database, Table: p.Table}, revoked)
			}
		}
	}
	return g
}

func (g *grants) note(privilege string, scope Name, revoked bool) {
	is := func(names ...string) bool { return privilege == "ALL" || slices.Contains(names, privilege) }
	if is("SELECT") {
		g.reads.note(scope, revoked)
	}
	if is("SELECT", "INSERT", "SHOW", "SHOW COLUMNS") {
		g.sees.note(scope, revoked)
	}
	if is("ACCESS MANAGEMENT", "SHOW ACCESS") ||
		revoked && is("SHOW USERS", "SHOW ROLES", "SHOW ROW POLICIES", "SHOW QUOTAS", "SHOW SETTINGS PROFILES", "SHOW MASKING POLICIES") {
		if revoked {
			scope = Name{}
		}
		g.showsAccess.note(scope, revoked)
	}
	if is("SYSTEM", "SYSTEM FLUSH", "SYSTEM FLUSH LOGS") {
		g.flushes.note(scope, revoked)
	}
	if is("CREATE", "CREATE ARBITRARY TEMPORARY TABLE", "CREATE TEMPORARY TABLE") {
		g.explains.note(scope, revoked)
	}
}
