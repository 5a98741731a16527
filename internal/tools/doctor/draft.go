package doctor

import (
	"context"
	_ "embed"
	"net"
	"strings"
	"text/template"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

//go:embed draft.yaml.tmpl
var draftText string

var draftTemplate = template.Must(template.New("draft").
	Funcs(template.FuncMap{"scalar": scalar, "printable": printable}).Parse(draftText))

// All looks at the tables' rows take at most draftTimeout, and one takes at most lookTimeout.
const (
	draftTimeout = 2 * time.Minute
	lookTimeout  = 10 * time.Second
)

// Draft is a policy in which every table is exact.
type Draft struct {
	YAML string
	// Open says for each table whose exact reads are refused what the operator must decide.
	Open []string
}

type drafter struct {
	*estate
	view *catalog.View

	Version  string
	Upstream policy.Upstream
	// These are whole rules, each for one table. The first two are guesses, to be commented out.
	VersionLogs, Tombstones []string
	Partitions, Rollups     []decision
}

// decision is a rule with its reason. An open one is for the operator to settle.
type decision struct {
	Table, Rule, Reason string
	Open                bool
}

// NewDraft writes what the definitions and the rows settle. What it can only guess stays a comment.
func NewDraft(ctx context.Context, view *catalog.View, start *policy.Policy) (*Draft, error) {
	server, err := view.Server(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := view.Tables(ctx)
	if err != nil {
		return nil, err
	}
	d := &drafter{estate: newEstate(tables, start), view: view, Version: server.Version, Upstream: start.Upstreams[0]}
	if d.Upstream.HTTP == "" {
		if d.Upstream.HTTP, err = httpURL(ctx, view, d.Upstream); err != nil {
			return nil, err
		}
	}
	looking, cancel := context.WithTimeout(ctx, draftTimeout)
	defer cancel()
	for _, table := range tables {
		if !tool.IsOwn(table) {
			d.addGuesses(table)
			d.addPartitions(looking, table)
			d.addRollup(looking, table)
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	var out strings.Builder
	err = draftTemplate.Execute(&out, d)
	draft := &Draft{YAML: out.String()}
	for _, made := range append(d.Partitions, d.Rollups...) {
		if made.Open {
			draft.Open = append(draft.Open, printable(made.Table+": "+made.Reason))
		}
	}
	return draft, err
}

func (d *drafter) addGuesses(table *catalog.Table) {
	if log, likely := guessVersionLog(table); likely {
		d.VersionLogs = append(d.VersionLogs, ruleFor(table.Name, log.yaml()))
	}
	if mark, found := guessMark(table, false); found {
		d.Tombstones = append(d.Tombstones, ruleFor(d.public(table).Name, tombstoneYAML(mark.Tombstone)))
	}
}

// finds reports whether a query returns a row.
func (d *drafter) finds(ctx context.Context, query string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	rows, err := d.view.Ask(ctx, catalog.Query{SQL: "SELECT '' FROM (" + query + ") LIMIT 1", Timeout: 2 * lookTimeout})
	return len(rows) > 0, err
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
