package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/pool"
)

// Query is a statement for [View.Ask].
type Query struct {
	SQL      string
	Database string              // empty for the user's default
	Settings []statement.Setting // one that the user may not set is an error
	// Params are the values of its query parameters, in the Escaped format.
	Params map[string]string
	// External are the rows of [ExternalTable], whose columns are strings called c0, c1 and so on.
	External [][]string
	// Upstream is the server to ask. With nil, any that answers will do.
	Upstream *pool.Upstream
	// Timeout is each server's time once it is connected. Zero means 10 seconds.
	Timeout time.Duration
	// Fresh asks on a new connection, which is closed afterwards.
	Fresh bool
}

// Ask runs a statement that is safe to repeat, and returns its rows as text.
// Columns must be String, integers or Float64. Nothing is cached. The profile's
// limits on reading apply, but not what garbles a query or trims its result,
// as far as the user may turn that off.
func (v *View) Ask(ctx context.Context, query Query) ([][]string, error) {
	profile := v.profile.Load()
	if profile == nil {
		var err error
		if profile, err = v.Server(ctx); err != nil {
			return nil, err
		}
	}
	settings := slices.Concat(profile.Acceptable(statement.Neutral), query.Settings)
	r := request{lane{scans: query.Timeout > lookupTimeout, upstream: query.Upstream}, query.Database, cmp.Or(query.Timeout, lookupTimeout), query.Fresh}
	var rows [][]string
	err := v.use(ctx, r, func(ctx context.Context, conn *connection) error {
		rows = nil
		var columns proto.Results
		err := conn.do(ctx, proto.ClientQueryInitial, ch.Query{
			Body: query.SQL, QuotaKey: v.login.QuotaKey, Settings: onWire(settings, true), Result: columns.Auto(),
			Parameters: parameters(query.Params), ExternalTable: ExternalTable, ExternalData: externalData(query.External),
			OnResult: func(context.Context, proto.Block) (err error) {
				rows, err = appendRows(rows, columns)
				return err
			},
		})
		return unlessExtremes(err)
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// ExternalTable is the name under which a query reads its External rows.
const ExternalTable = "_external"

func externalData(rows [][]string) (columns []proto.InputColumn) {
	for i, row := range rows {
		for n, value := range row {
			if i == 0 {
				columns = append(columns, proto.InputColumn{Name: fmt.Sprint("c", n), Data: new(proto.ColStr)})
			}
			columns[n].Data.(*proto.ColStr).Append(value)
		}
	}
	return columns
}

func onWire(settings []statement.Setting, important bool) []ch.Setting {
	converted := make([]ch.Setting, len(settings))
	for i, setting := range settings {
		converted[i] = ch.Setting{Key: setting.Name, Value: setting.Value, Important: important}
	}
	return converted
}

func parameters(values map[string]string) (converted []proto.Parameter) {
	for name, value := range values {
		converted = append(converted, proto.Parameter{Key: name, Value: sqltext.QuoteString(value)})
	}
	return converted
}

// unlessExtremes drops ch-go's error about the packet that extremes = 1 puts after the last row.
func unlessExtremes(err error) error {
	if err != nil && !ch.IsException(err) && strings.Contains(err.Error(), fmt.Sprintf("unexpected packet %q", proto.ServerCodeExtremes)) {
		return nil
	}
	return err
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
			case *proto.ColUInt16:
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
				return nil, fmt.Errorf("column %s is %s: convert it with toString: %w", column.Name, data.Type(), errors.ErrUnsupported)
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}
