package audit

import (
	"context"
	_ "embed"
	"net"
	"strings"
	"text/template"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/policy"
)

//go:embed draft.yaml.tmpl
var draftText string

var draftTemplate = template.Must(template.New("draft").Funcs(template.FuncMap{"scalar": scalar, "printable": printable}).Parse(draftText))

type draft struct {
	Version  string
	Upstream policy.Upstream
	Rules    []draftRule
	// VersionLogs are whole rules, to be commented out.
	VersionLogs []string
}

type draftRule struct {
	Match, Description string
	Counter            bool
}

// Draft writes a commented policy in which every table that collapses rows is
// exact. What it can only guess stays a comment.
func Draft(ctx context.Context, view *catalog.View, upstream policy.Upstream) (string, error) {
	server, err := view.Server(ctx)
	if err != nil {
		return "", err
	}
	tables, err := view.Tables(ctx)
	if err != nil {
		return "", err
	}
	if upstream.HTTP == "" {
		if upstream.HTTP, err = httpURL(ctx, view, upstream); err != nil {
			return "", err
		}
	}
	d := draft{Version: server.Version, Upstream: upstream, Rules: draftRules(tables)}
	for _, table := range tables {
		if log, likely := guessVersionLog(table); likely && !isInner(table) {
			d.VersionLogs = append(d.VersionLogs, ruleFor(table.ID(), "freshness: exact, "+log.yaml()))
		}
	}
	var out strings.Builder
	err = draftTemplate.Execute(&out, d)
	return out.String(), err
}

func draftRules(tables []*catalog.Table) []draftRule {
	byName := indexByName(tables)
	var rules []draftRule
	for _, table := range tables {
		store := table
		// An inner table's name changes when its view is created again, so the rule names the view.
		if inner := byName[table.Target]; inner != nil && isInner(inner) {
			store = inner
		}
		switch {
		case isInner(table):
		case collapses(store):
			rules = append(rules, draftRule{pattern(table.ID()), store.Engine + " by (" + store.SortingKey + ")", addsUp(table)})
		case table.Engine == "Distributed" && byName[table.Target] == nil:
			rules = append(rules, draftRule{Match: pattern(table.ID()), Description: "Distributed over " + table.Target.String() + ", which was not found on this server"})
		}
	}
	return rules
}

// httpURL asks the server for its HTTP port. It returns nothing if the native
// port is not the one that was dialled, since ports are then mapped on the way.
func httpURL(ctx context.Context, view *catalog.View, upstream policy.Upstream) (string, error) {
	scheme, sql := "http", "SELECT toString(getServerPort('tcp_port')), toString(getServerPort('http_port'))"
	if upstream.TLS != nil {
		scheme, sql = "https", "SELECT toString(getServerPort('tcp_port_secure')), toString(getServerPort('https_port'))"
	}
	rows, err := view.Ask(ctx, catalog.Query{SQL: sql})
	if ch.IsException(err) {
		return "", nil // the server has no such port
	}
	host, dialled, _ := net.SplitHostPort(upstream.Native)
	if len(rows) != 1 || rows[0][0] != dialled {
		return "", err
	}
	return scheme + "://" + net.JoinHostPort(host, rows[0][1]), nil
}
