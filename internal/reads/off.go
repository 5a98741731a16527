package reads

import "chproxy-dedup/rewrite"

// formsOff is an immutable list of the cheaper forms that are turned off. The empty one is nil.
type formsOff struct {
	table rewrite.Name
	form  rewrite.Form
	next  *formsOff
}

func (f *formsOff) has(table rewrite.Name, form rewrite.Form) bool {
	for ; f != nil; f = f.next {
		if f.table == table && (f.form == form || f.form == "") {
			return true
		}
	}
	return false
}

// TurnOff keeps a cheaper form, or all of them if form is empty, from a table for as long as the planner lives.
// No plan that is issued after it returns uses the form, not even a cached one.
func (p *Planner) TurnOff(table rewrite.Name, form rewrite.Form) {
	for {
		before := p.off.Load()
		if before.has(table, form) || p.off.CompareAndSwap(before, &formsOff{table, form, before}) {
			return
		}
	}
}
