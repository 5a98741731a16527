package insert

import (
	"context"
	"regexp"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
)

// volatility is how a value that the server computes can differ between two attempts.
type volatility uint8

const (
	steady   volatility = iota
	drifting            // with the clock, the server or other data
	random              // every time
)

// volatileColumns holds the columns that are not steady.
type volatileColumns map[string]volatility

var (
	randomFunction = regexp.MustCompile(`(?i)^(rand.*|generate.*|fuzz.*|obfuscateQuery|dateTimeToUUIDv7|arrayRandomSample|array(Partial)?Shuffle|` +
		`(current_?|initial_?)?query_?id|connection_?id|transactionID|rowNumber.*|block(Number|Size|SerializedSize))$`)
	driftingFunction = regexp.MustCompile(`(?i)^(now.*|today|yesterday|cur(date|rent.*)|local(time|timestamp)|utc_?timestamp|initial_?query_?start_?time|` +
		`.*uptime|dict(Get.*|Has|IsIn)|joinGet.*|file|filesystem.*|get(Macro|.*Setting.*|Server.*|OSKernelVersion|ClientHTTPHeader)|` +
		`(full)?hostName|fqdn|displayName|server.*|tcpPort|shard(Num|Count)|version|revision|buildId|timeZone|database|schema|` +
		`(session_|auth|authenticated)?user|(enabled|default)(Roles|Profiles)|hasColumnInTable|catboostEvaluate|naiveBayes.*)$`)
	// bareClock can be called without brackets.
	bareClock = regexp.MustCompile(`(?i)^(current_(date|timestamp)|localtime(stamp)?)$`)
)

// inTokens judges the tokens from first up to end.
func (columns volatileColumns) inTokens(text *sqltext.Text, first, end int) volatility {
	worst := steady
	for i := first; i < end; i++ {
		if !text.IsName(i) {
			continue
		}
		name, isCall := text.Value(i), text.Is(i+1, "(")
		switch {
		case isCall && randomFunction.MatchString(name):
			return random
		case isCall && driftingFunction.MatchString(name), bareClock.MatchString(name), text.Is(i, "SELECT"):
			worst = max(worst, drifting)
		case !isCall:
			worst = max(worst, columns[name])
		}
	}
	return worst
}

// in judges an expression.
func (columns volatileColumns) in(expression string) volatility {
	text := sqltext.Scan(expression)
	return columns.inTokens(text, 0, len(text.Tokens))
}

// raise reports whether it changed anything.
func (columns volatileColumns) raise(name string, to volatility) bool {
	if to <= columns[name] {
		return false
	}
	columns[name] = to
	return true
}

// addDefaults adds the columns that the table computes because they are not supplied.
func (columns volatileColumns) addDefaults(ctx context.Context, view *catalog.View, table *catalog.Table, supplied func(string) bool) error {
	var computed []catalog.Column
	for _, column := range table.Columns {
		if column.DefaultExpression == "" || isInsertable(column) && supplied(column.Name) {
			continue
		}
		computed = append(computed, column)
		if columns.raise(column.Name, columns.in(column.DefaultExpression)) {
			continue
		}
		external, err := callsUserFunction(ctx, view, column.DefaultExpression)
		if err != nil {
			return err
		}
		if external {
			columns.raise(column.Name, drifting)
		}
	}
	// A default may use a column that comes after it.
	for changed := len(columns) > 0; changed; {
		changed = false
		for _, column := range computed {
			changed = columns.raise(column.Name, columns.in(column.DefaultExpression)) || changed
		}
	}
	return nil
}

func isInsertable(column catalog.Column) bool {
	return column.DefaultKind != "MATERIALIZED" && column.DefaultKind != "ALIAS"
}

// callsUserFunction finds the functions whose bodies a definition does not show.
func callsUserFunction(ctx context.Context, view *catalog.View, expression string) (bool, error) {
	text := sqltext.Scan(expression)
	for i := range text.Tokens {
		if !text.IsName(i) || !text.Is(i+1, "(") {
			continue
		}
		functions, err := view.Functions(ctx)
		if err != nil {
			return false, err
		}
		if _, defined := functions.Definitions[text.Value(i)]; defined {
			return true, nil
		}
	}
	return false, nil
}

// addAliases adds what a view's query computes under a name of its own.
func (columns volatileColumns) addAliases(query string) {
	text := sqltext.Scan(query)
	for changed := true; changed; {
		changed = false
		starts := []int{0} // where the expression began, at each depth of brackets
		for i := range text.Tokens {
			top := len(starts) - 1
			switch {
			case text.IsAny(i, "(", "["):
				starts = append(starts, i+1)
			case text.IsAny(i, ")", "]") && top > 0:
				starts = starts[:top]
			case text.IsAny(i, ",", "SELECT"):
				starts[top] = i + 1
			case text.Is(i, "AS") && text.IsName(i+1):
				changed = columns.raise(text.Value(i+1), columns.inTokens(text, starts[top], i)) || changed
			}
		}
	}
}
