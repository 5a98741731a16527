package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/pool"
)

// lookupTimeout is each server's time for a query of the catalog's own.
const lookupTimeout = 10 * time.Second

// limitNames are the limits that are meant for tables, and that 0 lifts.
var limitNames = []string{
	"max_rows_to_read", "max_bytes_to_read", "max_rows_to_read_leaf", "max_bytes_to_read_leaf", "max_rows_in_set", "max_bytes_in_set",
	"max_execution_time", "max_execution_speed", "max_execution_speed_bytes", "max_memory_usage",
}

// unhindered go with every lookup. The server skips those that the user may not set.
var unhindered = func() []statement.Setting {
	settings := slices.Clone(statement.Neutral)
	for _, name := range limitNames {
		settings = append(settings, statement.Setting{Name: name, Value: "0"})
	}
	return settings
}()

// forSystemTables go with every lookup but that of the profile, which would show them as the user's own.
var forSystemTables = slices.Concat(unhindered, []statement.Setting{
	{Name: "allow_experimental_analyzer", Value: "1"}, // without which a quota counts the lookup
	{Name: "compile_expressions", Value: "0"},
	{Name: "force_index_by_date", Value: "0"}, {Name: "force_primary_key", Value: "0"}, {Name: "use_skip_indexes", Value: "0"},
	{Name: "force_optimize_projection", Value: "0"}, {Name: "force_optimize_projection_name", Value: ""},
})

// oneRow has the fields of a source's rows, and any more, come through any profile, even a read-only one.
//
//   - They are packed into one row, which limit and max_result_rows leave whole.
//   - That row is repeated as totals, which no offset skips.
//   - The last element says when the server may have stopped early without an error:
//     after so many rows (a source stops between blocks) or seconds.
func oneRow(fields, source string, more ...string) string {
	const stops = `[
  toString(if(getSetting('read_overflow_mode') = 'break' AND getSetting('max_rows_to_read') + getSetting('max_bytes_to_read') > 0
   OR getSetting('read_overflow_mode_leaf') = 'break' AND getSetting('max_rows_to_read_leaf') + getSetting('max_bytes_to_read_leaf') > 0,
   getSetting('max_block_size'), 0)),
  toString(if(getSetting('timeout_overflow_mode') = 'break', toFloat64(getSetting('max_execution_time')), 0))]`
	return statement.Uncounted(fmt.Sprintf("SELECT arrayConcat(groupArray(CAST(%s, 'Array(String)')), [%s]) FROM %s WITH TOTALS",
		fields, strings.Join(append(more, stops), ", "), source), "[['']] AS answer")
}

var errCutShort = fmt.Errorf("this user's settings profile may have cut the server's answer short: set its overflow modes to 'throw' (%w)",
	errors.ErrUnsupported)

// Forbidden reports that a query failed on the login's grants or profile, and so will fail again.
func Forbidden(err error) bool {
	return errors.Is(err, errCutShort) || ch.IsErr(err, proto.ErrAccessDenied, proto.ErrReadonly, proto.ErrSettingConstraintViolation,
		proto.ErrTooManyRows, proto.ErrTooManyBytes, proto.ErrTooManyRowsOrBytes, proto.ErrTooManyColumns)
}

// Rows returns every row of a SELECT from system tables, whose one column is an array
// of strings called fields. Nothing is cached. With a nil upstream, any will do.
func (v *View) Rows(ctx context.Context, upstream *pool.Upstream, sql string) ([][]string, error) {
	if err := v.ForeseeDenial(ctx, sql); err != nil {
		return nil, err
	}
	return v.rows(ctx, request{lane: lane{upstream: upstream}}, sql)
}

func (v *View) rows(ctx context.Context, r request, sql string) (rows [][]string, err error) {
	r.lookup, r.timeout = true, lookupTimeout
	err = v.use(ctx, r, func(ctx context.Context, conn *connection) (err error) {
		rows, err = conn.rows(ctx, oneRow("fields", "("+sql+")"), forSystemTables)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return rows, nil
}

// rows runs what oneRow has made.
func (conn *connection) rows(ctx context.Context, sql string, settings []statement.Setting) ([][]string, error) {
	var answer [][]string
	column := proto.NewArray[[]string](new(proto.ColStr).Array())
	began := time.Now()
	err := conn.do(ctx, proto.ClientQuerySecondary, ch.Query{
		Body: sql, QuotaKey: conn.who.login.QuotaKey, Settings: onWire(settings, false), Result: proto.Results{{Data: column}},
		OnResult: func(context.Context, proto.Block) error {
			if answer == nil && column.Rows() > 0 {
				answer = column.Row(0)
			}
			return nil
		},
	})
	if err := unlessExtremes(err); err != nil {
		return nil, err
	}
	return wholeAnswer(answer, time.Since(began))
}

// wholeAnswer unpacks what oneRow returns.
func wholeAnswer(answer [][]string, elapsed time.Duration) ([][]string, error) {
	if len(answer) == 0 || len(answer[len(answer)-1]) != 2 {
		return nil, errCutShort
	}
	rows, limits := answer[:len(answer)-1], answer[len(answer)-1]
	maxRows, rowsErr := strconv.Atoi(limits[0])
	maxSeconds, secondsErr := strconv.ParseFloat(limits[1], 64)
	if err := errors.Join(rowsErr, secondsErr); err != nil {
		return nil, err
	}
	if maxRows > 0 && len(rows) >= maxRows || maxSeconds > 0 && elapsed.Seconds() >= maxSeconds {
		return nil, errCutShort
	}
	return rows, nil
}
