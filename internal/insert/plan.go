package insert

import (
	"context"
	"errors"
	"slices"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
)

// Plan is the decision about one INSERT. It is used by one goroutine at a time.
type Plan struct {
	// Table is the metric label: empty unless the catalog has the table.
	Table string
	// Settings go with the insert whether or not it gets a token.
	Settings []statement.Setting
	// ClientToken is the token that the insert came with, if any.
	ClientToken string
	// WantsToken tells the listener to spool. Otherwise only Finish is left to call.
	WantsToken bool

	planner  *Planner
	stmt     *statement.Statement
	clause   *sqltext.InsertClause
	limits   policy.Spool
	name     catalog.Name
	view     *catalog.View
	settings settings
	graph    *Graph
	rule     policy.Insert
	content  *content

	origin   origin
	hazards  []Hazard
	token    string
	affinity string              // picks the server: the token, or else what it would have been
	added    []statement.Setting // the token and its pins
	pending  bool                // the token is neither made nor given up, so nothing was sent
}

func (p *Plan) prepareToken(ctx context.Context, text *sqltext.Text, dryRun bool) error {
	if pins, err := p.assess(); pins == nil {
		return err
	}
	if err := p.watchContent(ctx, text); err != nil {
		return err
	}
	p.WantsToken, p.pending = !dryRun, !dryRun
	if dryRun {
		p.origin = injectedToken
	}
	return nil
}

// assess notes the hazards, and returns the pins, or nil if no token is to be sent.
func (p *Plan) assess() ([]statement.Setting, error) {
	pins, hazards := p.settings.pins(p.graph, p.clause.Format)
	p.hazards = slices.Concat(p.graph.Hazards, hazards, p.unreadableSettings())
	if len(p.graph.Stores) == 0 || slices.ContainsFunc(p.hazards, isUnsafe) {
		return nil, nil
	}
	needed := append([]statement.Setting{{Name: tokenSetting, Value: tokenVersion}}, pins...)
	if err := p.mayAdd(needed, tokenRemedy); err != nil {
		return nil, err
	}
	return pins, nil
}

// unreadableSettings finds those that hide something from the proxy, such as a token.
func (p *Plan) unreadableSettings() []Hazard {
	_, inText := p.settings.text["profile"]
	if _, inRequest := p.stmt.Setting("profile"); inText || inRequest {
		return []Hazard{{Reason: clientSettings, Unsafe: true, Cause: "the insert loads a settings profile", Remedy: "Load it earlier, with SET profile"}}
	}
	if p.stmt.Protocol == statement.Native && p.settings.isOn("output_format_native_encode_types_in_binary_format") {
		return []Hazard{{Reason: opaqueUpload, Unsafe: true, Cause: "the proxy cannot read a header whose types are in binary form"}}
	}
	if p.settings.isOn("allow_settings_after_format_in_insert") {
		return []Hazard{{Reason: clientSettings, Unsafe: true, Cause: "settings may follow the format", Remedy: "Turn allow_settings_after_format_in_insert off"}}
	}
	return nil
}

// ProbeSettings keep an empty insert that only fetches the header out of the
// query log and the asynchronous queue, as far as the user may.
func (p *Plan) ProbeSettings() []statement.Setting {
	wanted := []statement.Setting{{Name: "log_queries_min_type", Value: "EXCEPTION_BEFORE_START"}, {Name: "async_insert", Value: "0"}}
	return slices.DeleteFunc(wanted, func(s statement.Setting) bool { return !p.settings.server.Accepts(s.Name, s.Value) })
}

// SendsProfileEvents reports whether the insert's settings let the server send those packets.
func (p *Plan) SendsProfileEvents() bool {
	const name = "send_profile_events"
	_, known := p.settings.server.Settings[name]
	return !known || p.settings.isOn(name)
}

// Patience is how long the server would wait for more of this insert.
func (p *Plan) Patience() time.Duration {
	patience, err := time.ParseDuration(p.settings.value("receive_timeout") + "s")
	if err != nil || patience <= 0 {
		return 24 * time.Hour
	}
	return patience
}

// Withhold gives up the token, since the data cannot be held or read to its
// end. The cause is a spool's error, or else [ErrOpaque].
func (p *Plan) Withhold(cause error) {
	hazard := Hazard{Reason: spoolDisk, Cause: cause.Error(), Remedy: "Make room in spool.dir"}
	switch {
	case errors.Is(cause, spool.ErrInsertLimit):
		hazard.Reason, hazard.Remedy = spoolLimit, "Send smaller inserts, or raise the limit"
	case errors.Is(cause, spool.ErrBudget):
		hazard.Reason, hazard.Remedy = spoolBudget, "Raise the limit"
	case errors.Is(cause, ErrOpaque):
		hazard.Reason, hazard.Remedy = opaqueUpload, "On the native protocol, turn compression on"
	}
	p.hazards, p.pending = append(p.hazards, hazard), false
}

// ErrOpaque is the cause for an upload that the proxy cannot decode.
var ErrOpaque = errors.New("the proxy cannot find the end of the upload")
