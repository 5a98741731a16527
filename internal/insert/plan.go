package insert

import (
	"slices"
	"time"

	"chproxy-dedup/internal/insert/token"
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
	// Held tells the listener to send the insert through Run. Otherwise it goes as it comes.
	Held bool

	planner  *Planner
	began    time.Time
	planned  time.Time // the same on the catalog's clock
	stmt     *statement.Statement
	text     *sqltext.Text
	limits   policy.Spool
	name     catalog.Name
	ownView  *catalog.View // the user's
	view     *catalog.View // the catalog account's, or else ownView
	settings settings
	graph    *Graph
	rule     policy.Insert
	verdict  verdict
	last     Attempt // the last that Run made

	inStream      bool
	predictedFrom *catalog.Table // see Header

	// For a client's own token on a Distributed table: what undoes its guard,
	// or the refusal of more than one block if there can be no guard.
	unguarded     []statement.Setting
	tooManyBlocks error
}

// verdict is how well an insert is protected.
type verdict struct {
	origin  origin // empty until the insert is ready to be sent
	hazards []Hazard
	repeat  bool // this instance has lately sent the same token
	known   bool // it is the retry of an attempt whose success did not arrive
	inDoubt bool // the token was made without knowing of removals
	unknown bool // whether the rows were stored
}

func (v *verdict) add(hazard Hazard) { v.hazards = append(slices.Clip(v.hazards), hazard) }

func (v *verdict) has(reason Reason) bool {
	return slices.ContainsFunc(v.hazards, func(h Hazard) bool { return h.Reason == reason })
}

// barsContentToken reports whether a token that another request can have too might lose rows.
func (v *verdict) barsContentToken() bool {
	return slices.ContainsFunc(v.hazards, func(h Hazard) bool { return h.Unsafe })
}

// barsToken reports whether any token might.
func (v *verdict) barsToken() bool {
	return slices.ContainsFunc(v.hazards, func(h Hazard) bool { return h.Unsafe && !h.contentOnly })
}

// prepareHolding holds an insert even if it will get no token, so that a client which dies stores nothing.
func (p *Plan) prepareHolding(dryRun bool) error {
	if _, err := p.assess(); err != nil {
		return err
	}
	// Such a client wants its rows to show before its upload ends.
	streams := p.settings.isOn("input_format_max_block_wait_ms") && p.verdict.barsContentToken()
	switch {
	case len(p.graph.Stores) == 0 || streams || p.unreadableSettings() != nil || slices.ContainsFunc(p.graph.Hazards, barsHolding):
	case !dryRun:
		p.Held, p.verdict.origin = true, ""
	case !p.verdict.barsContentToken():
		p.verdict.origin = injectedToken
	}
	return nil
}

// assess notes the hazards that do not depend on the data, and returns the pins.
func (p *Plan) assess() ([]statement.Setting, error) {
	pins, hazards := p.settings.pins(p.graph, p.text.Insert.Format)
	p.verdict.hazards = slices.Concat(p.graph.Hazards, hazards, p.unreadableSettings())
	if len(p.graph.Stores) == 0 || p.verdict.barsToken() {
		return nil, nil
	}
	anyToken := statement.Setting{Name: token.Setting, Value: "any"}
	if p.settings.insists {
		return pins, p.mayAdd(append([]statement.Setting{anyToken}, pins...), tokenRemedy)
	}
	if !p.settings.accepts(anyToken.Name, anyToken.Value) {
		p.verdict.add(p.settings.conflict("a constraint", anyToken.Name, shown(anyToken), false))
	}
	return pins, nil
}

// mayGetToken follows assess, once the data is known.
func (p *Plan) mayGetToken(data *content) bool {
	if len(p.graph.Stores) == 0 || p.verdict.barsToken() {
		return false
	}
	if p.graph.distributed && !p.settings.sendsInForeground() && !p.isOneBlock(data) {
		p.verdict.add(Hazard{
			Reason: backgroundBlocks, Unsafe: true, Cause: "in the background, a shard would drop all blocks but the first under a token",
			Remedy: "Set " + token.Foreground.Name + " = 1 for the writer, or `token: content` for this table",
		})
		return false
	}
	return true
}

// isOneBlock reports whether the server is sure to take the data for one block.
func (p *Plan) isOneBlock(data *content) bool {
	// These are far below the pins' 1,048,449 rows and 256 MiB, since defaults make rows wider.
	const rows, bytes = 10_000, 16 << 20
	if data.blocks && data.blockCount == 1 && !p.settings.isOn("use_strict_insert_block_limits") {
		return true
	}
	return p.settings.keepsLayout() && data.digest.Size() < bytes && data.hasFewerRows(rows)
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
		return []Hazard{{
			Reason: opaqueUpload, Unsafe: true, Cause: "the proxy cannot read a header whose types are in binary form",
			Remedy: "Turn output_format_native_encode_types_in_binary_format off for inserts",
		}}
	}
	if p.settings.isOn("allow_settings_after_format_in_insert") {
		return []Hazard{{
			Reason: clientSettings, Unsafe: true,
			Cause: "settings may follow the format", Remedy: "Turn allow_settings_after_format_in_insert off",
		}}
	}
	return nil
}

// Patience is how long the server would wait for more of this insert.
func (p *Plan) Patience() time.Duration {
	patience, err := time.ParseDuration(p.settings.value("receive_timeout") + "s")
	if err != nil || patience <= 0 {
		return 24 * time.Hour
	}
	return patience
}
