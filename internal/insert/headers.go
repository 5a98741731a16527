package insert

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/protocol"
)

const (
	maxMispredicted = 1024
	// fillingClient computes defaults itself, from the table's description. Equal headers do not show that those have changed.
	fillingClient = "ClickHouse client"
	// fixedClient sends the columns that its program has chosen, whatever the header lists.
	fixedClient = proto.Name
)

// versionedState matches a type whose name in a header depends on the client's revision.
var versionedState = regexp.MustCompile(`AggregateFunction\(\d`)

// Header is what a server sends a native client before it takes the blocks of an INSERT.
type Header struct {
	Columns []protocol.Column
	// Description is the text of the TableColumns packet, or empty if none is sent.
	Description string
	// Compression is the method for a client that has asked for any.
	Compression string
}

// Header predicts the server's from the catalog, which costs the user's quota nothing. It reports
// false where only the server can tell. The listener must still compare it with the real insert's.
func (p *Plan) Header(ctx context.Context) (_ Header, predicted bool) {
	since := p.planner.catalog.Now()
	switch {
	case !p.inStream || p.stmt.ClientName == fillingClient:
	case p.text.Insert.Columns != nil || strings.HasPrefix(p.stmt.ClientName, fixedClient):
		since = since.Add(-graphAge)
	case p.ownView.Quota(ctx) == catalog.Quota{}:
		// Other drivers pick a row's fields by the header, and would leave out the value of a column
		// that was added a moment ago. An empty insert is the cheapest way to a header that is current.
		return Header{}, false
	}
	// The user's own view shows no column that the user may not see. The check before sending reports a failure.
	table, _ := p.ownView.TableSince(ctx, p.name, since)
	if table == nil || p.planner.mispredicted.Contains(table) ||
		p.settings.isOn("insert_allow_materialized_columns") || p.settings.isTurnedOff("low_cardinality_allow_in_native_format") {
		return Header{}, false
	}
	fields := listedFields(p.text.Insert, table)
	if fields.Guessed || len(fields.Columns) == 0 {
		return Header{}, false
	}
	header := Header{Compression: p.settings.value("network_compression_method")}
	for _, column := range fields.Columns {
		if !isInsertable(column) || versionedState.MatchString(column.Type) {
			return Header{}, false
		}
		header.Columns = append(header.Columns, protocol.Column{Name: column.Name, Type: column.Type})
	}
	if p.settings.isOn("input_format_defaults_for_omitted_fields") {
		header.Description = describeColumns(table.Columns)
	}
	p.predictedFrom = table
	return header, true
}

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\x00", `\0`, "\b", `\b`, "\f", `\f`)

func describeColumns(columns []catalog.Column) string {
	text := fmt.Appendf(nil, "columns format version: 1\n%d columns:\n", len(columns))
	for _, column := range columns {
		text = append(text, sqltext.QuoteName(column.Name)+" "+escaper.Replace(column.Type)...)
		if column.Kind != "" {
			text = append(text, "\t"+column.Kind+"\t"+escaper.Replace(column.DefaultExpression)...)
		}
		text = append(text, '\n')
	}
	return string(text)
}

// HeaderWasWrong has later inserts ask the server for their header, until the catalog has another definition of the table.
func (p *Plan) HeaderWasWrong() {
	if p.predictedFrom != nil {
		p.planner.mispredicted.Add(p.predictedFrom, struct{}{})
	}
}

// Outgrew reports whether the last check found the table to have all the columns of a predicted header, and more.
func (p *Plan) Outgrew(header []protocol.Column) bool {
	table := p.graph.tables[0]
	if p.predictedFrom == nil || p.predictedFrom == table {
		return false
	}
	fields := listedFields(p.text.Insert, table)
	hasChanged := func(c protocol.Column) bool {
		i := fields.Index(c.Name)
		return i < 0 || fields.Columns[i].Type != c.Type
	}
	return !fields.Guessed && len(fields.Columns) > len(header) && !slices.ContainsFunc(header, hasChanged)
}

// Naming returns the statement with a list of these columns, so that a column which was added meanwhile gets its default.
func (p *Plan) Naming(columns []protocol.Column) string {
	var names []string
	for _, column := range columns {
		names = append(names, sqltext.QuoteName(column.Name))
	}
	list := p.text.Insert.ColumnList
	return p.text.SQL[:list.Start] + " (" + strings.Join(names, ", ") + ") " + p.text.SQL[list.End:]
}

// ProbeSettings keep an empty insert that only fetches the header out of the
// query log and the asynchronous queue, as far as the user may.
func (p *Plan) ProbeSettings() []statement.Setting {
	wanted := []statement.Setting{{Name: "log_queries_min_type", Value: "EXCEPTION_BEFORE_START"}, unqueued}
	return slices.DeleteFunc(wanted, func(s statement.Setting) bool { return !p.settings.accepts(s.Name, s.Value) })
}

// SendsProfileEvents reports whether the insert's settings let the server send those packets.
func (p *Plan) SendsProfileEvents() bool { return !p.settings.isTurnedOff("send_profile_events") }
