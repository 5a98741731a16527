package ddl

import "chproxy-dedup/internal/sql/sqltext"

// Object is a table or a database as a statement names it.
type Object struct {
	// Database is zero if the statement leaves it to the session. Table is zero for a whole database.
	Database, Table sqltext.Name
}

// Effect is what a statement may change.
type Effect struct {
	// Targets may have other rows afterwards, and with Redefines other definitions.
	Targets   []Object
	Redefines bool
	// Sources may feed another materialized view afterwards. Any name in the view's query may be one.
	Sources []Object
	// Rights are users, roles, grants, profiles, quotas and row policies.
	Rights bool
	// Server stands for anything at all, as after CREATE FUNCTION or RESTORE.
	Server bool
	// KeepsExisting is set by IF NOT EXISTS.
	KeepsExisting bool
	// DropsTemporary tells that a target without a database is the session's temporary table, if it has one of that name.
	DropsTemporary bool
	// OnCluster tells that each server may have another default database.
	OnCluster bool
	// InSteps tells that one step may have taken effect although a later one failed.
	InSteps bool
	// Parallel is set by PARALLEL WITH.
	Parallel bool
}

// EffectOf returns the zero value for a statement that changes nothing outside its session.
func EffectOf(text *sqltext.Text) Effect {
	var effect Effect
	first := 0
	for i := 0; i < len(text.Tokens); i = text.Closing(i) + 1 {
		if text.Is(i, "PARALLEL") && text.Is(i+1, "WITH") {
			(&reader{text, first, i, &effect}).statement()
			first, effect.InSteps, effect.Parallel = i+2, true, true
		}
	}
	(&reader{text, first, len(text.Tokens), &effect}).statement()
	if effect.Parallel {
		effect.KeepsExisting, effect.DropsTemporary = false, false
	}
	return effect
}

// reader adds the effect of the statement in the tokens from at up to end.
type reader struct {
	*sqltext.Text
	at, end int
	effect  *Effect
}

// take consumes the words if they come next.
func (r *reader) take(words ...string) bool {
	for i, word := range words {
		if r.at+i >= r.end || !r.Is(r.at+i, word) {
			return false
		}
	}
	r.at += len(words)
	return true
}

func (r *reader) takeAny(words ...string) bool {
	if r.at >= r.end || !r.IsAny(r.at, words...) {
		return false
	}
	r.at++
	return true
}

// seek consumes all up to and with the words, or else nothing.
func (r *reader) seek(words ...string) bool {
	from := r.at
	for ; r.at < r.end; r.at++ {
		if r.take(words...) {
			return true
		}
	}
	r.at = from
	return false
}

// has is seek that consumes nothing.
func (r reader) has(words ...string) bool { return r.seek(words...) }

func (r *reader) name() (name sqltext.Name, ok bool) {
	switch {
	case r.at >= r.end:
		return name, false
	case r.IsNameParam(r.at):
		name = sqltext.Name{Text: r.Value(r.at + 1), Param: true}
		r.at = r.Closing(r.at)
	case r.IsName(r.at), r.At(r.at).Kind == sqltext.String:
		name.Text = r.Value(r.at)
	default:
		return name, false
	}
	r.at++
	return name, true
}

func (r *reader) table() (table Object, ok bool) {
	if table.Table, ok = r.name(); ok && r.take(".") {
		table.Database = table.Table
		table.Table, ok = r.name()
	}
	return table, ok
}

// allTables consumes the rest, and returns each name in it.
func (r *reader) allTables() (tables []Object) {
	for r.at < r.end {
		if table, ok := r.table(); ok {
			tables = append(tables, table)
		} else {
			r.at++
		}
	}
	return tables
}

// targets reads names for as long as one of the separators follows.
func (r *reader) targets(ofDatabases bool, separators ...string) {
	for more := true; more; more = r.takeAny(separators...) {
		if r.take("IF", "NOT", "EXISTS") {
			r.effect.KeepsExisting = true
		}
		r.take("IF", "EXISTS")
		r.take("IF", "EMPTY")
		target, ok := r.table()
		if !ok {
			return
		}
		if ofDatabases {
			target = Object{Database: target.Table}
		}
		r.effect.Targets = append(r.effect.Targets, target)
	}
}

