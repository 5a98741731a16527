package catalog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/statement"
	"chproxy-dedup/pool"
)

// lookupTimeout is each server's time for a query of the catalog's own.
const lookupTimeout = 10 * time.Second

// Query is a statement for [View.Ask].
type Query struct {
	SQL      string
	Database string              // empty for the user's default
	Settings []statement.Setting // one that the user may not set is an error
	// Upstream is the server to ask. With nil, any that answers will do.
	Upstream *pool.Upstream
}

// Ask runs a statement that is safe to repeat, and returns its rows as text.
// Columns must be String, integers or Float64. Nothing is cached, the only
// time limit is ctx, and the user's profile applies, with its limit and offset.
func (v *View) Ask(ctx context.Context, query Query) ([][]string, error) {
	settings := make([]ch.Setting, len(query.Settings))
	for i, setting := range query.Settings {
		settings[i] = ch.Setting{Key: setting.Name, Value: setting.Value, Important: true}
	}
	var rows [][]string
	err := v.catalog.connections.use(ctx, destination{v, query.Database, query.Upstream}, func(client *ch.Client) error {
		rows = nil
		var columns proto.Results
		return client.Do(ctx, ch.Query{
			Body: query.SQL, QuotaKey: v.login.QuotaKey, Settings: settings, Result: columns.Auto(),
			OnResult: func(context.Context, proto.Block) (err error) {
				rows, err = appendRows(rows, columns)
				return err
			},
		})
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func appendRows(rows [][]string, columns proto.Results) ([][]string, error) {
	for i := range columns.Rows() {
		row := make([]string, len(columns))
		for j, column := range columns {
			switch data := column.Data.(type) {
			case proto.ColumnOf[string]:
				row[j] = data.Row(i)
			case *proto.ColUInt8:
				row[j] = fmt.Sprint(data.Row(i))
			case *proto.ColUInt32:
				row[j] = fmt.Sprint(data.Row(i))
			case *proto.ColUInt64:
				row[j] = fmt.Sprint(data.Row(i))
			case *proto.ColInt64:
				row[j] = fmt.Sprint(data.Row(i))
			case *proto.ColFloat64:
				row[j] = fmt.Sprint(data.Row(i))
			default:
				return nil, fmt.Errorf("column %s is %s: convert it with toString", column.Name, data.Type())
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// oneRow packs a query's rows into a single one, which a profile's limit and
// max_result_rows leave whole, and repeats it as totals, which no offset skips.
// The last element says when the server may have stopped early without an
// error: after so many rows (a source stops between blocks) or seconds.
const oneRow = `SELECT arrayPushBack(groupArray(CAST(fields, 'Array(String)')), [
  toString(if(getSetting('read_overflow_mode') = 'break' OR getSetting('read_overflow_mode_leaf') = 'break', getSetting('max_block_size'), 0)),
  toString(if(getSetting('timeout_overflow_mode') = 'break', toFloat64(getSetting('max_execution_time')), 0))])
 FROM (%s) WITH TOTALS`

// unlimited is sent only after a limit has struck, since a read-only user may not send it.
const unlimited = ` SETTINGS max_rows_to_read = 0, max_bytes_to_read = 0, max_result_bytes = 0, max_columns_to_read = 0,
 read_overflow_mode = 'throw', read_overflow_mode_leaf = 'throw', timeout_overflow_mode = 'throw', additional_result_filter = ''`

var errCutShort = errors.New("this user's settings profile may have cut the server's answer short: set its overflow modes to 'throw'")

func hitLimit(err error) bool {
	return errors.Is(err, errCutShort) || ch.IsErr(err, proto.ErrTooManyRows, proto.ErrTooManyBytes, proto.ErrTooManyRowsOrBytes, proto.ErrTooManyColumns)
}

// Forbidden reports that a lookup failed on the login's grants or profile, and so will fail again.
func Forbidden(err error) bool { return hitLimit(err) || ch.IsErr(err, proto.ErrAccessDenied) }

// list returns every row of a SELECT whose one column is an array called fields.
func (v *View) list(ctx context.Context, sql string) ([][]string, error) {
	sql = fmt.Sprintf(oneRow, sql)
	rows, err := v.listOnce(ctx, sql)
	if hitLimit(err) {
		if rows, again := v.listOnce(ctx, sql+unlimited); again == nil {
			return rows, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return rows, nil
}

func (v *View) listOnce(ctx context.Context, sql string) ([][]string, error) {
	var answer [][]string
	column := proto.NewArray[[]string](new(proto.ColStr).Array())
	elapsed, err := v.lookUp(ctx, sql, proto.Results{{Data: column}}, func(i int) {
		if answer == nil {
			answer = column.Row(i)
		}
	})
	if err != nil {
		return nil, err
	}
	return wholeAnswer(answer, elapsed)
}

// lookUp runs a query of the catalog's own, and calls onRow with each row's
// index in columns. Once there is a row, only an exception is an error: ch-go
// fails on the packet that a profile's extremes = 1 puts after the rows.
func (v *View) lookUp(ctx context.Context, sql string, columns proto.Results, onRow func(int)) (elapsed time.Duration, err error) {
	err = v.catalog.connections.use(ctx, destination{view: v}, func(client *ch.Client) error {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		began, answered := time.Now(), false
		err := client.Do(ctx, ch.Query{
			Body: sql, QuotaKey: v.login.QuotaKey, Result: columns,
			OnResult: func(context.Context, proto.Block) error {
				for i := range columns.Rows() {
					onRow(i)
					answered = true
				}
				return nil
			},
		})
		if elapsed = time.Since(began); answered && !ch.IsException(err) {
			return nil
		}
		return err
	})
	return elapsed, err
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
