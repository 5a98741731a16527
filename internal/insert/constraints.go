package insert

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
)

const (
	tokenRemedy  = "Lift the constraint, or set `token: auto` or `token: off` for this table in the policy"
	quorumRemedy = "Lift the constraint, or remove `quorum` for this table from the policy"
)

// mayAdd refuses an insert whose user may not send what the policy calls for.
// Sending it without would break the policy's promise in silence.
func (p *Plan) mayAdd(settings []statement.Setting, remedy string) error {
	for _, setting := range settings {
		if !p.settings.accepts(setting.Name, setting.Value) {
			return p.forbidden(setting, remedy)
		}
	}
	return nil
}

// violated returns the one of the settings that the server turned an insert away for.
// The catalog does not show every constraint, such as those of a profile that a session has loaded.
func violated(err error, settings []statement.Setting) (_ statement.Setting, found bool) {
	exception, ok := ch.AsException(err)
	if !ok || exception.Code != proto.ErrSettingConstraintViolation {
		return statement.Setting{}, false
	}
	// Over HTTP the server's text may be compressed. The last setting is then the best guess.
	for _, setting := range slices.Backward(settings) {
		if strings.Contains(exception.Message, " "+setting.Name+" ") || !utf8.ValidString(exception.Message) {
			return setting, true
		}
	}
	return statement.Setting{}, false
}

// givesWay withdraws the token, under auto, if err is a constraint against it.
func (s *sealed) givesWay(err error) bool {
	setting, found := violated(err, s.added)
	if !found || s.settings.insists || s.token == "" {
		return false
	}
	s.verdict.add(s.settings.conflict("a constraint", setting.Name, shown(setting), false))
	s.endAttempt(true) // nothing was stored under the token
	s.kind, s.open = withoutToken, nil
	return true
}

func (s *sealed) explainConstraint(err error) error {
	if setting, found := violated(err, s.added); found && s.token != "" {
		return s.forbidden(setting, tokenRemedy)
	}
	if setting, found := violated(err, s.quorumSettings()); found {
		return s.forbidden(setting, quorumRemedy)
	}
	return err
}

func shown(setting statement.Setting) string {
	if setting.Name == token.Setting {
		return "'…'"
	}
	return setting.Value
}

func (p *Plan) forbidden(setting statement.Setting, remedy string) error {
	return &statement.Refusal{
		Code: proto.ErrSettingConstraintViolation, Reason: "setting_constraint", Table: p.name.String(), Remedy: remedy,
		Cause: "the policy needs " + setting.Name + " = " + shown(setting) + " on this insert, which a constraint in the user's profile forbids",
	}
}
