package insert

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
)

// Seal is called once all data is written. It returns the token and the pins,
// or nothing if the data or a change of the tables rules a token out.
func (p *Plan) Seal(ctx context.Context) ([]statement.Setting, error) {
	table, since, err := p.currentTable(ctx)
	if err != nil {
		return nil, err
	}
	constant := p.content.isConstant()
	omits := len(p.content.fields.volatile) > 0 &&
		(!constant || p.content.fields.omittedIn(p.clause.Format, p.content.reread(), p.settings.identifying()))
	supplied := listedFields(p.clause, table).supplies
	if omits {
		supplied = suppliesNothing
	}
	if p.graph, err = survey(ctx, p.view, table, since, supplied); err != nil {
		return nil, err
	}
	pins, err := p.assess()
	if err != nil {
		return nil, err
	}
	byContent, err := p.contentToken(ctx)
	if err != nil {
		return nil, err
	}
	if pins != nil {
		p.token = p.chooseToken(byContent, constant, omits)
	}
	p.affinity, p.pending = cmp.Or(p.token, byContent), false
	if p.token == "" {
		return nil, nil
	}
	p.origin = injectedToken
	p.added = slices.Concat(pins, []statement.Setting{{Name: tokenSetting, Value: p.token}})
	return p.added, nil
}

// currentTable asks the server now. The catalog may be seconds behind and an
// upload may take minutes, and a token loses rows in a view made meanwhile.
// What the catalog has read after since is as current as the table.
func (p *Plan) currentTable(ctx context.Context) (table *catalog.Table, since time.Time, err error) {
	since = time.Now()
	unchanged, err := p.view.Unchanged(ctx, p.graph.tables)
	if unchanged || err != nil {
		return p.graph.tables[0], time.Time{}, err
	}
	switch table, err = p.view.TableSince(ctx, p.name, since); {
	case err != nil:
	case table == nil:
		err = &statement.Refusal{Code: proto.ErrUnknownTable, Table: p.name.String(), Cause: "the table was dropped during the insert"}
	case !p.content.blocks:
		p.content.fields, err = describeFields(ctx, p.view, p.clause, table)
	}
	return table, since, err
}

// chooseToken returns the content token, a token for this request, or none.
func (p *Plan) chooseToken(byContent string, constant, omits bool) string {
	mode := p.rule.Token
	switch {
	case !constant:
		p.hazards = append(p.hazards, Hazard{Reason: notConstant, Cause: "its VALUES hold expressions, so the text does not identify the rows", Remedy: "Send literals"})
		if mode == policy.TokenRequest || mode == policy.TokenQueryID || p.content.seemsVolatile() {
			return requestToken()
		}
		// Any token would keep the server from dropping a retry by the hash of its values.
		return ""
	case mode == policy.TokenRequest, mode == policy.TokenQueryID && p.stmt.QueryID == "":
		return requestToken()
	case mode == policy.TokenAuto && (omits || p.hashesComputedColumns()):
		p.hazards = append(p.hazards, Hazard{
			Reason: omittedDefault, Cause: "the server may fill in a field with now() or the like, so equal data can be a new write",
			Remedy: "If it never is, set `token: content` for this table",
		})
		return requestToken()
	}
	return byContent
}

// hashesComputedColumns reports whether ClickHouse alone would keep a repeat
// for the sake of a column that is not in the column list. A shard hashes what
// the Distributed table has filled in, and older servers hash all defaults.
func (p *Plan) hashesComputedColumns() bool {
	forwarded := func(c catalog.Column) bool { return c.DefaultKind == "DEFAULT" && p.graph.computed[c.Name] != steady }
	return len(p.graph.computed) > 0 && !p.settings.server.AtLeast(26, 2) ||
		p.graph.distributed && slices.ContainsFunc(p.graph.tables[0].Columns, forwarded)
}

func (p *Plan) contentToken(ctx context.Context) (string, error) {
	id := identity{
		salt: p.rule.Salt, user: p.stmt.Login.User, table: p.name, format: strings.ToLower(p.clause.Format),
		timezone: cmp.Or(p.settings.value("session_timezone"), p.settings.server.Timezone),
		columns:  p.content.columns(), settings: p.settings.identifying(), params: map[string]string{}, data: p.content.sum(),
	}
	if p.rule.Token == policy.TokenQueryID {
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
