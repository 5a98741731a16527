package doctor

import (
	"context"
	"fmt"
	"slices"

	"chproxy-dedup/internal/tools/spelling"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// usersSQL gives each user, and the other hosts than this one that it may connect from, unless those are all.
const usersSQL = `SELECT name, if(has(host_ip, '::/0'), '', arrayStringConcat(arrayFilter(host -> NOT match(host, '^(127\\.|::1$|localhost$)'),
 arrayConcat(host_ip, host_names, host_names_regexp, host_names_like)), ', ')) FROM system.users ORDER BY name`

const addressQuotasSQL = `SELECT name FROM system.quotas WHERE arrayExists(key -> toString(key) = 'ip_address', keys) ORDER BY name`

const addressAdvice = "Or have the server take the client's address from the proxy, " +
	"with `proxy_protocol` under upstreams and auth_use_forwarded_address in its own configuration."

// checkAccounts finds callers who name no user, and access rules that go by the client's address.
func (c *checkup) checkAccounts(ctx context.Context) error {
	users, err := c.ask(ctx, "the callers' users and host rules", "system.users", catalog.Query{SQL: usersSQL})
	if err != nil {
		return err
	}
	c.checkCallers(users)
	if !slices.ContainsFunc(c.options.Cluster.Upstreams(), func(u *pool.Upstream) bool { return !u.SendsAddress() }) {
		return nil
	}
	for _, user := range users {
		if hosts := user[1]; hosts != "" {
			c.found.add(Finding{
				ID: byAddress, Severity: Warning, Problem: fmt.Sprintf("the user %s may connect only from %s", user[0], hosts),
				Fix: Fix{Advice: "Allow the proxy's address, and limit its clients with `allow_networks` under listen. " + addressAdvice},
			})
		}
	}
	quotas, err := c.ask(ctx, "quotas", "system.quotas", catalog.Query{SQL: addressQuotasSQL})
	for _, quota := range quotas {
		c.found.add(Finding{
			ID: byAddress, Severity: Warning, Problem: "the quota " + quota[0] + " is keyed by ip_address",
			Fix: Fix{Advice: "Key it by user or by quota key. " + addressAdvice},
		})
	}
	return err
}

func (c *checkup) checkCallers(users [][]string) {
	var names []string
	for _, user := range users {
		names = append(names, user[0])
	}
	for _, user := range c.policy.Users() {
		if len(names) == 0 || slices.ContainsFunc(names, user.Matches) {
			continue
		}
		f := Finding{
			ID: unknownUser, Severity: Warning, Line: user.Line,
			Problem: fmt.Sprintf("the caller %s has `user: %s`, and the server lists no such user", user.Caller, scalar(user.String())),
			Fix:     Fix{Advice: "Correct the name, or create the user. One from LDAP shows only after its first login."},
		}
		if near := spelling.Nearest(user.String(), names); near != "" {
			f.Severity, f.Fix.Advice = Error, fmt.Sprintf("Did you mean `user: %s`?", scalar(near))
		}
		c.found.add(f)
	}
}
