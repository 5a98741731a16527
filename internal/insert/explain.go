package insert

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/policy"
)

// Explanation says what an INSERT will get, and why.
type Explanation struct {
	Table string `json:"table,omitempty"`
	// Token is content, query_id, request, client or none.
	Token string `json:"token"`
	Why   string `json:"why"`
	// Line is that of the policy's rule, or 0 for the default.
	Line        int               `json:"line,omitempty"`
	Settings    []string          `json:"settings,omitempty"` // that go with the token
	Windows     []ExplainedWindow `json:"windows,omitempty"`
	Unprotected []ExplainedHazard `json:"unprotected,omitempty"`
}

// ExplainedWindow is how many inserts a table that the rows reach remembers.
type ExplainedWindow struct {
	Table  string `json:"table"`
	Blocks int    `json:"blocks"`
}

// ExplainedHazard is one way in which a retry may be stored twice.
type ExplainedHazard struct {
	Reason Reason `json:"reason"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
}

// Explain judges the data too, if the statement's text holds it. It sends nothing.
func (p *Plan) Explain() Explanation {
	draft := *p
	draft.verdict.hazards = slices.Clone(p.verdict.hazards)
	e := Explanation{Table: p.Table, Line: p.rule.Line}
	e.Token, e.Why = draft.foresee()
	if e.Token != string(noToken) && e.Token != string(clientToken) {
		pins, _ := p.settings.pins(p.graph, p.text.Insert.Format)
		for _, pin := range pins {
			e.Settings = append(e.Settings, pin.Name+" = "+pin.Value)
		}
	}
	if p.graph != nil {
		for _, store := range p.graph.Stores {
			e.Windows = append(e.Windows, ExplainedWindow{store.Table.Name.String(), store.Window.Blocks})
		}
	}
	for _, hazard := range draft.verdict.hazards {
		e.Unprotected = append(e.Unprotected, ExplainedHazard{hazard.Reason, hazard.describe(), hazard.Remedy})
	}
	return e
}

func (p *Plan) foresee() (mode, why string) {
	const serversOwn = "the server drops a repeat of the same values by itself, inside the deduplication window"
	switch {
	case p.verdict.origin == clientToken:
		return string(clientToken), "the client or its profile sets " + token.Setting
	case p.graph == nil:
		return string(noToken), "the proxy sees no such table, or the user may not write"
	case p.rule.Token == policy.TokenOff:
		return string(noToken), "the rule says `token: off`; " + serversOwn
	case p.settings.optsOut():
		return string(noToken), "the client's settings turn deduplication off"
	case !p.Held && len(p.verdict.hazards) == 0:
		return string(noToken), serversOwn
	case !p.Held:
		return string(noToken), "a token would be useless or could lose rows, so the insert goes as it came"
	}
	data := newContent(p.text, nil, func() io.Reader { return strings.NewReader("") })
	defer data.digest.Close()
	data.fields = describeFields(p.text.Insert, p.graph.tables[0])
	kind := withoutToken
	if p.mayGetToken(data) {
		kind = p.chooseKind(data, p.HasInlineData() && data.omits(p.identifying()))
	}
	switch {
	case kind == withoutToken && p.verdict.barsContentToken():
		return string(noToken), "a token would override a setting or could lose rows; " + serversOwn
	case kind == withoutToken:
		return string(noToken), "the data does not tell the values; " + serversOwn
	case kind == newWrite:
		return string(policy.TokenRequest), fmt.Sprintf("equal inserts are ordinary in this table, so fewer than %d rows are stored "+
			"unless the instance knows them for a retry; more get a content token", smallRows)
	case kind == requestToken:
		return string(policy.TokenRequest), "every request is stored, and only the proxy's own replay is dropped"
	case p.rule.Token == policy.TokenQueryID:
		return string(policy.TokenQueryID), "the same query id, user, statement and data are stored once"
	}
	why = "the same user, statement and data are stored once"
	if p.rule.Token == policy.TokenAuto && !p.HasInlineData() && len(data.fields.Volatile) > 0 {
		why += "; data that may leave out " + strings.Join(data.fields.Volatile, " or ") + " gets no token"
	}
	return string(policy.TokenContent), why
}

// String gives a line for each fact.
func (e Explanation) String() string {
	lines := []string{fmt.Sprintf("token %s: %s", e.Token, e.Why)}
	if e.Line != 0 {
		lines[0] += fmt.Sprintf(" (line %d)", e.Line)
	}
	for _, window := range e.Windows {
		lines = append(lines, fmt.Sprintf("%s has a window of %d", window.Table, window.Blocks))
	}
	for _, hazard := range e.Unprotected {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("unprotected (%s): %s. %s", hazard.Reason, hazard.Cause, hazard.Remedy), " "))
	}
	return strings.Join(lines, "\n")
}
