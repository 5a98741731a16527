package catalog

import (
	"cmp"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
)

const noUUID = "00000000-0000-0000-0000-000000000000"

// argument is the tokens from first up to, but without, end.
type argument struct{ first, end int }

// readDefinition fills in what follows from the engine clause and the CREATE query.
func (t *Table) readDefinition() {
	kind := engine.Of(t.Engine)
	t.Family, t.Replicated = kind.Family, kind.Replicated
	if t.Engine == "MaterializedView" {
		t.Target = t.viewTarget()
		return
	}
	text := sqltext.Scan(t.EngineFull)
	args := arguments(text, 1)
	if t.Replicated && len(args) >= 2 && text.At(args[0].first).Kind == sqltext.String && text.At(args[1].first).Kind == sqltext.String {
		args = args[2:]
	}
	for _, arg := range args {
		t.EngineArgs = append(t.EngineArgs, text.SQL[text.At(arg.first).Start:text.At(arg.end-1).End])
	}
	t.Settings = map[string]string{}
	for _, setting := range text.Settings() {
		t.Settings[setting.Name] = setting.Value
	}
	t.readTarget(text, args)
}

// arguments splits the list in the brackets that open at token open.
func arguments(text *sqltext.Text, open int) []argument {
	if !text.Is(open, "(") {
		return nil
	}
	var args []argument
	first, end := open+1, text.Closing(open)
	for i := first; i <= end; i++ {
		switch {
		case text.IsAny(i, "(", "[", "{"):
			i = text.Closing(i)
		case i > first && (i == end || text.Is(i, ",")):
			args = append(args, argument{first, i})
			first = i + 1
		}
	}
	return args
}

func (t *Table) readTarget(text *sqltext.Text, args []argument) {
	// Only a lone name or string counts: not an expression, nor a named collection's key = value.
	names := make([]string, 0, len(args))
	for _, arg := range args {
		if arg.end != arg.first+1 {
			break
		}
		names = append(names, text.Value(arg.first))
	}
	switch {
	case t.Engine == "Distributed" && len(names) >= 3:
		t.Cluster, t.Target = names[0], Name{names[1], names[2]}
		if len(args) > 3 {
			t.ShardingKey = t.EngineArgs[3]
		}
	case t.Engine == "Buffer" && len(names) >= 2 && names[1] != "", t.Engine == "Alias" && len(names) == 2:
		t.Target = Name{cmp.Or(names[0], t.Database), names[1]}
	case t.Engine == "Alias" && len(names) == 1:
		t.Target = Name{t.Database, names[0]}
		if database, table, qualified := strings.Cut(names[0], "."); qualified {
			t.Target = Name{database, table}
		}
	case t.Engine == "Merge" && len(names) == 2:
		t.Children = &Pattern{Database: names[0], Table: names[1]}
	case t.Engine == "Merge" && len(args) == 2 && text.Is(args[0].first, "REGEXP") && args[0].end == args[0].first+4 && args[1].end == args[1].first+1:
		t.Children = &Pattern{Database: text.Value(args[0].first + 2), DatabaseIsRegexp: true, Table: text.Value(args[1].first)}
	}
}

// viewTarget looks for TO before the view's columns, engine or query.
func (t *Table) viewTarget() Name {
	if t.CreateQuery == "" {
		return Name{}
	}
	text := sqltext.Scan(t.CreateQuery)
	const afterName = 6 // CREATE MATERIALIZED VIEW database . name
	for i := afterName; i < len(text.Tokens) && !text.IsAny(i, "(", "ENGINE", "AS"); i++ {
		if text.Is(i, "TO") && !text.Is(i-1, ".") && text.Is(i+2, ".") {
			return Name{text.Value(i + 1), text.Value(i + 3)}
		}
	}
	if t.UUID == noUUID {
		return Name{t.Database, ".inner." + t.Name}
	}
	return Name{t.Database, ".inner_id." + t.UUID}
}
