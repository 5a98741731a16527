package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// force gives a setting a value throughout the statement, if the caller may.
func (d *document) force(o Override) bool {
	if !d.MaySet(o) {
		return false
	}
	d.forced[o.Name] = o.Value
	if !settings.Means(d.Setting(o.Name).Value, o.Value) {
		d.override(o.Name, o.Value)
	}
	return true
}

// neutraliseWritten corrects the SETTINGS clauses, which would beat the request's settings.
func (d *document) neutraliseWritten() (corrected bool) {
	for name, value := range d.forced {
		for _, setting := range d.Clauses(name) {
			if settings.Means(d.Written(setting), value) {
				continue
			}
			safe := raw(settingValue(value))
			if setting.Alone {
				safe = compose("%s = %s", raw(name), safe)
			}
			d.Replace(syntax.Span{First: setting.First, End: setting.Last + 1}, safe)
			corrected = true
		}
	}
	return corrected
}

func settingValue(value string) string {
	if value == "0" || value == "1" || value == "{}" {
		return value
	}
	return sqltext.QuoteString(value)
}

// settingsClause pins settings within one subquery, where nothing can override them.
func settingsClause(pins []Override) fragment {
	pins = slices.Clone(pins)
	slices.SortFunc(pins, func(a, b Override) int { return cmp.Compare(a.Name, b.Name) })
	var entries []fragment
	for _, pin := range slices.Compact(pins) {
		entries = append(entries, raw(pin.Name+" = "+settingValue(pin.Value)))
	}
	return clause("SETTINGS", entries, ", ")
}

func fixedSetting(o Override, effect string) *Refusal {
	return &Refusal{
		Reason: ReasonSetting,
		Cause:  effect + ", and this user cannot set " + o.Name,
		Remedy: "Give the user's profile " + o.Name + " = " + settingValue(o.Value) + ", or make that setting changeable",
	}
}
