package exact

import (
	"cmp"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// identifyFunction follows a table function to the tables that it reads.
func (rs *resolver) identifyFunction(r *reference) {
	name := rs.name(r.source.Name)
	source, _ := engine.Function(name)
	if rs.callsView(r.source) {
		rs.identifyView(r)
		return
	}
	switch source {
	case engine.Query: // a SELECT like any other
	case engine.Children:
		rs.identifyMerge(r)
	case engine.Repeated:
		if table, _, ok := rs.tableArguments(r, r.source.Args); ok {
			r.looped = true
			rs.identifyTable(r, table)
		}
	case engine.Target, engine.AllReplicas, engine.OtherServer:
		rs.identifyRemote(r, source)
	case engine.Opaque:
		rs.declineFunction(name)
	default:
		rs.result.Volatile = true
	}
}

// callsView reports whether a call in FROM is of no table function that the proxy knows.
func (d *document) callsView(source *syntax.Source) bool {
	_, known := engine.Function(d.name(source.Name))
	return !known || !source.Database.Absent()
}

// identifyView takes a call for that of a parameterised view. If there is none, a name without a
// database may be a table function of a newer server.
func (rs *resolver) identifyView(r *reference) {
	source, name := r.source, rs.viewName(r.source)
	if rs.identifyTable(r, name); r.table != nil && (r.table.IsView() || r.table.Engine == "") {
		r.from = compose("%s(%s)", r.from, rs.argumentList(source))
		return
	}
	*r, rs.result.Volatile = reference{source: source}, true
	if source.Database.Absent() && name.Table == rs.name(source.Name) {
		cause := sqltext.QuoteName(name.Table) + " is neither a table function that the proxy knows, nor a view that this user can see"
		rs.declineStatement(ReasonTableFunction, cause, "Check the name, or read the tables themselves")
	}
}

// functionLeaves follows a table that was created AS a table function. It
// reports false if the function reads no table.
func (rs *resolver) functionLeaves(table *Table, f front, via route) (leaves []*leaf, reads bool) {
	unseen := func(why *Refusal) []*leaf {
		rule := rs.ruleOf(table.Name)
		return []*leaf{unseenLeaf(f.behind(table, rule).shown, f.tighten(rule), why)}
	}
	call := table.Declared().Function
	if call == "" {
		return unseen(unseenTable()), true
	}
	body := rs.nested("SELECT * FROM "+call, syntax.Parse, nil)
	if body.front = f.behind(table, rs.ruleOf(table.Name)); len(body.bound.Sources) == 0 {
		return nil, true
	}
	r := body.resolve().identify(body.bound.Sources[0])
	switch {
	case r.table == nil:
		return nil, false
	case r.looped:
		obscure(r.leaves, &Refusal{
			Reason: ReasonTableFunction,
			Cause:  "it repeats another table without end",
			Remedy: "Call loop() in the statement",
		})
		return r.leaves, true
	case r.table.Engine == "":
		return r.leaves, true
	}
	same := *r.table
	same.Name, same.Hidden = table.Name, table.Hidden
	return rs.leaves(&same, f, via), true
}

func (rs *resolver) argumentList(source *syntax.Source) fragment {
	var args []fragment
	for _, arg := range source.Args {
		args = append(args, rs.Edited(arg.Outer))
	}
	return join(args, ", ")
}

func (rs *resolver) declineFunction(name string) {
	rs.declineStatement(ReasonTableFunction, "the proxy cannot tell which tables "+name+"() reads",
		"Give it plain names or strings, or read the tables themselves")
}

func (rs *resolver) identifyMerge(r *reference) {
	args, s := r.source.Args, r.source.Select
	pattern, known := Pattern{Database: rs.Database}, len(args) == 1
	if len(args) == 2 {
		database := args[0]
		if database.Kind == syntax.Call && strings.EqualFold(database.Name, "REGEXP") && len(database.Args) == 1 {
			pattern.DatabaseIsRegexp, database = true, database.Args[0]
		}
		if pattern.Database, known = rs.constant(database, s); pattern.Database == "" && !pattern.DatabaseIsRegexp {
			pattern.Database = rs.Database
		}
	}
	if known {
		pattern.Table, known = rs.constant(args[len(args)-1], s)
	}
	if !known || s.Remote {
		rs.declineFunction("merge")
		return
	}
	rs.identifyMadeUp(r, &Table{Engine: "Merge", Children: &pattern})
}

// identifyMadeUp treats a table function as the table with the same engine.
func (rs *resolver) identifyMadeUp(r *reference, table *Table) {
	r.table, r.from, r.leaves = table, rs.Edited(r.source.Primary), rs.leaves(table, rs.front, route{})
	for _, l := range r.leaves {
		for _, column := range l.table.Columns {
			if !table.Has(column.Name) {
				table.Columns = append(table.Columns, column)
			}
		}
	}
}

func (rs *resolver) identifyRemote(r *reference, source engine.Source) {
	args := r.source.Args
	if len(args) == 1 && args[0].Kind == syntax.String { // it reads system.one
		rs.result.Volatile = true
		return
	}
	if len(args) < 2 {
		rs.declineFunction(rs.name(r.source.Name))
		return
	}
	name, rest, ok := rs.tableArguments(r, args[1:])
	switch {
	case !ok:
	case isServerDatabase(name.Database):
		rs.result.Volatile = true
	case source == engine.AllReplicas:
		rs.identifyMadeUp(r, &Table{Engine: "Distributed", Target: name})
		obscure(r.leaves, &Refusal{
			Reason: ReasonRemoteTable,
			Cause:  "it is read once from every replica",
			Remedy: "Read it through a Distributed table or cluster(), or make it eventual",
		})
	case source == engine.OtherServer:
		rs.result.Volatile = true
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(name, rs.front.tighten(rs.ruleOf(name)), onAnotherServer())}
	default:
		table := &Table{Engine: "Distributed", Target: name}
		if cluster, known := rs.constant(args[0], r.source.Select); known {
			table.Cluster = cluster
		}
		if len(rest) == 1 {
			table.ShardingKey = rs.bound.Spelling(rest[0].Span)
		}
		rs.identifyMadeUp(r, table)
	}
}

