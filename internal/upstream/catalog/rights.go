package catalog

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
)

// watchedAge is how long an answer about a login lasts while the access rules
// stay the same. It bounds what they do not show, such as a new password.
const watchedAge = 5 * time.Minute

// RightsSince returns when a question about the login's grants, profile or row
// policies must have been asked, for its answer to hold now. Unless the catalog
// account watches the access rules for all logins, an answer lasts for life.
func (v *View) RightsSince(ctx context.Context, life time.Duration) time.Time {
	c := v.catalog
	if c.watchesRights(ctx) {
		life = watchedAge
	}
	return latest(c.since(life), latest(c.rightsChanged.get(), v.ownRightsChanged.get()))
}

// rightsQuery digests all that the server decides a user's rights by.
const rightsQuery = `SELECT [version(), hostName(), toString(serverUUID()), toString(sum(digest))] AS fields FROM (
 SELECT cityHash64(toString((id, name, default_roles_all, default_roles_list, default_roles_except, default_database))) AS digest
  FROM system.users
 UNION ALL SELECT cityHash64(toString((user_name, role_name, toInt32(access_type), database, table, column, is_partial_revoke)))
  FROM system.grants
 UNION ALL SELECT cityHash64(toString((user_name, role_name, granted_role_name, granted_role_is_default))) FROM system.role_grants
 UNION ALL SELECT cityHash64(toString((id, apply_to_all, apply_to_list, apply_to_except))) FROM system.settings_profiles
 UNION ALL SELECT cityHash64(toString((profile_name, user_name, role_name, index, setting_name, value, min, max, writability, inherit_profile)))
  FROM system.settings_profile_elements
 UNION ALL SELECT cityHash64(toString((id, name, select_filter, is_restrictive, apply_to_all, apply_to_list, apply_to_except)))
  FROM system.row_policies)`

// rightsDigest is empty if the account may not read the access rules.
type rightsDigest []string

// watchesRights reports that any change of the access rules up to MaxAge ago has moved rightsChanged.
func (c *Catalog) watchesRights(ctx context.Context) bool {
	return len(c.accessRules(ctx, time.Time{})) > 0
}

// accessRules come from a lookup that began after since, and within MaxAge. They are empty unless the account can read them.
func (c *Catalog) accessRules(ctx context.Context, since time.Time) rightsDigest {
	account := c.Account()
	if account == nil {
		return nil
	}
	since = latest(since, c.since(MaxAge))
	if last := c.rights.Load(); last != nil && len(*last) == 0 {
		since = c.since(profileAge)
	}
	digest, err := cached(ctx, account, "rights", since, (*View).readRights)
	if err != nil {
		return nil
	}
	return *digest
}

// Rights stands for what a login may read.
type Rights struct {
	// Digest changes with the login's grants, and with CoverRowPolicies with anybody's grants, profile or row policies.
	Digest           [sha256.Size]byte
	CoverRowPolicies bool
}

// Rights come from a lookup that began after since, and within MaxAge. No quota counts it.
func (v *View) Rights(ctx context.Context, since time.Time) (Rights, error) {
	if rules := v.catalog.accessRules(ctx, since); len(rules) > 0 {
		return Rights{sha256.Sum256([]byte(strings.Join(rules, "\n"))), true}, nil
	}
	granted, err := v.grantsSince(ctx, since)
	if err != nil {
		return Rights{}, err
	}
	return Rights{Digest: granted.digest}, nil
}

func (v *View) readRights(ctx context.Context) (*rightsDigest, error) {
	rows, err := v.Rows(ctx, nil, rightsQuery)
	if err != nil && !Forbidden(err) {
		return nil, err
	}
	digest := rightsDigest(slices.Concat(rows...))
	if last := v.catalog.rights.Swap(&digest); last == nil || !slices.Equal(*last, digest) {
		v.catalog.rightsChanged.advance(v.catalog.Now())
	}
	return &digest, nil
}

// RowFilters returns the conditions of the row policies that apply to the login's reads of a table,
// without a query as that login. It knows them only if the login may read the whole table, and the
// catalog account the access rules.
func (v *View) RowFilters(ctx context.Context, table Name) (filters []*sqltext.Text, known bool) {
	if !v.catalog.watchesRights(ctx) {
		return nil, false
	}
	granted, err := v.grants(ctx)
	if err != nil || !granted.reads.covers(table) {
		return nil, false
	}
	policies, err := cached(ctx, v.Privileged(), "row policies", v.RightsSince(ctx, MaxAge),
		func(v *View, ctx context.Context) (*RowPolicies, error) { return v.readRowPolicies(ctx, nil) })
	if err != nil {
		return nil, false
	}
	for _, policy := range policies.On(table) {
		if policy.AppliesTo(v.login.User, granted.roles) {
			filters = append(filters, sqltext.Scan(policy.Filter))
		}
	}
	return filters, true
}
