package statement

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

// AskFunc runs a SELECT of one row and one String column inside the client's
// session, and returns that value, or else "". The settings
// go beside the text, since some decide how it is parsed. A server error is a *ch.Exception.
type AskFunc func(ctx context.Context, sql string, settings []Setting) (string, error)

// Session learns a connection's state from the server. Tracking statements
// instead would miss those that failed or went through another instance.
type Session struct {
	ask   AskFunc
	state *Context
}

// NewSession returns a session that asks only when its state is needed.
func NewSession(ask AskFunc) *Session { return &Session{ask: ask} }

// Forget drops what was learnt. Call it after a statement that may keep state.
func (s *Session) Forget() { s.state = nil }

// Context is what a statement's text is resolved against.
type Context struct {
	Login    Login  // with the session's roles
	Database string // empty for the user's default
	// Settings are those that differ from the server's defaults in the session,
	// overlaid with the request's. Without a session the profile is not in here.
	Settings map[string]string
	// SessionSettings are the session's alone, and must not be changed.
	SessionSettings map[string]string
	// TemporaryTables, external ones included, hide tables of the same name.
	TemporaryTables []string
	// Fixed are the settings that a constraint forbids to change in the session, which may have loaded another profile.
	Fixed []string
	// Masked tells that the proxy had to override some of the session's settings to learn the others.
	Masked bool

	temporaryEngines map[string]string // by the table's name
}

// Context combines the request with its session's state.
func (s *Statement) Context(ctx context.Context) (Context, error) {
	resolved := Context{Login: s.Login, Database: s.Database, TemporaryTables: s.ExternalTables}
	if s.Session == nil && len(s.Settings) == 0 {
		return resolved, nil
	}
	resolved.Settings = make(map[string]string, len(s.Settings))
	if s.Session != nil {
		state, err := s.Session.learn(ctx)
		if err != nil {
			return Context{}, err
		}
		resolved.Database, resolved.temporaryEngines, resolved.Masked = state.Database, state.temporaryEngines, state.Masked
		resolved.TemporaryTables, resolved.Fixed = slices.Concat(s.ExternalTables, state.TemporaryTables), state.Fixed
		if len(state.Login.Roles) > 0 {
			resolved.Login.Roles = state.Login.Roles
		}
		resolved.SessionSettings = state.Settings
		maps.Copy(resolved.Settings, state.Settings)
	}
	for _, setting := range s.Settings {
		resolved.Settings[setting.Name] = setting.Value
	}
	return resolved, nil
}

var (
	paramName    = regexp.MustCompile(`^[A-Za-z0-9_$]+$`)
	paramEscaper = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`)
)

// Param returns a query parameter in the Escaped format. The request's value
// beats an earlier SET param_name on the native protocol, and loses to it over HTTP.
func (s *Statement) Param(ctx context.Context, name string) (value string, ok bool, err error) {
	value, ok = s.Params[name]
	if s.Session == nil || ok && s.Protocol == Native {
		return value, ok, nil
	}
	if !paramName.MatchString(name) {
		return "", false, fmt.Errorf("query parameter %q has a name that cannot be looked up in the session", name)
	}
	// The request's value goes along, since a Nullable parameter that is not set is NULL.
	var given []Setting
	if ok {
		given = []Setting{{"param_" + name, value}}
	}
	answer, _, err := s.Session.query(ctx, "SELECT ifNull(concat('=', hex({"+name+":Nullable(String)})), 'null')", given...)
	if ch.IsErr(err, proto.ErrUnknownQueryParameter) {
		return value, ok, nil
	}
	if err != nil {
		return "", false, fmt.Errorf("read parameter %s from the session: %w", name, err)
	}
	if answer == "null" {
		return `\N`, true, nil
	}
	encoded, answered := strings.CutPrefix(answer, "=")
	if !answered {
		return "", false, fmt.Errorf("read parameter %s from the session: the server's answer is incomplete", name)
	}
	decoded, err := hex.DecodeString(encoded)
	return paramEscaper.Replace(string(decoded)), err == nil, err
}

// stateQuery answers with five lists of hex words, so that no name or value
// can be taken for a separator and no output setting changes the answer.
// The settings are not read in a subquery, where the server resets extremes and the limits on results.
const stateQuery = `SELECT concat(hex(currentDatabase()),
 ';', arrayStringConcat(arrayMap(r -> hex(r), currentRoles()), ','),
 ';', assumeNotNull((SELECT arrayStringConcat(groupArray(concat(hex(name), ',', hex(engine))), ',')
  FROM system.tables WHERE database = '' AND is_temporary)),
 ';', arrayStringConcat(groupArrayIf(concat(hex(name), ',', hex(value)), changed), ','),
 ';', arrayStringConcat(groupArrayIf(hex(name), readonly AND getSetting('readonly') = 0), ','))
FROM system.settings WHERE changed OR readonly`

func (s *Session) learn(ctx context.Context) (*Context, error) {
	if s.state != nil {
		return s.state, nil
	}
	answer, masked, err := s.query(ctx, stateQuery)
	if err == nil {
		s.state, err = parseState(answer)
	}
	if err != nil {
		return nil, fmt.Errorf("read the session's state: %w", err)
	}
	s.state.Masked = len(masked) > 0
	for name, assumed := range masked {
		if s.state.Settings[name] = assumed; assumed == "" {
			delete(s.state.Settings, name)
		}
	}
	return s.state, nil
}

func parseState(answer string) (*Context, error) {
	var lists [][]string
	for list := range strings.SplitSeq(answer, ";") {
		words, err := decodeWords(list)
		if err != nil {
			return nil, err
		}
		lists = append(lists, words)
	}
	if len(lists) != 5 || len(lists[0]) != 1 || len(lists[2])%2 != 0 || len(lists[3])%2 != 0 {
		return nil, errors.New("the server's answer is incomplete")
	}
	state := &Context{Database: lists[0][0], Login: Login{Roles: lists[1]}, Settings: map[string]string{}, Fixed: lists[4]}
	state.temporaryEngines = map[string]string{}
	for pair := range slices.Chunk(lists[2], 2) {
		state.TemporaryTables = append(state.TemporaryTables, pair[0])
		state.temporaryEngines[pair[0]] = pair[1]
	}
	for pair := range slices.Chunk(lists[3], 2) {
		state.Settings[pair[0]] = pair[1]
	}
	return state, nil
}

func decodeWords(list string) ([]string, error) {
	if list == "" {
		return nil, nil
	}
	var words []string
	for encoded := range strings.SplitSeq(list, ",") {
		word, err := hex.DecodeString(encoded)
		if err != nil {
			return nil, err
		}
		words = append(words, string(word))
	}
	return words, nil
}