// readsNoTable reports whether a call is of a table function that needs no care beyond that of its own SELECTs.
func readsNoTable(call *syntax.Expr) bool {
	source, _ := engine.Function(call.Name)
	return call.Kind == syntax.Call && !call.Operator && (!source.ReadsTables() || source == engine.Query)
}

// tableArguments reads `table`, `database.table` or `database, table`. It
// reports false, and declines if it must, where no such name comes first.
func (rs *resolver) tableArguments(r *reference, args []*syntax.Expr) (name Name, rest []*syntax.Expr, ok bool) {
	s, function := r.source.Select, rs.name(r.source.Name)
	if len(args) > 0 {
		switch first, known := rs.constant(args[0], s); {
		case args[0].Kind == syntax.Identifier && len(args[0].Path) == 2:
			name = Name{Database: first, Table: rs.name(args[0].Path[1])}
			rest, ok = args[1:], !rs.isAlias(s, first)
		case !known && readsNoTable(args[0]):
			rs.result.Volatile = true
			return Name{}, nil, false
		case !known:
		case strings.Contains(first, ".") && (args[0].Kind != syntax.Identifier || args[0].Path[0].Param) && !strings.EqualFold(function, "loop"):
			name.Database, name.Table, _ = strings.Cut(first, ".")
			rest, ok = args[1:], true
		case len(args) > 1:
			name.Database, rest = first, args[2:]
			name.Table, ok = rs.constant(args[1], s)
		default:
			name.Table, ok = first, true
		}
	}
	if !ok {
		rs.declineFunction(function)
	}
	name.Database = cmp.Or(name.Database, rs.Database)
	return name, rest, ok
}
