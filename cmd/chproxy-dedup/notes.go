package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/claims"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/tools/spelling"
	"chproxy-dedup/internal/upstream/catalog"
)

// notesOn says what the proxy would leave to the server or pass over without a word.
func notesOn(ctx context.Context, upstreams *connection, stmt *statement.Statement, explanation *pipeline.Explanation) []string {
	view, text := upstreams.catalog.For(stmt.Login), sqltext.Scan(stmt.SQL)
	if complaint := syntaxError(ctx, view, text); complaint != "" {
		return []string{"the statement does not parse, so the server would reject it. " + complaint}
	}
	var notes []string
	for _, name := range slices.Concat(explanation.Missing, missingTarget(ctx, view, stmt, text)) {
		notes = append(notes, missingTable(ctx, view, name))
	}
	planned := doctor.Statement{SQL: stmt.SQL, Database: stmt.Database}
	for _, table := range explanation.Tables {
		planned.Tables = append(planned.Tables, table.Name)
	}
	remarks, err := doctor.Remarks(ctx, view, upstreams.policy, planned)
	if err != nil {
		notes = append(notes, "its tables could not be checked for wrong numbers: "+err.Error())
	}
	for _, remark := range remarks {
		notes = append(notes, remark.String())
	}
	return append(notes, ignoredHint(stmt, text, explanation)...)
}

// syntaxError has the server parse the text as a string, which runs none of it.
func syntaxError(ctx context.Context, view *catalog.View, text *sqltext.Text) string {
	sql := text.SQL
	if text.Insert != nil && text.Insert.DataStart >= 0 {
		sql = sql[:text.Insert.DataStart]
	}
	_, err := view.Ask(ctx, catalog.Query{SQL: "SELECT formatQuery(" + sqltext.QuoteString(sql) + ")"})
	if !ch.IsErr(err, proto.ErrSyntaxError) {
		return ""
	}
	_, message := statement.Exception(err)
	message, _, _ = strings.Cut(message, ": In scope ")
	message, _, _ = strings.Cut(message, " Expected one of")
	return strings.Join(strings.Fields(message), " ")
}

// missingTarget is the table that an INSERT names, if it is not there.
func missingTarget(ctx context.Context, view *catalog.View, stmt *statement.Statement, text *sqltext.Text) []catalog.Name {
	clause := text.Insert
	server, err := view.Server(ctx)
	if err != nil || clause == nil || clause.Function != "" || clause.Database.Param || clause.Table.Param {
		return nil
	}
	name := catalog.Name{Database: cmp.Or(clause.Database.Text, stmt.Database, server.Database), Table: clause.Table.Text}
	if table, err := view.Table(ctx, name.Database, name.Table); table != nil || err != nil {
		return nil
	}
	return []catalog.Name{name}
}

func missingTable(ctx context.Context, view *catalog.View, name catalog.Name) string {
	note := fmt.Sprintf("%s does not exist, or this login cannot see it", name)
	rows, _ := view.Ask(ctx, catalog.Query{SQL: "SELECT database, name FROM system.tables"}) // without them there is no suggestion
	var neighbours, namesakes, all []string
	for _, row := range rows {
		other := catalog.Name{Database: row[0], Table: row[1]}
		all = append(all, other.String())
		if other.Database == name.Database {
			neighbours = append(neighbours, other.Table)
		}
		if other.Table == name.Table {
			namesakes = append(namesakes, other.String())
		}
	}
	var nearest string
	switch near := spelling.Nearest(name.Table, neighbours); {
	case near != "":
		nearest = name.Database + "." + near
	case len(namesakes) > 0:
		nearest = cmp.Or(spelling.Nearest(name.String(), namesakes), namesakes[0])
	case len(neighbours) == 0:
		nearest = spelling.Nearest(name.String(), all)
	}
	if nearest == "" {
		return note
	}
	return note + "; did you mean " + nearest + "?"
}

func ignoredHint(stmt *statement.Statement, text *sqltext.Text, explanation *pipeline.Explanation) (notes []string) {
	caller, mistake := claims.Read(stmt.ClientName, text)
	if !text.Reads && (caller.Hint != nil || mistake != nil) {
		return []string{"the freshness hint is ignored, since the statement reads no table"}
	}
	for _, table := range explanation.Tables {
		if caller.Hint != nil && table.Freshness != caller.Hint.String() {
			notes = append(notes, fmt.Sprintf("the hint %s is ignored for %s, which stays %s: a hint loosens only under `trust_claims: true`",
				caller.Hint, table.Name, table.Freshness))
		}
	}
	return notes
}
