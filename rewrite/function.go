package rewrite

import (
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// identifyFunction follows a table function to the tables that it reads.
func (d *document) identifyFunction(r *reference) {
	source := r.source
	name := d.name(source.Name)
	if source.Database != finder.None {
		name = ""
	}
	switch name {
	case "view", "viewIfPermitted", "viewExplain": // their queries are SELECTs like any other
	case "merge":
		d.identifyMerge(r)
	case "loop":
		if table, _, ok := d.tableArguments(r, source.Args); ok {
			r.looped = true
			d.identifyTable(r, table)
		}
	case "cluster", "clusterAllReplicas", "remote", "remoteSecure":
		d.identifyRemote(r, name)
	case "eval":
		d.declineFunction(name)
	default:
		if len(d.viewArguments(source)) > 0 || source.Database != finder.None {
			d.identifyTable(r, d.viewName(source))
		}
		if r.table == nil || r.table.Engine != "View" {
			*r, d.result.Volatile = reference{source: source}, true
			return
		}
		r.from = compose("%s(%s)", r.from, d.argumentList(source))
	}
}

// functionLeaves follows a table that was created AS a table function. It
// reports false if the function reads no table.
func (d *document) functionLeaves(table *Table, f front, via route) (leaves []*leaf, reads bool) {
	unseen := func(why *Refusal) []*leaf {
		rule := d.ruleOf(table.Name)
		return []*leaf{unseenLeaf(f.behind(table, rule).shown, f.tighten(rule), why)}
	}
	call := table.function()
	if call == "" {
		return unseen(unseenTable()), true
	}
	body := d.nested("SELECT * FROM "+call, finder.Parse, nil)
	if body.front = f.behind(table, d.ruleOf(table.Name)); len(body.Sources) == 0 {
		return nil, true
	}
	r := body.identify(body.Sources[0])
	switch {
	case r.table == nil:
		return nil, false
	case r.looped:
		obscure(r.leaves, &Refusal{Reason: "table_function", Cause: "it repeats another table without end", Remedy: "Call loop() in the statement"})
		return r.leaves, true
	case r.table.Engine == "":
		return r.leaves, true
	}
	same := *r.table
	same.Name, same.Hidden = table.Name, table.Hidden
	return d.leaves(&same, f, via), true
}

func (d *document) argumentList(source *finder.Source) fragment {
	var args []fragment
	for _, arg := range source.Args {
		args = append(args, d.edited(arg))
	}
	return join(args, ", ")
}

func (d *document) declineFunction(name string) {
	d.declineStatement("table_function", "the proxy cannot tell which tables "+name+"() reads", "Give it plain names or strings, or read the tables themselves")
}

// constant returns the value of an argument that is a name, a string, a
// parameter or currentDatabase().
func (d *document) constant(arg finder.Span, s *finder.Select) (string, bool) {
	switch {
	case d.IsAny(arg.First, "currentDatabase", "database", "current_database", "schema") && arg.End-arg.First == 3:
		return d.Database, true
	case arg.Empty() || d.After(arg.First) != arg.End || d.IsAny(arg.First, "(", "["):
		return "", false
	}
	return d.name(arg.First), !d.IsName(arg.First) || !d.isAlias(s, d.Value(arg.First))
}

func (d *document) identifyMerge(r *reference) {
	args, s := r.source.Args, r.source.Select
	pattern, known := Pattern{Database: d.Database}, len(args) == 1
	if len(args) == 2 {
		database := args[0]
		if d.Is(database.First, "REGEXP") && d.Is(database.First+1, "(") && d.After(database.First+1) == database.End {
			pattern.DatabaseIsRegexp, database = true, d.Inside(database.First+1)
		}
		if pattern.Database, known = d.constant(database, s); pattern.Database == "" && !pattern.DatabaseIsRegexp {
			pattern.Database = d.Database
		}
	}
	if known {
		pattern.Table, known = d.constant(args[len(args)-1], s)
	}
	if !known || s.Remote {
		d.declineFunction("merge")
		return
	}
	d.identifyMadeUp(r, &Table{Engine: "Merge", Children: &pattern})
}

// identifyMadeUp treats a table function as the table with the same engine.
func (d *document) identifyMadeUp(r *reference, table *Table) {
	r.table, r.from, r.leaves = table, d.edited(r.source.Primary), d.leaves(table, d.front, route{})
	for _, l := range r.leaves {
		for _, column := range l.table.Columns {
			if !table.has(column.Name) {
				table.Columns = append(table.Columns, column)
			}
		}
	}
}

func (d *document) identifyRemote(r *reference, function string) {
	args := r.source.Args
	if len(args) == 1 && d.At(args[0].First).Kind == sqltext.String { // it reads system.one
		d.result.Volatile = true
		return
	}
	if len(args) < 2 {
		d.declineFunction(function)
		return
	}
	name, rest, ok := d.tableArguments(r, args[1:])
	switch {
	case !ok:
	case isServerDatabase(name.Database):
		d.result.Volatile = true
	case function == "clusterAllReplicas":
		d.identifyMadeUp(r, &Table{Engine: "Distributed", Target: name})
		obscure(r.leaves, &Refusal{Reason: "remote_table", Cause: "it is read once from every replica", Remedy: "Read it through a Distributed table or cluster(), or make it eventual"})
	case function != "cluster":
		d.result.Volatile = true
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(name, d.front.tighten(d.ruleOf(name)), onAnotherServer())}
	default:
		table := &Table{Engine: "Distributed", Target: name}
		table.Cluster, _ = d.constant(args[0], r.source.Select)
		if len(rest) == 1 {
			for i := rest[0].First; i < rest[0].End; i++ {
				d.value(i)
			}
			table.ShardingKey = d.Spelling(rest[0])
		}
		d.identifyMadeUp(r, table)
	}
}

// generators read no table.
var generators = strings.Fields("view numbers numbers_mt zeros zeros_mt values generateRandom generateSeries generate_series null")

// tableArguments reads `table`, `database.table` or `database, table`. It
// reports false, and declines if it must, where no such name comes first.
func (d *document) tableArguments(r *reference, args []finder.Span) (name Name, rest []finder.Span, ok bool) {
	s := r.source.Select
	if len(args) > 0 && !args[0].Empty() {
		parts := d.Split(args[0], ".")
		first, known := d.constant(parts[0], s)
		switch {
		case len(parts) == 2 && known:
			name.Database, rest = first, args[1:]
			name.Table, ok = d.constant(parts[1], nil)
		case len(parts) > 1:
		case !known && d.IsAny(args[0].First, generators...):
			d.result.Volatile = true
			return Name{}, nil, false
		case strings.Contains(first, ".") && d.At(args[0].First).Kind != sqltext.QuotedName && !d.Is(r.source.Name, "loop"):
			name.Database, name.Table, _ = strings.Cut(first, ".")
			rest, ok = args[1:], known
		case len(args) > 1 && known:
			name.Database, rest = first, args[2:]
			name.Table, ok = d.constant(args[1], s)
		default:
			name.Table, ok = first, known
		}
	}
	if !ok {
		d.declineFunction(d.Value(r.source.Name))
	}
	if name.Database == "" {
		name.Database = d.Database
	}
	return name, rest, ok
}
