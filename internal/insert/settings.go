package insert

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

const (
	tokenSetting = "insert_deduplication_token"
	// asDefault stands for the keyword DEFAULT, whose value only the server knows.
	asDefault = "DEFAULT"
)

// settings are an insert's, from the weakest source to the strongest. What the
// proxy adds beats the request, but not the text.
type settings struct {
	stmt    *statement.Statement
	server  *catalog.Server
	request map[string]string // with the session's
	text    map[string]string
	// keepsRepeats tells that the rule wants equal data stored again, which a token for each request does safely anywhere.
	keepsRepeats bool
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

// chosen reports whether the client, rather than its profile, set a value.
func (s settings) chosen(name string) bool {
	_, inText := s.text[name]
	_, inRequest := s.stmt.Setting(name)
	return inText || inRequest || s.value(name) != s.server.Settings[name].Value
}

// hasToken reports whether a token comes from the client or its profile.
func (s settings) hasToken() bool {
	token := s.value(tokenSetting)
	return token != "" && s.text[tokenSetting] != asDefault
}

// optsOut honours insert_deduplicate = 0 even on servers that ignore it.
func (s settings) optsOut() bool {
	_, clearsToken := s.text[tokenSetting]
	return clearsToken || !s.isOn("insert_deduplicate") || strings.EqualFold(s.value("deduplicate_insert"), "disable") ||
		s.isOn("async_insert") && s.chosen("async_insert_deduplicate") && !s.isOn("async_insert_deduplicate")
}

// deduplicatesSelect reports whether the server drops a repeat of an INSERT ... SELECT
// by itself, which takes one SELECT that ends in ORDER BY ALL.
func (s settings) deduplicatesSelect(text *sqltext.Text) bool {
	sorted := false
	for i := 0; i < len(text.Tokens); i++ {
		switch {
		case text.Is(i, "("):
			i = text.Closing(i)
		case text.IsAny(i, "UNION", "INTERSECT"), text.Is(i, "EXCEPT") && text.Is(i+1, "SELECT"):
			return false
		case text.Is(i, "ORDER") && text.Is(i+1, "BY") && text.Is(i+2, "ALL"):
			sorted = true
		}
	}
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

// These two patterns are part of the token's format.
var (
	// harmless matches the server's settings that change neither the rows nor
	// their blocks. What it misses costs at most a duplicate.
	harmless = regexp.MustCompile(`timeout|thread|memory|cache|bandwidth|execution_|profiler|quorum|keeper|compress|concurren|` +
		`opentelemetry|progress|http_|^(log|send|output_format|network|allow|wait|os|parts_to|max_result)_|` +
		`^(priority|workload|readonly|limit|offset|extremes|result_overflow_mode|max_query_size|max_partitions_per_insert_block|` +
		`min_chunk_bytes_for_parallel_parsing|session_timezone|insert_deduplicate|deduplicate_insert|insert_deduplication_token)$`)
	// shaping matches those that are known to change them.
	shaping = regexp.MustCompile(`^(input_format|format|date_time|cast|bool|type_json|json_type)_|` +
		`^(compatibility|precise_float_parsing|max_block_size|optimize_on_insert|insert_null_as_default|insert_shard_id|` +
		`async_insert|async_insert_max_data_size)$`)
)

// identifying returns the settings that go into the token. Of the client's
// these are all that may matter. Of the profile's they are those known to, since
// the server changes others by itself, and differently in each version.
func (s settings) identifying() map[string]string {
	matters := func(name string) bool {
		setting, known := s.server.Settings[name]
		return !known || setting.Custom || shaping.MatchString(name) || !harmless.MatchString(name)
	}
	values := map[string]string{}
	for name, setting := range s.server.Settings {
		if setting.Changed && (setting.Custom || shaping.MatchString(name)) {
			values[name] = setting.Value
		}
	}
	for name, value := range s.request {
		if profile, known := s.server.Settings[name]; (!known || value != profile.Value) && matters(name) {
			values[name] = value
		}
	}
	maps.DeleteFunc(values, func(name, _ string) bool { return isPinned(name) })
	for name, value := range s.text {
		if matters(name) {
			values[name] = value
		}
	}
	return values
}
