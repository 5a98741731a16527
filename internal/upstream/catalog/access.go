package catalog

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/pool"
)

// Access stands for what one server decides a login's rights and settings by.
type Access [sha256.Size]byte

// MayShowAccess reports that the login is sure to be granted SHOW ACCESS.
func (v *View) MayShowAccess(ctx context.Context) bool {
	granted, err := v.grants(ctx)
	return err == nil && granted.showsAccess.covers(Name{})
}

// AllAccess digests every user, role, grant, profile and row policy, by a lookup that began after since. It needs SHOW ACCESS.
func (v *View) AllAccess(ctx context.Context, upstream *pool.Upstream, since time.Time) (Access, error) {
	return v.access(ctx, "all access", upstream, since, func(ctx context.Context) (lines []string, err error) {
		err = v.use(ctx, request{lane: lane{upstream: upstream}, timeout: lookupTimeout}, func(ctx context.Context, conn *connection) (err error) {
			lines, err = conn.lines(ctx, "SHOW ACCESS", unhindered)
			return err
		})
		return lines, err
	})
}

// loginQuery is sent without settings, which it would show.
const loginQuery = "SELECT toString((enabledRoles(), groupArray((name, value)))) FROM system.settings WHERE changed"

// OwnAccess digests the login's roles, settings and grants, by a lookup that began after since. It needs no grant, and
// shows no row policy. It logs in anew, since a connection keeps the roles and the profile that it began with.
func (v *View) OwnAccess(ctx context.Context, upstream *pool.Upstream, since time.Time) (Access, error) {
	return v.access(ctx, "own access", upstream, since, func(ctx context.Context) (lines []string, err error) {
		profile, err := v.Server(ctx)
		if err != nil {
			return nil, err
		}
		r := request{lane: lane{upstream: upstream}, timeout: lookupTimeout, fresh: true}
		err = v.use(ctx, r, func(ctx context.Context, conn *connection) error {
			login, err := conn.lines(ctx, loginQuery, nil)
			if err != nil {
				return err
			}
			if len(login) == 0 {
				return errCutShort
			}
			lines, err = conn.lines(ctx, grantsQuery(profile.roles), unhindered)
			lines = append(lines, login...)
			return err
		})
		return lines, err
	})
}

// access retires what is known of all logins if the lines have changed, so that the next plan rests on the new ones.
func (v *View) access(ctx context.Context, subject string, upstream *pool.Upstream, since time.Time,
	read func(context.Context) ([]string, error),
) (Access, error) {
	c, key := v.catalog, v.key(fmt.Sprintf("%s %p", subject, upstream))
	return c.accesses.Get(ctx, key, since, func(ctx context.Context) (Access, error) {
		lines, err := read(ctx)
		digest := Access(sha256.Sum256([]byte(strings.Join(lines, "\n"))))
		if last, ok := c.accesses.Last(key); err == nil && ok && last.Value != digest {
			c.rightsChanged.advance(c.Now())
		}
		return digest, err
	})
}

// lines runs a statement of one String column.
func (conn *connection) lines(ctx context.Context, sql string, settings []statement.Setting) ([]string, error) {
	var rows [][]string
	var columns proto.Results
	err := conn.do(ctx, proto.ClientQuerySecondary, ch.Query{
		Body: sql, QuotaKey: conn.who.login.QuotaKey, Settings: onWire(settings, false), Result: columns.Auto(),
		OnResult: func(context.Context, proto.Block) (err error) {
			rows, err = appendRows(rows, columns)
			return err
		},
	})
	return slices.Concat(rows...), unlessExtremes(err)
}

// RowPolicies are those of one server.
type RowPolicies map[Name][]RowPolicy

// RowPolicy is a row of system.row_policies.
type RowPolicy struct {
	Filter string
	toAll  bool
	// named are the users and roles that it applies to, or with toAll those that it does not.
	named []string
}

// On returns the policies of a table, with those for all tables of its database.
func (p RowPolicies) On(table Name) []RowPolicy {
	return slices.Concat(p[table], p[Name{Database: table.Database}])
}

// AppliesTo takes a user with its enabled roles.
func (p RowPolicy) AppliesTo(user string, roles []string) bool {
	return p.toAll != slices.ContainsFunc(p.named, func(name string) bool { return name == user || slices.Contains(roles, name) })
}

// RowPoliciesUnder returns the policies that a server has while [View.AllAccess] gives access.
func (v *View) RowPoliciesUnder(ctx context.Context, upstream *pool.Upstream, access Access) (RowPolicies, error) {
	subject := fmt.Sprintf("row policies %p %x", upstream, access)
	policies, err := Remember(ctx, v.own, subject, v.catalog.rightsChanged.get(), func(ctx context.Context) (*RowPolicies, error) {
		return v.own.readRowPolicies(ctx, upstream)
	})
	if err != nil {
		return nil, err
	}
	return *policies, nil
}

const rowPoliciesQuery = `SELECT arrayConcat([database, table, assumeNotNull(select_filter), toString(apply_to_all)],
  if(apply_to_all, apply_to_except, apply_to_list)) AS fields FROM system.row_policies WHERE select_filter IS NOT NULL`

func (v *View) readRowPolicies(ctx context.Context, upstream *pool.Upstream) (*RowPolicies, error) {
	rows, err := v.Rows(ctx, upstream, rowPoliciesQuery)
	if err != nil {
		return nil, err
	}
	policies := RowPolicies{}
	for _, row := range rows {
		name := Name{Database: row[0], Table: row[1]}
		policies[name] = append(policies[name], RowPolicy{Filter: row[2], toAll: row[3] == "1", named: row[4:]})
	}
	return &policies, nil
}

// Roles returns the enabled ones, with those that they were granted. The list must not be modified.
func (s *Server) Roles() []string { return s.roles }
