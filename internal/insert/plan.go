package insert

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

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

	origin  origin
	hazards []Hazard
	token   string
	added   []statement.Setting // the token and its pins
	pending bool                // the token is neither made nor given up, so nothing was sent
}

// lists reports whether the insert's columns include one.
func (p *Plan) lists(column string) bool {
	return p.clause.Columns == nil || !p.clause.ColumnPattern && slices.Contains(p.clause.Columns, column)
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

// Patience is how long the server would wait for more of this insert.
func (p *Plan) Patience() time.Duration {
	patience, err := time.ParseDuration(p.settings.value("receive_timeout") + "s")
	if err != nil || patience <= 0 {
		return 24 * time.Hour
	}
	return patience
}

// NewSpool returns a spool with the policy's limits. The caller closes it.
func (p *Plan) NewSpool() *spool.Spool { return p.planner.spools.New(p.limits) }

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

// Seal is called once all data is written. It returns the token and the pins,
// or nothing if the tables have changed so that a token is no longer safe.
func (p *Plan) Seal(ctx context.Context) ([]statement.Setting, error) {
	if err := p.resurvey(ctx); err != nil {
		return nil, err
	}
	pins, err := p.assess()
	if pins == nil {
		p.pending = err != nil
		return nil, err
	}
	if p.token, err = p.makeToken(ctx); err != nil {
		return nil, err
	}
	p.origin, p.pending = injectedToken, false
	p.added = append(pins, statement.Setting{Name: tokenSetting, Value: p.token})
	return p.added, nil
}

// resurvey asks the server now. The catalog may be seconds behind and an
// upload may take minutes, and a token loses rows in a view made meanwhile.
func (p *Plan) resurvey(ctx context.Context) error {
	table, since := p.graph.tables[0], time.Now()
	unchanged, err := p.view.Unchanged(ctx, p.graph.tables)
	if err != nil {
		return err
	}
	if unchanged {
		since = time.Time{}
	} else {
		if table, err = p.view.TableSince(ctx, p.name, since); err != nil {
			return err
		}
		if table == nil {
			return &statement.Refusal{Code: proto.ErrUnknownTable, Table: p.name.String(), Cause: "the table was dropped during the insert"}
		}
		if err := p.retarget(ctx, table); err != nil {
			return err
		}
	}
	supplied := p.lists
	if p.content.omits() {
		supplied = suppliesNothing
	}
	graph, err := survey(ctx, p.view, table, since, supplied)
	if err == nil {
		p.graph = graph
	}
	return err
}

func (p *Plan) makeToken(ctx context.Context) (string, error) {
	mode := p.rule.Token
	switch {
	case !p.content.values.Constant():
		p.hazards = append(p.hazards, Hazard{Reason: notConstant, Cause: "its VALUES hold expressions, so the text does not identify the rows", Remedy: "Send literals"})
		return requestToken(), nil
	case mode == policy.TokenRequest, mode == policy.TokenQueryID && p.stmt.QueryID == "":
		return requestToken(), nil
	// Older servers hash a block after filling in its defaults, so they keep such a repeat.
	case mode == policy.TokenAuto && (p.content.omits() || p.graph.computes && !p.settings.server.AtLeast(26, 2)):
		p.hazards = append(p.hazards, Hazard{
			Reason: omittedDefault, Cause: "the server may fill in a field with now() or the like, so equal data can be a new write",
			Remedy: "If it never is, set `token: content` for this table",
		})
		return requestToken(), nil
	}
	id := identity{
		salt: p.rule.Salt, user: p.stmt.Login.User, table: p.name, format: strings.ToLower(p.clause.Format),
		timezone: cmp.Or(p.settings.value("session_timezone"), p.settings.server.Timezone),
		columns:  p.content.columns, settings: p.settings.identifying(), params: map[string]string{}, data: p.content.sum(),
	}
	if mode == policy.TokenQueryID {
		id.queryID = p.stmt.QueryID
	}
	for _, name := range p.content.values.Params() {
		value, _, err := p.stmt.Param(ctx, name)
		if err != nil {
			return "", err
		}
		id.params[name] = value
	}
	return id.token(), nil
}
