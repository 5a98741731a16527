package catalog

import (
	"context"
	"time"
)

// Functions are the server's user-defined functions.
type Functions struct {
	// Definitions maps a name to its CREATE FUNCTION, which is empty for an executable one.
	Definitions map[string]string
}

// Functions returns the user-defined functions. The lookup takes the server
// tens of milliseconds.
func (v *View) Functions(ctx context.Context) (*Functions, error) {
	return v.FunctionsSince(ctx, time.Time{})
}

// FunctionsSince is Functions from a lookup that began after since.
func (v *View) FunctionsSince(ctx context.Context, since time.Time) (*Functions, error) {
	since = latest(since, v.catalog.since(MaxAge))
	// Every user may list them all.
	functions, err := cached(ctx, v.Privileged(), "functions", since, (*View).readFunctions)
	if v.Privileged() != v && (AccountFailed(err) || Forbidden(err)) {
		return cached(ctx, v, "functions", since, (*View).readFunctions)
	}
	return functions, err
}

func (v *View) readFunctions(ctx context.Context) (*Functions, error) {
	rows, err := v.Rows(ctx, nil, "SELECT [name, create_query] AS fields FROM system.functions WHERE origin != 'System'")
	if err != nil {
		return nil, err
	}
	return &Functions{pairs(rows)}, nil
}

func pairs(rows [][]string) map[string]string {
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values
}
