package reads

import (
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// Plan is what to send, and why. Its slices are shared and must not be modified.
type Plan struct {
	SQL string
	// Settings are added to the request's, and win over those of the same name.
	Settings []statement.Setting
	// Tables has every table that the statement reads, eventual ones too.
	Tables []Table
	// Latest are the replicated tables that must be up to date on the server that answers.
	Latest []replicas.Table
	// Window is how old an answer may be. It is zero unless every table has a
	// window, and the answer is whole and depends on nothing else.
	Window time.Duration
	// Validator stands for the caller's grants and row policies. It is set with Window.
	Validator answers.Validator
	// Unkept says why a read of a table with a window has none.
	Unkept Unkept
	// Keepable is set for an exact read whose rules let a check of its [Dependencies] stand in for running it.
	Keepable bool
	// MovingTime is set if every table's rule lets a time range move within the window.
	MovingTime bool
	// Timezone is that of a time in the statement which names none.
	Timezone string
	// Consulted are the settings that the plan rests on.
	Consulted map[string]rewrite.Setting
	// Missing are the tables that are not there, or that the caller cannot see.
	Missing []catalog.Name
	Path    Path

	volatile     bool
	cheaperForms []Use
	estimates    []*estimate
	catalog      *catalog.Catalog
	view         *catalog.View
	basis        *basis
	began        time.Time
	// These are the statement's, with its session's.
	user, database string
	settings       map[string]string
}

// Path is what settled which tables a statement reads. It is a metric label.
type Path string

// The paths, from the cheapest to the most expensive.
const (
	Cached   Path = "cached" // an earlier statement of the same shape
	ByFinder Path = "finder" // alone, for a statement that can read no table or needs nothing
	ByParser Path = "parser" // which agreed with the finder
	ByServer Path = "server" // because the parser failed or disagreed, or the finder was in doubt
)

// Table tells what was done about one table.
type Table struct {
	Name      string // database.table; empty for one that the proxy could not find in the text
	Caller    string
	Freshness string
	Line      int  // of the rule; 0 for a default or a hint
	Hinted    bool // the statement's hint decided
	// Strategy and Form are empty if the reference was left as it was.
	Strategy, Form string
	Reason         string
	// WhyPlain has a line for each thing that kept a cheaper form from the read.
	WhyPlain string
	// Unsupported is the reason of a refusal that the rule waived, and Remedy is that refusal's.
	Unsupported, Remedy string
}

func (e *environment) newPlan(result *rewrite.Result, path Path) Plan {
	plan := Plan{SQL: result.SQL, Path: path, Consulted: e.basis.settings, estimates: e.basis.estimates}
	plan.Latest = replicas.TablesOf(result.Reads)
	for _, setting := range result.Settings {
		plan.Settings = append(plan.Settings, statement.Setting(setting))
	}
	listed := map[Table]bool{}
	for _, read := range result.Reads {
		table := Table{
			Name: read.Table.String(), Caller: read.Rule.Caller, Freshness: read.Rule.Freshness.String(),
			Line: read.Rule.Line, Hinted: read.Rule.Hinted, Strategy: string(read.Strategy), Form: string(read.Form), Reason: read.Reason,
		}
		for _, obstacle := range read.Obstacles {
			table.WhyPlain += obstacle.String() + "\n"
		}
		if read.Passed != nil {
			table.Unsupported, table.Remedy = read.Passed.Reason, read.Passed.Remedy
		}
		if !listed[table] {
			listed[table] = true
			plan.Tables = append(plan.Tables, table)
		}
	}
	for _, name := range e.basis.reach.Names {
		if e.basis.visible[name] == nil && e.basis.hidden[name] == nil {
			plan.Missing = append(plan.Missing, name)
		}
	}
	plan.chooseWindow(result)
	plan.Keepable = slices.ContainsFunc(result.Reads, paysForExactness) && !slices.ContainsFunc(result.Reads, func(r rewrite.Read) bool {
		return r.Passed != nil || r.Strategy != "" && r.Rule.Strategy != policy.StrategyAuto
	})
	plan.volatile, plan.cheaperForms = result.Volatile, cheaperFormsOf(result.Reads)
	return plan
}

// paysForExactness is also true of a table that the client reads with FINAL itself.
func paysForExactness(r rewrite.Read) bool {
	return r.Rule.Freshness != policy.Eventual && (r.Strategy != "" || engine.Of(r.Engine).Collapses())
}

func (p *Plan) chooseWindow(result *rewrite.Result) {
	some := func(is func(rewrite.Read) bool) bool { return slices.ContainsFunc(result.Reads, is) }
	switch {
	case !some(func(r rewrite.Read) bool { return r.Rule.Freshness.Window() > 0 }):
	case some(func(r rewrite.Read) bool { return r.Passed != nil }):
		p.Unkept = NotExact
	case some(func(r rewrite.Read) bool { return r.Rule.Freshness.Window() == 0 }):
		p.Unkept = OtherTable
	case result.Volatile:
		p.Unkept = Volatile
	default:
		strictest := policy.Eventual
		for _, read := range result.Reads {
			strictest = min(strictest, read.Rule.Freshness)
		}
		p.Window, p.MovingTime = strictest.Window(), !some(func(r rewrite.Read) bool { return !r.Rule.MovingTime })
	}
}

// waive lets the statement go although a table of it was not found.
func (p *Plan) waive(rule policy.Read, missed *statement.Refusal) {
	p.Tables = append(p.Tables, Table{
		Caller: rule.Caller, Freshness: rule.Freshness.String(), Line: rule.Line,
		Reason: missed.Cause, Unsupported: missed.Reason, Remedy: missed.Remedy,
	})
	p.Keepable = false
	if p.Window > 0 {
		p.Window, p.Unkept = 0, NotExact
	}
}

// Observe takes what running the plan cost, which decides when its form is chosen anew.
func (p *Plan) Observe(elapsed time.Duration, rowsRead uint64) {
	for _, e := range p.estimates {
		e.observe(elapsed, rowsRead)
	}
}
