package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/rewrite"
)

// safeSettings adds to FINAL's own hazards a read that stops before a key's
// newest row, and the old analyzer, which ignores FINAL on a join's right table.
var safeSettings = append(rewrite.Hazards(),
	rewrite.Override{Name: "read_overflow_mode", Value: "throw"},
	rewrite.Override{Name: "allow_experimental_analyzer", Value: "1"})

// owner is a settings profile, a user or a role.
type owner struct {
	kind, name string // kind as ALTER spells it
}

const profileElementsSQL = `SELECT multiIf(profile_name IS NOT NULL, 'SETTINGS PROFILE', user_name IS NOT NULL, 'USER', 'ROLE'),
 coalesce(profile_name, user_name, role_name, ''),
 replaceRegexpOne(assumeNotNull(setting_name), '^enable_analyzer$', 'allow_experimental_analyzer'), assumeNotNull(value)
 FROM system.settings_profile_elements WHERE setting_name IS NOT NULL AND value IS NOT NULL ORDER BY 1, 2, index`

func (c *checkup) checkProfiles(ctx context.Context) error {
	rows, err := c.ask(ctx, "other users' profiles", "system.settings_profile_elements", catalog.Query{SQL: profileElementsSQL})
	if err != nil {
		return err
	}
	var owners []owner
	values := map[owner]map[string]string{}
	for _, row := range rows {
		o := owner{row[0], row[1]}
		if values[o] == nil {
			owners, values[o] = append(owners, o), map[string]string{}
		}
		values[o][row[2]] = row[3]
	}
	if len(rows) == 0 {
		o := owner{"USER", c.options.Login.User}
		owners, values[o] = []owner{o}, c.ownSettings()
	}
	for _, o := range owners {
		if err := c.checkProfile(ctx, o, values[o]); err != nil {
			return err
		}
	}
	return nil
}

// ownSettings is what any login can learn: how its own profile differs from the defaults.
func (c *checkup) ownSettings() map[string]string {
	changed := map[string]string{}
	for _, safe := range safeSettings {
		if setting := c.server.Settings[safe.Name]; setting.Changed {
			changed[safe.Name] = setting.Value
		}
	}
	return changed
}

func (c *checkup) checkProfile(ctx context.Context, o owner, values map[string]string) error {
	var implied [][]string
	if version := values["compatibility"]; version != "" {
		var err error
		implied, err = c.ask(ctx, "what compatibility = "+version+" changes", "system.settings", catalog.Query{
			SQL:      "SELECT name, value FROM system.settings WHERE changed",
			Settings: []statement.Setting{{Name: "compatibility", Value: version}},
		})
		if err != nil {
			return err
		}
	}
	for _, safe := range safeSettings {
		value, set := values[safe.Name]
		source := ""
		if i := slices.IndexFunc(implied, func(row []string) bool { return row[0] == safe.Name }); !set && i >= 0 {
			value, set, source = implied[i][1], true, ", through compatibility = "+values["compatibility"]
		}
		if set && value != safe.Value {
			c.addUnsafeSetting(o, safe, value+source)
		}
	}
	return nil
}

func (c *checkup) addUnsafeSetting(o owner, safe rewrite.Override, value string) {
	literal := safe.Value
	if _, err := strconv.ParseFloat(literal, 64); err != nil {
		literal = sqltext.QuoteString(literal)
	}
	c.found.add(Finding{
		ID: settingDefeats, Severity: Warning,
		Problem: fmt.Sprintf("the %s %s has %s = %s", strings.ToLower(o.kind), o.name, safe.Name, value),
		Fix: Fix{
			Advice: fmt.Sprintf("Run this, or where the profile comes from users.xml, give it <%s>%s</%[1]s>.", safe.Name, safe.Value),
			SQL:    []string{fmt.Sprintf("ALTER %s %s MODIFY SETTINGS %s = %s", o.kind, sqltext.QuoteName(o.name), safe.Name, literal)},
		},
	})
}
