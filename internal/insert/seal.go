package insert

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/policy"
)

// sealed is an insert whose data is complete.
type sealed struct {
	*Plan
	upload   *Upload
	identity identity
	// fresh tells that what is known of the tables must be asked anew.
	fresh    bool
	pins     []statement.Setting
	token    string              // empty if the data or a change of the tables rules one out
	affinity string              // picks the server: the token without removals, or else what it would have been
	added    []statement.Setting // the token and its pins, as last sent
}

func (p *Plan) seal(ctx context.Context, data *content) (*sealed, error) {
	s := &sealed{Plan: p, fresh: time.Since(p.began) > graphAge || !p.inStream}
	table, since, err := s.currentTable(ctx)
	if err != nil {
		return nil, err
	}
	clause := p.text.Insert
	if !data.blocks {
		data.fields = describeFields(clause, table)
	}
	if s.identity, err = p.identify(ctx, data); err != nil {
		return nil, err
	}
	omits := data.omits(clause.Format, s.identity.settings)
	supplied := listedFields(clause, table).supplies
	if omits {
		supplied = suppliesNothing
	}
	if p.graph, err = survey(ctx, p.view, table, since, supplied); err != nil {
		return nil, err
	}
	if s.pins, err = p.assess(); err != nil {
		return nil, err
	}
	if p.rule.Token != policy.TokenRequest {
		s.identity, p.verdict.repeat = p.planner.repeats.recognize(s.identity, data.isOneBlock())
	}
	byContent := s.identity.token()
	if s.pins != nil {
		s.token = p.chooseToken(byContent, data.isConstant(), omits)
	}
	s.affinity = cmp.Or(s.token, byContent)
	p.verdict.origin = noToken
	if s.token != "" {
		p.verdict.origin = injectedToken
	}
	return s, nil
}

// currentTable checks the table again, since a token loses rows in a view made meanwhile. Its graph must be confirmed since then too.
func (s *sealed) currentTable(ctx context.Context) (table *catalog.Table, since time.Time, err error) {
	since = time.Now()
	if !s.fresh {
		since = since.Add(-graphAge)
	}
	table, err = s.view.TableSince(ctx, s.name, since)
	if table == nil && err == nil {
		err = &statement.Refusal{Code: proto.ErrUnknownTable, Table: s.name.String(), Cause: "the table was dropped during the insert"}
	}
	return table, since, err
}

// address gives an attempt its token. Each server has its own traces of removals, and a replay keeps the first attempt's token.
func (s *sealed) address(ctx context.Context, attempt *Attempt) error {
	if !attempt.Replay && strings.HasPrefix(s.token, contentTokenPrefix) {
		removed, err := s.planner.removals.describe(ctx, place{s.view, attempt.Upstream}, s.graph.windowed(), s.fresh)
		if err != nil {
			return failover.PassOver(err)
		}
		s.identity.removals = removed
		s.token = s.identity.token()
	}
	if s.token != "" {
		s.added = slices.Concat(s.pins, []statement.Setting{{Name: tokenSetting, Value: s.token}})
	}
	attempt.Settings = s.added
	s.last = *attempt
	return nil
}

// chooseToken returns the content token, a token for this request, or none.
// Any token takes the place of the server's own check, which compares the values
// that it has computed. So where the bytes do not tell those, that check stays.
func (p *Plan) chooseToken(byContent string, constant, omits bool) string {
	mode := p.rule.Token
	switch {
	case !constant:
		p.verdict.add(Hazard{
			Reason: notConstant, Cause: "its VALUES hold expressions, so the text does not identify the rows", Remedy: "Send literals",
		})
		if p.settings.keepsRepeats {
			return requestToken()
		}
		return ""
	case mode == policy.TokenRequest, mode == policy.TokenQueryID && (p.stmt.QueryID == "" || p.verdict.has(asyncInsert)):
		return requestToken()
	case mode == policy.TokenAuto && (omits || p.hashesComputedColumns()):
		p.verdict.add(Hazard{
			Reason: omittedDefault, Cause: "the server may fill in a field with now() or the like, so equal data can be a new write",
			Remedy: "If it never is, set `token: content` for this table, and if it always is, `token: request`",
		})
		return ""
	}
	return byContent
}

// hashesComputedColumns reports whether ClickHouse alone would keep a repeat
// for the sake of a column that is not in the column list. A shard hashes what
// the Distributed table has filled in, and older servers hash all defaults.
func (p *Plan) hashesComputedColumns() bool {
	forwarded := func(c catalog.Column) bool { return c.Kind == "DEFAULT" && p.graph.computed.has(c.Name) }
	return len(p.graph.computed) > 0 && !p.settings.server.AtLeast(26, 2) ||
		p.graph.distributed && slices.ContainsFunc(p.graph.tables[0].Columns, forwarded)
}

func (p *Plan) identify(ctx context.Context, data *content) (identity, error) {
	id := identity{
		salt: p.rule.Salt, user: p.stmt.Login.User, table: p.name, format: strings.ToLower(p.text.Insert.Format),
		timezone: cmp.Or(p.settings.value("session_timezone"), p.settings.server.Timezone),
		columns:  data.columns(), settings: p.settings.identifying(), params: map[string]string{}, data: data.sum(),
	}
	if p.rule.Token == policy.TokenQueryID {
		id.queryID = p.stmt.QueryID
	}
	for _, name := range data.values.Params() {
		value, _, err := p.stmt.Param(ctx, name)
		if err != nil {
			return identity{}, err
		}
		id.params[name] = value
	}
	return id, nil
}
