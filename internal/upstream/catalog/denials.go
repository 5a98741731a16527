package catalog

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

// A quota exempts a query of system tables only while it succeeds. So for a login whose quota
// limits errors, the proxy foresees what the server would deny, and does not send it:
//
//	CREATE QUOTA q FOR INTERVAL 1 day MAX errors = 10 TO writer
//	SELECT * FROM system.mutations -- denied; after 10 of these, the writer's inserts fail too

var (
	systemSource = regexp.MustCompile(`FROM (?:system\.(\w+)|clusterAllReplicas\()`)
	// openToAll are the system tables that need no grant.
	openToAll = []string{"one", "tables", "columns", "databases", "functions", "quota_usage"}
)

// ForeseeDenial takes a query that the proxy has written. [View.Rows] calls it.
func (v *View) ForeseeDenial(ctx context.Context, sql string) error {
	for _, source := range systemSource.FindAllStringSubmatch(sql, -1) {
		if slices.Contains(openToAll, source[1]) || !v.paysForErrors(ctx) {
			continue
		}
		access, err := v.systemAccess(ctx)
		if err != nil {
			return err
		}
		if source[1] == "" || !access.mayRead(source[1]) {
			return &ch.Exception{Code: proto.ErrAccessDenied, Name: "DB::Exception", Message: "the user may not select " + source[0]}
		}
	}
	return nil
}

// paysForErrors is false before 25.1, where the server does not list the grants that it implies.
func (v *View) paysForErrors(ctx context.Context) bool {
	if v.isAccount || !v.Quota(ctx).Errors {
		return false
	}
	server, err := v.Server(ctx)
	return err == nil && server.AtLeast(25, 1)
}

// systemAccess is what a login can do with the system database.
type systemAccess struct {
	*grants // with the implied ones, such as on a server that asks for no grant on system tables
	// logs are those that exist, if seesLogs. An implied grant does not show a table.
	logs     []string
	seesLogs bool
}

func (v *View) systemAccess(ctx context.Context) (*systemAccess, error) {
	return cached(ctx, v, "system access", v.RightsSince(ctx, profileAge), (*View).readSystemAccess)
}

func (v *View) readSystemAccess(ctx context.Context) (*systemAccess, error) {
	granted, err := v.showGrants(ctx, " WITH IMPLICIT")
	if err != nil {
		return nil, err
	}
	rows, err := v.Rows(ctx, nil, "SELECT [name] AS fields FROM system.tables WHERE database = 'system' AND endsWith(name, '_log')")
	return &systemAccess{granted, slices.Concat(rows...), v.MayRead(ctx, Name{Database: "system", Table: "query_log"})}, err
}

// mayRead is false for a log that the server has not made, if the login can tell.
func (a *systemAccess) mayRead(table string) bool {
	name := Name{Database: "system", Table: table}
	absent := strings.HasSuffix(table, "_log") && a.seesLogs && !slices.Contains(a.logs, table)
	return a.reads.covers(name) && !absent
}

// MayTryFlush reports whether the login may flush the server's logs, or else loses nothing by trying.
func (v *View) MayTryFlush(ctx context.Context) bool {
	if !v.paysForErrors(ctx) {
		return true
	}
	access, err := v.systemAccess(ctx)
	return err == nil && access.flushes.covers(Name{})
}
