package reads

import (
	"context"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

// setByLookup are the settings that the server changes for the query that reads a profile.
var setByLookup = []string{
	"default_format", "enable_producing_buckets_out_of_order_in_aggregation", "group_by_two_level_threshold", "group_by_two_level_threshold_bytes",
}

// OutsideSession returns the statement as it would be sent without its session, or nil unless the server
// confirms that the session has no state: no temporary table, and no setting or parameter of its own.
func (p *Plan) OutsideSession(ctx context.Context, stmt *statement.Statement, text *sqltext.Text) *statement.Statement {
	if stmt.Session == nil {
		return stmt
	}
	// A connection of the native protocol has a session only once it has state.
	if stmt.Protocol != statement.HTTP {
		return nil
	}
	session, err := stmt.Context(ctx)
	profile := p.basis.server
	// After SET ROLE NONE, the catalog's view has the default roles.
	if err != nil || session.Masked || len(session.TemporaryTables) > 0 || len(session.Login.Roles) == 0 && len(profile.Roles()) > 0 {
		return nil
	}
	for name, value := range session.Settings {
		_, requested := stmt.Setting(name)
		// The analyzer shows any limit and offset as 0. The database is a setting since 26.8, and is carried over below.
		if own := profile.Settings[name]; !requested && name != "database" && (!own.Changed || own.Value != value || name == "limit" || name == "offset") {
			return nil
		}
	}
	for name, setting := range profile.Settings {
		if _, has := session.Settings[name]; setting.Changed && !has && !slices.Contains(setByLookup, name) {
			return nil
		}
	}
	for _, placeholder := range text.Placeholders() {
		if value, _, err := stmt.Param(ctx, placeholder.Name); err != nil || value != stmt.Params[placeholder.Name] {
			return nil
		}
	}
	plain := *stmt
	plain.Session, plain.Login, plain.Database = nil, session.Login, session.Database
	return &plain
}
