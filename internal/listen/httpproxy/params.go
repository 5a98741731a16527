package httpproxy

import (
	"net/url"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
)

// maxFields bounds a URL's parameters and a form's parts. ClickHouse allows 1,000 by default.
const maxFields = 10_000

// params are a URL's parameters in their order. url.Values will not do: it
// loses the order, and refuses the raw semicolons that ClickHouse accepts.
type params []param

type param struct {
	name, value string
	raw         string // name=value as it is sent
}

func parseParams(rawQuery string) (params, error) {
	rawQuery, _, _ = strings.Cut(rawQuery, "#")
	var parsed params
	for raw := range strings.SplitSeq(rawQuery, "&") {
		rawName, rawValue, _ := strings.Cut(raw, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(rawValue)
		switch {
		case nameErr != nil || valueErr != nil:
			return nil, unreadable("the URL has a % that is not followed by two hex digits", "Write a percent sign as %25")
		case strings.HasPrefix(rawName, "\uFEFF"):
			return nil, unreadable("a URL parameter's name starts with a byte order mark", "Remove it")
		case len(parsed) == maxFields:
			return nil, tooManyFields()
		case name != "":
			parsed = append(parsed, param{name, value, raw})
		}
	}
	return parsed, nil
}

// first returns the value that counts for everything but a setting.
func (p params) first(name string) (value string, ok bool) {
	for _, param := range p {
		if param.name == name {
			return param.value, true
		}
	}
	return "", false
}

func (p params) has(name string) bool {
	_, ok := p.first(name)
	return ok
}

func (p params) all(name string) []string {
	var values []string
	for _, param := range p {
		if param.name == name {
			values = append(values, param.value)
		}
	}
	return values
}

func (p params) only(names ...string) params {
	return slices.DeleteFunc(slices.Clone(p), func(param param) bool { return !slices.Contains(names, param.name) })
}

func (p params) without(names ...string) params {
	return slices.DeleteFunc(slices.Clone(p), func(param param) bool { return slices.Contains(names, param.name) })
}

// with puts a parameter last and removes its namesakes, so it wins under any precedence.
func (p params) with(name, value string) params {
	return p.withSettings(statement.Setting{Name: name, Value: value})
}

func (p params) withSettings(settings ...statement.Setting) params {
	p = append(make(params, 0, len(p)+len(settings)), p...)
	for _, s := range settings {
		p = slices.DeleteFunc(p, func(param param) bool { return param.name == s.Name })
		p = append(p, param{s.Name, s.Value, url.QueryEscape(s.Name) + "=" + url.QueryEscape(s.Value)})
	}
	return p
}

func (p params) encode() string {
	var query strings.Builder
	for i, param := range p {
		if i > 0 {
			query.WriteByte('&')
		}
		query.WriteString(param.raw)
	}
	return query.String()
}
