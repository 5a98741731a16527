package ddl

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Engine is an ENGINE clause with the keys, TTL and settings that follow it.
type Engine struct {
	Name string
	// KeeperPath and Replica are the first two arguments of a replicated table, and Args the rest.
	KeeperPath, Replica string
	Args                []Argument
	// OrderBy keeps the DESC that system.tables leaves out of sorting_key.
	PartitionBy, OrderBy, TTL string
	// Descends says that a term of the sorting key is descending.
	Descends bool
	// FromKey is all from PRIMARY KEY or ORDER BY on. It is empty for the syntax that has the keys among the arguments.
	FromKey  string
	Settings map[string]string // without quotes
}

// ParseEngine takes the engine_full of system.tables.
func ParseEngine(sql string) Engine {
	p, whole := newParser(sql)
	return p.engine(whole)
}

var engineClauses = strings.Fields("PARTITION PRIMARY ORDER UNIQUE SAMPLE TTL SETTINGS")

func (p parser) engine(span syntax.Span) Engine {
	e := Engine{Name: p.Value(span.First), Args: p.arguments(span.First + 1), Settings: map[string]string{}}
	replicated := strings.HasPrefix(e.Name, "Replicated") || strings.HasPrefix(e.Name, "Shared")
	if replicated && len(e.Args) >= 2 && e.Args[0].Kind == sqltext.String && e.Args[1].Kind == sqltext.String {
		e.KeeperPath, e.Replica, e.Args = e.Args[0].Value, e.Args[1].Value, e.Args[2:]
	}
	for _, rest := p.cut(span, engineClauses...); rest.First <= span.End; {
		keyword := rest.First - 1
		if !p.IsAny(keyword, "TTL", "SETTINGS") {
			rest.First++ // BY or KEY
		}
		var body syntax.Span
		body, rest = p.cut(rest, engineClauses...)
		if e.FromKey == "" && p.IsAny(keyword, "PRIMARY", "ORDER") {
			e.FromKey = p.Spelling(syntax.Span{First: keyword, End: span.End})
		}
		switch strings.ToUpper(p.Raw(keyword)) {
		case "PARTITION":
			e.PartitionBy = p.Spelling(body)
		case "ORDER":
			e.OrderBy = p.Spelling(body)
			for i := body.First + 1; i < body.End; i++ {
				e.Descends = e.Descends || p.Raw(i) == "DESC"
			}
		case "TTL":
			e.TTL = p.Spelling(body)
		case "SETTINGS":
			settings, _ := p.SettingsAt(body.First)
			for _, setting := range settings {
				e.Settings[setting.Name] = setting.Value
			}
		}
	}
	return e
}
