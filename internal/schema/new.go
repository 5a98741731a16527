package schema

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
)

// New completes a table from what system.tables and system.columns say of it: it fills in the engine's
// arguments, the settings and the tables beneath. The result, and any copy's definition and columns, must not be modified.
func New(listed Table) *Table {
	t := &listed
	t.parse = sync.OnceValue(t.parseDefinition)
	t.parseKeys = sync.OnceValues(func() (keys.Key, keys.Key) {
		return slices.Clip(keys.Parse(t.SortingKey)), slices.Clip(keys.Parse(t.PartitionKey))
	})
	if t.Engine == "MaterializedView" {
		t.Target = t.viewTarget()
		return t
	}
	clause := ddl.ParseEngine(t.EngineFull)
	// The server lists ENGINE = Remote('other:9000', shop, orders) as Distributed.
	if engine.Of(clause.Name).Source == engine.OtherServer {
		t.Engine = clause.Name
	}
	t.Settings, t.EngineArgs = clause.Settings, nil
	for _, arg := range clause.Args {
		t.EngineArgs = append(t.EngineArgs, arg.SQL)
	}
	t.readTarget(clause.Args)
	return t
}

// Equal reports whether two tables are defined alike.
func (t *Table) Equal(other *Table) bool {
	a, b := *t, *other
	a.parse, b.parse = nil, nil
	a.parseKeys, b.parseKeys = nil, nil
	return reflect.DeepEqual(a, b)
}

func (t *Table) readTarget(args []ddl.Argument) {
	// Only a lone name or string counts: not an expression, nor a named collection's key = value.
	var names []string
	for _, arg := range args {
		if arg.Kind == sqltext.End {
			break
		}
		names = append(names, arg.Value)
	}
	switch {
	case t.Engine == "Distributed" && len(names) >= 3:
		t.Cluster, t.Target = names[0], Name{names[1], names[2]}
		if len(args) > 3 {
			t.ShardingKey = args[3].SQL
		}
	case t.Engine == "Buffer" && len(names) >= 2 && names[1] != "", t.Engine == "Alias" && len(names) == 2:
		t.Target = Name{cmp.Or(names[0], t.Name.Database), names[1]}
	case t.Engine == "Alias" && len(names) == 1:
		t.Target = Name{t.Name.Database, names[0]}
		if database, table, qualified := strings.Cut(names[0], "."); qualified {
			t.Target = Name{database, table}
		}
	case t.Engine == "Merge" && len(names) == 2:
		t.Children = &Pattern{Database: names[0], Table: names[1]}
	case t.Engine == "Merge" && len(args) == 2 && args[1].Kind != sqltext.End && strings.EqualFold(args[0].Function, "REGEXP"):
		t.Children = &Pattern{Database: args[0].Value, DatabaseIsRegexp: true, Table: args[1].Value}
	}
}

const noUUID = "00000000-0000-0000-0000-000000000000"

func (t *Table) viewTarget() Name {
	switch declared := t.Declared(); {
	case t.Definition == "":
		return Name{}
	case declared.ToTable != "":
		return Name{declared.ToDatabase, declared.ToTable}
	case t.UUID == noUUID:
		return Name{t.Name.Database, ".inner." + t.Name.Table}
	}
	return Name{t.Name.Database, ".inner_id." + t.UUID}
}
