package reads

import (
	"slices"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/rewrite"
)

// Shortcut is a way to an exact answer other than the plain form. A cheaper form goes by its own name.
type Shortcut = rewrite.Form

// The shortcuts that are no form.
const (
	KeptAnswer Shortcut = "kept_answer"
	KeptStates Shortcut = "kept_states"
)

// shortcutsOff is an immutable list of those that are turned off. The empty one is nil.
type shortcutsOff struct {
	table    catalog.Name
	shortcut Shortcut
	next     *shortcutsOff
}

func (off *shortcutsOff) has(table catalog.Name, shortcut Shortcut) bool {
	for ; off != nil; off = off.next {
		if off.table == table && off.shortcut == shortcut {
			return true
		}
	}
	return false
}

// TurnOff keeps a shortcut from a table for as long as the planner lives.
// No plan that is issued after it returns uses the shortcut, not even a cached one.
func (p *Planner) TurnOff(table catalog.Name, shortcut Shortcut) {
	for {
		before := p.off.Load()
		if before.has(table, shortcut) || p.off.CompareAndSwap(before, &shortcutsOff{table, shortcut, before}) {
			return
		}
	}
}

// IsOff reports whether a shortcut is turned off for any of the tables.
func (p *Planner) IsOff(shortcut Shortcut, tables ...*catalog.Table) bool {
	return slices.ContainsFunc(tables, func(table *catalog.Table) bool { return p.off.Load().has(table.Name, shortcut) })
}

// Use is one shortcut on one table.
type Use struct {
	Table    catalog.Name
	Shortcut Shortcut
}

// CheaperForms returns those that the plan uses.
func (p *Plan) CheaperForms() []Use { return p.cheaperForms }

func cheaperFormsOf(reads []rewrite.Read) (uses []Use) {
	for _, read := range reads {
		if use := (Use{read.Stored, read.Form}); read.Form != "" && read.Form != rewrite.Plain && !slices.Contains(uses, use) {
			uses = append(uses, use)
		}
	}
	return uses
}
