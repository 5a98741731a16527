package reads

import (
	"context"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/states"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
	"chproxy-dedup/rewrite"
)

// Kept states need these settings on, and those after them off.
var (
	neededByStates   = []string{"enable_shared_storage_snapshot_in_query", "enable_positional_arguments"}
	hinderingStates  = []string{"final", "limit", "offset", "aggregate_functions_null_for_empty"}
	analyzerSettings = []string{"enable_analyzer", "allow_experimental_analyzer"}
)

var cheapEnough = []rewrite.Form{rewrite.StoredRows, rewrite.CandidateKeys, rewrite.TopKeys}

// StatesRead describes a statement without a session to package states. An error is a [states.Unfit], or a failure of the server.
func (p *Planner) StatesRead(ctx context.Context, d *Dependencies, stmt *statement.Statement, who policy.Identity, upstream *pool.Upstream) (states.Read, error) {
	if len(d.Tables) != 1 || !d.Tables[0].Traits().MergeTree || d.Tables[0].Partial() {
		return states.Read{}, states.Unfit("it does not read one MergeTree table, all of which this user may read")
	}
	if slices.ContainsFunc(d.plan.Tables, func(t Table) bool { return slices.Contains(cheapEnough, rewrite.Form(t.Form)) }) {
		return states.Read{}, states.Unfit("its form deduplicates few rows or none")
	}
	if d.plan.isLimited(ctx) {
		return states.Read{}, states.Unfit("their queries would count against this user's quota or limits")
	}
	// The proxy's own queries get the statement's SETTINGS as those of a request.
	own := *stmt
	own.Protocol, own.Settings = statement.Native, slices.Clone(stmt.Settings)
	for _, setting := range sqltext.Scan(stmt.SQL).Settings() {
		if setting.Param || setting.Default {
			return states.Read{}, states.Unfit("a parameter or DEFAULT gives one of its settings")
		}
		own.Settings = append(own.Settings, statement.Setting{Name: setting.Name, Value: setting.Value})
	}
	e, err := p.open(ctx, &own, who)
	if err != nil {
		return states.Read{}, err
	}
	isOff := func(name string) bool { return isNeutral(e.setting(name).Value) }
	isOld := func(name string) bool { return !e.setting(name).Unknown && isOff(name) }
	if _, dated := own.Setting("compatibility"); dated || slices.ContainsFunc(neededByStates, isOff) || slices.ContainsFunc(analyzerSettings, isOld) ||
		slices.ContainsFunc(hinderingStates, func(name string) bool { return !isOff(name) }) {
		return states.Read{}, states.Unfit("one of its settings changes what the proxy's own queries would return")
	}
	table := d.Tables[0]
	rule := who.Read(table.Name.Database, table.Name.Table)
	read := states.Read{
		SQL: stmt.SQL, Table: table, RowKey: table.RowKey(rule), Version: rule.Version,
		Changed: func(name string) bool { return name == "prefer_column_name_to_alias" && !isOff(name) },
		Ask: func(ctx context.Context, query catalog.Query) ([][]string, error) {
			query.Upstream = upstream
			return e.view.Ask(ctx, e.asStatement(query))
		},
		Exact: func(ctx context.Context, sql string) (string, []statement.Setting, error) {
			query := own
			query.SQL = sql
			return p.plainSQL(ctx, &query, who)
		},
	}
	if read.RowKey == nil { // every row stands alone
		read.RowKey = table.Key()
	}
	return read, e.checkRowPolicies(read)
}

// checkRowPolicies rules out one that could hide a key's new row from the checksums, while that row replaces a visible one.
func (e *environment) checkRowPolicies(read states.Read) error {
	e.request()
	if err := e.lookUp([]catalog.Name{read.Table.Name}); err != nil {
		return err
	}
	described, err := e.describe("SELECT 1 FROM " + read.Table.Name.SQL())
	for _, filter := range described.RowFilters {
		if !read.RowKey.HasColumns(filter.Columns) {
			return states.Unfit("this user has a row policy on columns outside the key")
		}
	}
	return err
}

// plainSQL makes a query of the proxy's own exact, without a cheaper form.
func (p *Planner) plainSQL(ctx context.Context, stmt *statement.Statement, who policy.Identity) (string, []statement.Setting, error) {
	e, err := p.open(ctx, stmt, who)
	if err != nil {
		return "", nil, err
	}
	request := e.request()
	request.Cheaper = nil
	result, err := rewrite.Exact(request)
	if err != nil {
		return "", nil, err
	}
	plan := e.newPlan(result, ByFinder)
	if !plan.Keepable {
		return "", nil, states.Unfit("its states cannot be read exactly")
	}
	return plan.SQL, plan.Settings, nil
}
