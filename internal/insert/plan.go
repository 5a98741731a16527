package insert

import (
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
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
	// WantsToken tells the listener to send the insert through Run. Otherwise it goes as it comes.
	WantsToken bool

	planner   *Planner
	began     time.Time
	stmt      *statement.Statement
	text      *sqltext.Text
	limits    policy.Spool
	name      catalog.Name
	view      *catalog.View
	asAccount bool // view is the catalog account's
	settings  settings
	graph     *Graph
	rule      policy.Insert
	verdict   verdict
	last      Attempt // the last that Run made

	inStream   bool
	invitation invitationKey
}

// verdict is how well an insert is protected.
type verdict struct {
	origin  origin // empty until the insert is ready to be sent
	hazards []Hazard
	repeat  bool // this instance has lately sent the same data
}

func (v *verdict) add(hazard Hazard) { v.hazards = append(slices.Clip(v.hazards), hazard) }

func (v *verdict) has(reason Reason) bool {
	return slices.ContainsFunc(v.hazards, func(h Hazard) bool { return h.Reason == reason })
}

func (p *Plan) prepareToken(dryRun bool) error {
	if pins, err := p.assess(); pins == nil {
		return err
	}
	if dryRun {
		p.verdict.origin = injectedToken
	} else {
		p.WantsToken, p.verdict.origin = true, ""
		p.inStream = p.planner.streams.flows(p.name)
	}
	return nil
}

// assess notes the hazards, and returns the pins, or nil if no token is to be sent.
func (p *Plan) assess() ([]statement.Setting, error) {
	pins, hazards := p.settings.pins(p.graph, p.text.Insert.Format)
	p.verdict.hazards = slices.Concat(p.graph.Hazards, hazards, p.unreadableSettings())
	if len(p.graph.Stores) == 0 || slices.ContainsFunc(p.verdict.hazards, isUnsafe) {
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
		return []Hazard{{
			Reason: clientSettings, Unsafe: true, Cause: "the insert loads a settings profile", Remedy: "Load it earlier, with SET profile",
		}}
	}
	if p.stmt.Protocol == statement.Native && p.settings.isOn("output_format_native_encode_types_in_binary_format") {
		return []Hazard{{Reason: opaqueUpload, Unsafe: true, Cause: "the proxy cannot read a header whose types are in binary form"}}
	}
	if p.settings.isOn("allow_settings_after_format_in_insert") {
		return []Hazard{{
			Reason: clientSettings, Unsafe: true,
			Cause: "settings may follow the format", Remedy: "Turn allow_settings_after_format_in_insert off",
		}}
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