func (r *reader) statement() {
	effect := r.effect
	if r.has("ON", "CLUSTER") {
		effect.OnCluster, effect.InSteps = true, true
	}
	switch {
	case r.takeAny("GRANT", "REVOKE"):
		effect.Rights = true
	case r.take("RESTORE"), r.take("EXECUTE", "AS"):
		effect.Server, effect.InSteps = true, true
	case r.take("SYSTEM"):
		effect.Server = effect.Server || r.take("RELOAD") && !r.takeAny("DICTIONARY", "DICTIONARIES")
		effect.Targets = append(effect.Targets, r.allTables()...)
	case r.take("UPDATE"), r.take("DELETE", "FROM"), r.take("OPTIMIZE", "TABLE"):
		r.targets(false)
	case r.take("TRUNCATE"):
		ofDatabase := r.take("ALL", "TABLES", "FROM") || r.take("TABLES", "FROM") || r.take("DATABASE")
		if !r.take("TEMPORARY", "TABLE") {
			r.take("TABLE")
			r.targets(ofDatabase, ",")
		}
	case r.take("ALTER", "TABLE"):
		r.alterTable()
	case r.takeAny("CREATE", "ATTACH", "REPLACE", "ALTER", "DROP", "DETACH", "UNDROP", "RENAME", "EXCHANGE", "MOVE"):
		r.definition(r.at - 1)
	}
}

func (r *reader) definition(verb int) {
	effect := r.effect
	r.take("OR", "REPLACE")
	if r.IsAny(r.at, "DEFINER", "SQL") && r.seek("VIEW") {
		r.at--
		if r.Is(r.at-1, "MATERIALIZED") {
			r.at--
		}
	}
	feedsView := r.take("MATERIALIZED")
	r.takeAny("LIVE", "WINDOW", "UNIQUE")
	switch {
	case r.takeAny("USER", "ROLE", "ROW", "MASKING", "POLICY", "QUOTA", "SETTINGS", "PROFILE"):
		effect.Rights = true
	case r.takeAny("FUNCTION", "NAMED"):
		effect.Server = true
	case r.take("INDEX") && r.seek("ON"):
		r.take("TABLE")
		effect.Redefines = true
		r.targets(false)
	case r.takeAny("TABLE", "TABLES", "VIEW", "DICTIONARY", "DICTIONARIES", "DATABASE"):
		effect.Redefines, effect.DropsTemporary = true, r.Is(verb, "DROP")
		r.targets(r.Is(r.at-1, "DATABASE"), separators(r.Text, verb)...)
		effect.InSteps = effect.InSteps || r.IsAny(verb, "RENAME", "EXCHANGE") && len(effect.Targets) > 2
	}
	if feedsView {
		effect.Sources = append(effect.Sources, r.allTables()...)
	}
}

// separators stand between the targets of a verb. The TO of a materialized view is none.
func separators(text *sqltext.Text, verb int) []string {
	if text.IsAny(verb, "RENAME", "EXCHANGE") {
		return []string{",", "TO", "AND"}
	}
	return []string{","}
}

func (r *reader) alterTable() {
	effect := r.effect
	altered, ok := r.table()
	if !ok {
		return
	}
	effect.Targets = append(effect.Targets, altered)
	for i := r.at; i < r.end; i++ {
		if r.IsAny(i, "ADD", "MODIFY", "RENAME", "RESET", "REMOVE", "COMMENT", "ALTER") ||
			r.Is(i, "DROP") && !r.IsAny(i+1, "PARTITION", "PART", "DETACHED") {
			effect.Redefines = true
		}
	}
	if query := *r; query.seek("MODIFY", "QUERY") {
		effect.Sources = append(effect.Sources, query.allTables()...)
	}
	for r.seek("TO", "TABLE") {
		if moved, ok := r.table(); ok {
			effect.Targets = append(effect.Targets, moved)
			if moved.Database.Text == "" {
				effect.Targets = append(effect.Targets, Object{altered.Database, moved.Table})
			}
		}
	}
}
