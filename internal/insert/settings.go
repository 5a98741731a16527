package insert

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// asDefault stands for the keyword DEFAULT, whose value only the server knows.
const asDefault = "DEFAULT"

// settings are an insert's, from the weakest source to the strongest. What the
// proxy adds beats the request, but not the text.
type settings struct {
	stmt    *statement.Statement
	server  *catalog.Server
	request map[string]string // with the session's
	text    map[string]string
	fixed   []string // in the session
	// insists tells that the rule names a mode, whose pins beat the request, the session and the profile.
	insists bool
}

func textSettings(ctx context.Context, stmt *statement.Statement, text *sqltext.Text) (map[string]string, error) {
	values := map[string]string{}
	// Those at the end of an INSERT's SELECT apply to the insert too.
	for _, setting := range slices.Concat(text.Settings(), text.Insert.Settings) {
		values[setting.Name] = setting.Value
		switch {
		case setting.Default:
			values[setting.Name] = asDefault
		case setting.Param:
			value, _, err := stmt.Param(ctx, setting.Value)
			if err != nil {
				return nil, err
			}
			values[setting.Name] = value
		}
	}
	return values, nil
}

func (s settings) value(name string) string {
	if value, ok := s.text[name]; ok {
		return value
	}
	if value, ok := s.request[name]; ok {
		return value
	}
	return s.server.Settings[name].Value
}

func (s settings) isOn(name string) bool { return !isOff(s.value(name)) }

func isOff(value string) bool {
	return value == "" || value == "0" || strings.EqualFold(value, "false")
}

// isTurnedOff is false of a setting that the server does not know.
func (s settings) isTurnedOff(name string) bool {
	_, known := s.server.Settings[name]
	return known && !s.isOn(name)
}

func (s settings) inText(name string) bool {
	_, found := s.text[name]
	return found
}

// accepts reports whether the server knows a setting, and lets this insert have that value.
func (s settings) accepts(name, value string) bool {
	return s.server.Accepts(name, value) && (!slices.Contains(s.fixed, name) || s.value(name) == value)
}

// canOverride reports whether a setting that the proxy adds would take effect.
func (s settings) canOverride(setting statement.Setting) bool {
	return !s.inText(setting.Name) && s.accepts(setting.Name, setting.Value)
}

// isSet reports whether the client or its profile set a value.
func (s settings) isSet(name string) bool { return s.server.Settings[name].Changed || s.chosen(name) }

// hasDefaultsOf reports whether the server is of a version at least, and no compatibility setting asks for an older one.
func (s settings) hasDefaultsOf(major, minor int) bool {
	if compatibility := s.value("compatibility"); compatibility != "" {
		var asked catalog.Server
		if _, err := fmt.Sscanf(compatibility, "%d.%d", &asked.Major, &asked.Minor); err == nil && !asked.AtLeast(major, minor) {
			return false
		}
	}
	return s.server.AtLeast(major, minor)
}

// chosen reports whether the client, rather than its profile, set a value.
func (s settings) chosen(name string) bool {
	_, inRequest := s.stmt.Setting(name)
	return s.inText(name) || inRequest || s.value(name) != s.server.Settings[name].Value
}

// hasToken reports whether a token comes from the client or its profile.
func (s settings) hasToken() bool {
	return s.value(token.Setting) != "" && s.text[token.Setting] != asDefault
}

// optsOut honours insert_deduplicate = 0 even on servers that ignore it.
func (s settings) optsOut() bool {
	return s.inText(token.Setting) || !s.isOn("insert_deduplicate") || strings.EqualFold(s.value("deduplicate_insert"), "disable") ||
		s.isOn("async_insert") && s.chosen("async_insert_deduplicate") && !s.isOn("async_insert_deduplicate")
}

// deduplicatesSelect reports whether the server drops a repeat of an INSERT ... SELECT
// by itself, which takes one SELECT that ends in ORDER BY ALL.
func (s settings) deduplicatesSelect(text *sqltext.Text) bool {
	queries := syntax.Parse(text).Queries
	sorted := len(queries) == 1 && queries[0].Single() != nil && queries[0].Single().OrderByAll
	return sorted && strings.Contains(s.value("deduplicate_insert_select"), "enable")
}

// quorum returns what a rule adds for an insert that has no quorum of its own.
func (s settings) quorum(rule policy.Insert) []statement.Setting {
	if rule.Quorum == "" || s.chosen(quorumSetting) || s.isOn(quorumSetting) {
		return nil
	}
	added := []statement.Setting{{Name: quorumSetting, Value: rule.Quorum}}
	if rule.QuorumTimeout > 0 && !s.chosen("insert_quorum_timeout") {
		timeout := strconv.FormatInt(rule.QuorumTimeout.Milliseconds(), 10)
		added = append(added, statement.Setting{Name: "insert_quorum_timeout", Value: timeout})
	}
	return added
}

// identifying returns the settings that go into the token.
func (p *Plan) identifying() map[string]string {
	// A profile has some 1,500 settings, too many to go through for each insert.
	ofProfile, known := p.planner.profiles.Get(p.settings.server)
	if !known {
		ofProfile = identifyingOfProfile(p.settings.server)
		p.planner.profiles.Add(p.settings.server, ofProfile)
	}
	return p.settings.identifying(ofProfile)
}

// identifyingOfProfile returns only the settings that are known to matter, since the
// server changes others by itself, and differently in each version.
func identifyingOfProfile(server *catalog.Server) map[string]string {
	values := map[string]string{}
	for name, setting := range server.Settings {
		if setting.Changed && (setting.Custom || token.ShapesRows(name)) && !token.IsPinned(name) {
			values[name] = setting.Value
		}
	}
	return values
}

// identifying adds all of the client's settings that may matter.
func (s settings) identifying(ofProfile map[string]string) map[string]string {
	matters := func(name string) bool {
		setting, known := s.server.Settings[name]
		return !known || setting.Custom || token.MayShapeRows(name)
	}
	values := maps.Clone(ofProfile)
	for name, value := range s.request {
		if profile, known := s.server.Settings[name]; (!known || value != profile.Value) && matters(name) && !token.IsPinned(name) {
			values[name] = value
		}
	}
	for name, value := range s.text {
		if matters(name) {
			values[name] = value
		}
	}
	return values
}
