package settings

import (
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Caller is what all texts of one statement share.
type Caller struct {
	// Setting describes a setting as it stands before the statement's own clauses.
	Setting func(name string) Setting
	// Detached says that the subqueries run later, with the server's own settings.
	Detached bool
}

// Scope is one text: the statement, or a view's query or a filter that it leads to.
type Scope struct {
	caller *Caller
	bound  *bind.Binder
	// outer belongs to the text that leads here, and within is the SELECT of it that does.
	outer  *Scope
	within *syntax.Select
	// clauses has the entries of every SETTINGS clause by name.
	clauses map[string][]sqltext.Setting
	// unsafe remembers the answers of MayLack.
	unsafe map[Override]bool
}

// NewScope reads a text's SETTINGS clauses. For the statement itself, outer and within are nil.
func NewScope(caller *Caller, bound *bind.Binder, outer *Scope, within *syntax.Select) *Scope {
	st := &Scope{caller: caller, bound: bound, outer: outer, within: within, clauses: map[string][]sqltext.Setting{}, unsafe: map[Override]bool{}}
	for _, setting := range bound.Settings() {
		st.clauses[setting.Name] = append(st.clauses[setting.Name], setting)
	}
	return st
}

// Clauses returns the entries for a setting in all of the text's SETTINGS clauses.
func (st *Scope) Clauses(name string) []sqltext.Setting { return st.clauses[name] }

// Written returns the value of such an entry.
func (st *Scope) Written(setting sqltext.Setting) string {
	st.bound.Spelling(syntax.Span{First: setting.First, End: setting.Last + 1}) // which Value comes from
	switch {
	case setting.Param:
		return st.bound.NameOf(syntax.Ident{Text: setting.Value, Param: true})
	case setting.Default:
		return defaults[setting.Name]
	}
	return setting.Value
}

// MayLack reports whether a setting may have another value anywhere in the
// statement. Which SETTINGS clause governs which SELECT differs between
// versions, so any of them counts. A setting that the server lacks counts as off.
func (st *Scope) MayLack(safe Override) bool {
	lacks, known := st.unsafe[safe]
	if known {
		return lacks
	}
	if st.outer != nil {
		lacks = st.outer.MayLack(safe)
	} else {
		lacks = !Means(st.caller.Setting(safe.Name).Value, safe.Value)
	}
	lacks = lacks || st.WritesOther(safe) || len(st.clauses["compatibility"]) > 0 && slices.Contains(dated, safe) ||
		st.caller.Detached && slices.Contains(Hazards(), safe)
	st.unsafe[safe] = lacks
	return lacks
}

// MayHave reports whether any of the settings may be other than zero or empty.
func (st *Scope) MayHave(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return st.MayLack(Override{name, "0"}) })
}

// MayDrop reports whether a limit may be set under a mode that drops rows.
func (st *Scope) MayDrop(o Overflow) bool {
	return st.MayLack(Override{o.Mode, "throw"}) && st.MayHave(o.Limits...)
}

// MayUseOldAnalyzer is false for a server without the setting, which has only the new analyzer, as 26.9 does.
func (st *Scope) MayUseOldAnalyzer() bool {
	return slices.ContainsFunc(analyzerNames, func(on Override) bool { return !st.caller.Setting(on.Name).Unknown && st.MayLack(on) })
}

var analyzerNames = []Override{Analyzer, analyzerAlias}

// UsesOldAnalyzer is for where a wrong guess either way changes the result's columns.
func (st *Scope) UsesOldAnalyzer(s *syntax.Select) bool {
	return slices.ContainsFunc(analyzerNames, func(on Override) bool {
		value := st.Effective(s, on.Name)
		return !st.caller.Setting(on.Name).Unknown && value != "" && Means(value, "0")
	})
}

// MaySet reports whether the server accepts a setting from this caller.
func (st *Scope) MaySet(o Override) bool {
	setting := st.caller.Setting(o.Name)
	return !setting.Unknown && (!setting.Fixed || Means(setting.Value, o.Value))
}

// Effective returns a setting's value within one SELECT.
func (st *Scope) Effective(s *syntax.Select, name string) string {
	last := func(list []sqltext.Setting) (string, bool) {
		for _, setting := range slices.Backward(list) {
			if setting.Name == name {
				return st.Written(setting), true
			}
		}
		return "", false
	}
	if len(st.clauses[name]) > 0 {
		for ; s != nil; s = s.Parent {
			if value, ok := last(s.Settings); ok {
				return value
			}
		}
		if value, ok := last(st.bound.Shared); ok {
			return value
		}
	}
	if st.outer != nil {
		return st.outer.Effective(st.within, name)
	}
	return st.caller.Setting(name).Value
}

// WritesOther reports whether a SETTINGS clause of this text gives a setting another value.
func (st *Scope) WritesOther(safe Override) bool {
	return slices.ContainsFunc(st.clauses[safe.Name], func(setting sqltext.Setting) bool { return !Means(st.Written(setting), safe.Value) })
}
