package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
)

// readProfile returns the rows of serverQuery, from a new session, since a session keeps the profile
// that it began with. It sends no setting unless the profile is in the way: the answer would show it.
func (v *View) readProfile(ctx context.Context) (rows [][]string, err error) {
	r := request{lane: lane{lookup: true}, timeout: lookupTimeout, fresh: true}
	var loggedIn bool
	read := func(sql string, settings []statement.Setting) (rows [][]string, err error) {
		err = v.use(ctx, r, func(ctx context.Context, conn *connection) (err error) {
			loggedIn = true
			rows, err = conn.rows(ctx, sql, settings)
			return err
		})
		return rows, err
	}
	whole := func(rows [][]string) bool {
		return len(rows) > 1 && slices.ContainsFunc(rows, func(row []string) bool { return row[0] == "" })
	}
	if rows, err = read(serverQuery, nil); whole(rows) {
		return rows, nil
	}
	if !loggedIn || errors.Is(err, failover.ErrBusy) || errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	if rows, err = read(serverQuery, unhindered); !whole(rows) {
		return nil, fmt.Errorf("read the user's settings: %w", cmp.Or(err, errCutShort))
	}
	own, err := ownValues(read)
	for _, row := range rows {
		row[1] = cmp.Or(own[row[0]], row[1])
	}
	return rows, err
}

// ownValues returns the profile's values of those settings in unhindered that matter to a plan.
// Another dialect fails any query, and is known only by that.
func ownValues(read func(string, []statement.Setting) ([][]string, error)) (map[string]string, error) {
	names := append([]string{"use_query_cache", "max_result_rows"}, limitNames...)
	values := quotedList(names, func(name string) string { return "toString(getSetting('" + name + "') + 0)" })
	sql := oneRow("["+values+"]", "system.one")
	own := map[string]string{}
	var err error
	for _, unsent := range []string{"dialect", ""} {
		settings := slices.DeleteFunc(slices.Clone(statement.Neutral), func(s statement.Setting) bool {
			return s.Name == unsent || slices.Contains(names, s.Name)
		})
		var rows [][]string
		if rows, err = read(sql, settings); len(rows) == 1 {
			for i, name := range names {
				own[name] = rows[0][i]
			}
			return own, nil
		}
		if !ch.IsException(err) || errors.Is(err, failover.ErrBusy) {
			break
		}
		own["dialect"] = "other"
	}
	return nil, fmt.Errorf("read the user's limits: %w", cmp.Or(err, errCutShort))
}
