package doctor

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"slices"
	"strings"
	"text/template"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

//go:embed draft.yaml.tmpl
var draftText string

var draftTemplate = template.Must(template.New("draft").
	Funcs(template.FuncMap{"scalar": scalar, "sequence": sequence, "printable": printable}).Parse(draftText))

type draft struct {
	Version  string
	Upstream policy.Upstream
	// These are whole rules, each for one table. The first two are guesses, to be commented out.
	VersionLogs, Tombstones []string
	Exceptions              []exception
	Mirrors                 []mirror
}

type exception struct{ Rule, Reason string }

// mirror is the rule for the databases that one tool writes to.
type mirror struct {
	Tool, Tombstone string
	Patterns        []string
	Tables          int
}

// Draft writes a commented policy in which every table is exact, and the rows that
// a known tool marks as deleted are hidden. What it can only guess stays a comment.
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
	d := draft{Version: server.Version, Upstream: upstream}
	for i := range tools {
		d.addMirror(&tools[i], tables)
	}
	for _, table := range tables {
		d.addTable(table)
	}
	var out strings.Builder
	err = draftTemplate.Execute(&out, d)
	return out.String(), err
}

func (d *draft) addMirror(writer *tool, tables []*catalog.Table) {
	m := mirror{Tool: writer.name, Tombstone: tombstoneYAML(writer.tombstone)}
	for _, table := range tables {
		if found, ok := engineIgnores(table); ok && found.tool == writer {
			m.Patterns = append(m.Patterns, databasePattern(table))
			m.Tables++
		}
	}
	if m.Patterns = slices.Compact(m.Patterns); m.Tables > 0 {
		d.Mirrors = append(d.Mirrors, m)
	}
}

func databasePattern(table *catalog.Table) string {
	return pattern(catalog.Name{Database: table.Name.Database, Table: "*"})
}

// addTable adds what the rules by database do not say of a table, or say wrongly.
func (d *draft) addTable(table *catalog.Table) {
	if log, likely := guessVersionLog(table); likely {
		d.VersionLogs = append(d.VersionLogs, ruleFor(table.Name, log.yaml()))
	}
	if found, ok := engineIgnores(table); ok && found.tool == nil {
		d.Tombstones = append(d.Tombstones, ruleFor(table.Name, tombstoneYAML(found.tombstone)))
	}
	except := func(tombstone policy.Tombstone, reason string) {
		d.Exceptions = append(d.Exceptions, exception{ruleFor(table.Name, tombstoneYAML(tombstone)), reason})
	}
	for _, writer := range tools {
		column := columnOf(table, writer.column)
		if column.Name == "" || !engine.Of(table.Engine).MergeTree || !d.covers(table, writer) {
			continue
		}
		if isAirbyteHistory(table) {
			except(policy.Tombstone{}, "Airbyte appends every change here, and a delete is one of them.")
		} else if !writer.fits.MatchString(column.Type) {
			own, _ := tombstoneByName(column)
			except(own, fmt.Sprintf("Its %s is a %s, which the rule for %s does not fit.", column.Name, column.Type, writer.name))
		}
		return
	}
}

func (d *draft) covers(table *catalog.Table, writer tool) bool {
	return slices.ContainsFunc(d.Mirrors, func(m mirror) bool {
		return m.Tombstone == tombstoneYAML(writer.tombstone) && slices.Contains(m.Patterns, databasePattern(table))
	})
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
