package insert

import (
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
)

const (
	tokenRemedy  = "Lift the constraint, or set `token: off` for this table in the policy"
	quorumRemedy = "Lift the constraint, or remove `quorum` for this table from the policy"
)

// mayAdd refuses an insert whose user may not send what the policy calls for.
// Sending it without would break the policy's promise in silence.
func (p *Plan) mayAdd(settings []statement.Setting, remedy string) error {
	for _, setting := range settings {
		if !p.settings.server.Accepts(setting.Name, setting.Value) {
			return p.forbidden(setting, remedy)
		}
	}
	return nil
}

// explainConstraint covers the constraints that the catalog does not show, such as a session's.
func (s *sealed) explainConstraint(err error) error {
	exception, ok := ch.AsException(err)
	if !ok || exception.Code != proto.ErrSettingConstraintViolation {
		return err
	}
	for remedy, settings := range map[string][]statement.Setting{tokenRemedy: s.added, quorumRemedy: s.Settings} {
		for _, setting := range settings {
			if strings.Contains(exception.Message, " "+setting.Name+" ") {
				return s.forbidden(setting, remedy)
			}
		}
	}
	return err
}

func (p *Plan) forbidden(setting statement.Setting, remedy string) error {
	what := setting.Name
	if setting.Name != tokenSetting {
		what += " = " + setting.Value
	}
	return &statement.Refusal{
		Code: proto.ErrSettingConstraintViolation, Reason: "setting_constraint", Table: p.name.String(), Remedy: remedy,
		Cause: "the policy needs " + what + " on this insert, which a constraint in the user's profile forbids",
	}
}
