package sqltext

// Constructing are the settings that hold SQL with which a server since 26.8 builds a query around the statement.
var Constructing = []string{"select", "filter", "order", "sort"}

// Setting is one entry of a SETTINGS clause or a SET statement.
type Setting struct {
	Name string
	// Value is a string's content, and otherwise the text as written. It is
	// "1" for a name that stands alone.
	Value   string
	Default bool // the value is the keyword DEFAULT
	Param   bool // Value is the name of a query parameter
	Alone   bool // the name has no = and no value
	// First and Last index the value's tokens, or the name's if it stands alone.
	First, Last int
}

// Settings returns the entries of every SETTINGS clause in the statement,
// subqueries included, in the order of the text.
func (t *Text) Settings() []Setting {
	var all []Setting
	for i := 0; i < len(t.Tokens); i++ {
		if t.Is(i, "SETTINGS") && !t.Is(i-1, ".") {
			list, next := t.SettingsAt(i + 1)
			all, i = append(all, list...), next-1
		}
	}
	return all
}

// SettingsAt reads the list whose first name is token i. It also returns the
// index of the first token after the list.
func (t *Text) SettingsAt(i int) (list []Setting, next int) {
	next = i
	for t.IsName(i) && (!t.IsAny(i, continuations...) || t.IsAny(i+1, "=", "==")) { // limit is a setting too
		setting := t.settingAt(i)
		list, next = append(list, setting), setting.Last+1
		if !t.Is(next, ",") {
			break
		}
		i = next + 1
	}
	return list, next
}

func (t *Text) settingAt(i int) Setting {
	name := []byte(t.Value(i))
	for ; t.Is(i+1, ".") && t.IsName(i+2); i += 2 {
		name = append(append(name, '.'), t.Value(i+2)...)
	}
	setting := Setting{Name: string(name), Value: "1", First: i, Last: i}
	if !t.IsAny(i+1, "=", "==") {
		setting.Alone = true
		return setting
	}
	first := i + 2
	last := first
	if t.IsAny(first, "-", "+") || t.IsName(first) && t.Is(first+1, "(") {
		last++
	}
	last = t.valueEnd(last)
	setting.First, setting.Last, setting.Default = first, last, t.Is(first, "DEFAULT")
	switch {
	case t.IsParam(first):
		setting.Value, setting.Param = t.Value(first+1), true
	case last <= first:
		setting.Value = t.Value(first)
	default:
		setting.Value = t.SQL[t.At(first).Start:t.At(last).End]
	}
	return setting
}

// valueEnd is Closing, but stops short of a further clause: what looked like a
// list was then a column named settings, and the brackets hold a subquery.
func (t *Text) valueEnd(i int) int {
	for depth := t.nesting(i); depth > 0 && i+1 < len(t.Tokens) && !t.Is(i+1, "SETTINGS"); depth += t.nesting(i) {
		i++
	}
	return min(i, len(t.Tokens)-1)
}

// IsParam reports whether a query parameter, {name:Type}, starts at token i.
func (t *Text) IsParam(i int) bool {
	return t.Is(i, "{") && t.At(i+1).Kind == Word && t.Is(i+2, ":")
}

// IsNameParam reports whether a parameter that stands for a name, {name:Identifier}, starts at token i.
func (t *Text) IsNameParam(i int) bool { return t.IsParam(i) && t.Is(i+3, "Identifier") }
