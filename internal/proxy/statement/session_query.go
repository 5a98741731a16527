package statement

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

// worstValues are assumed of a session's settings that the proxy had to override, where they matter to a plan.
var worstValues = map[string]string{"dialect": "other", "use_query_cache": "1"}

// plainReply undoes the settings with which a server since 26.8 pages, formats and compresses a reply.
var plainReply = []Setting{{"page", "0"}, {"format", ""}, {"output_format", ""}, {"compression", ""}}

var wellFormed = regexp.MustCompile(`^([0-9A-F;,=]+|null)$`)

// query runs a SELECT of one value. Its answer does not show the masked
// settings as they are. Each has a value to assume, or "" for the profile's.
func (s *Session) query(ctx context.Context, sql string, params ...Setting) (answer string, masked map[string]string, err error) {
	answer, masked, err = s.queryBySelect(ctx, sql, params)
	if !isHindered(answer, err) {
		return answer, masked, err
	}
	if answer, masked := s.queryByDescribe(ctx, sql, params); answer != "" {
		return answer, masked, nil
	}
	if forbidsSetting(err) {
		return s.queryByExplain(ctx, sql, params)
	}
	return answer, masked, err
}

func forbidsSetting(err error) bool {
	return ch.IsErr(err, proto.ErrReadonly, proto.ErrSettingConstraintViolation)
}

// queryBySelect sends settings only if it has to, and the dialect last, which shows whether that is in the way.
func (s *Session) queryBySelect(ctx context.Context, sql string, params []Setting) (answer string, masked map[string]string, err error) {
	uncounted := Uncounted(sql, "''")
	answer, err = s.ask(ctx, uncounted, params)
	butDialect := slices.DeleteFunc(slices.Clone(Neutral), func(s Setting) bool { return s.Name == "dialect" })
	for _, settings := range [][]Setting{butDialect, slices.Concat(butDialect, plainReply), Neutral} {
		if !isHindered(answer, err) {
			break
		}
		answer, err = s.ask(ctx, uncounted, slices.Concat(settings, params))
		if forbidsSetting(err) {
			break
		}
		masked = map[string]string{}
		for _, setting := range settings {
			masked[setting.Name] = worstValues[setting.Name]
		}
	}
	return answer, masked, err
}

// isHindered reports whether the session's settings may have spoilt a query.
func isHindered(answer string, err error) bool {
	if err == nil {
		return !wellFormed.MatchString(answer)
	}
	return ch.IsException(err) && !ch.IsErr(err, proto.ErrUnknownQueryParameter, proto.ErrTooManySimultaneousQueries,
		proto.ErrAuthenticationFailed, proto.ErrSessionNotFound, proto.ErrSessionIsLocked)
}

var (
	explainedAnswer = regexp.MustCompile(`Enum8\('([^']*)'`)
	describedAnswer = regexp.MustCompile(`answer\.<([^>]*)><([^>]*)>`)
	// resetInScalars are the settings that the server turns off for a scalar subquery. All but the first are numbers.
	resetInScalars = []string{
		"implicit_table_at_top_level", "allow_experimental_parallel_reading_from_replicas", "enable_parallel_replicas",
		"max_result_rows", "max_result_bytes", "extremes",
	}
)

// queryByExplain is for a user who may send no setting. The answer comes as the name
// of a type in an EXPLAIN, which the query cache lets pass and no offset skips.
func (s *Session) queryByExplain(ctx context.Context, sql string, params []Setting) (answer string, masked map[string]string, err error) {
	const explain = "EXPLAIN json = 1, header = 1 SELECT CAST(1, concat('Enum8(''', assumeNotNull((%s)), ''' = 1)')) AS answer"
	plan, err := s.ask(ctx, fmt.Sprintf(explain, sql), params)
	if found := explainedAnswer.FindStringSubmatch(plan); found != nil {
		answer = found[1]
	}
	masked = map[string]string{}
	for _, name := range resetInScalars {
		masked[name] = ""
	}
	return answer, masked, err
}

// describeQuery has a query's answer come as the name of a column, followed by the true values of resetInScalars.
var describeQuery = func() string {
	values := []string{"hex(getSetting('" + resetInScalars[0] + "'))"}
	for _, number := range resetInScalars[1:] {
		values = append(values, "hex(toString(getSetting('"+number+"') + 0))")
	}
	return "DESCRIBE (SELECT untuple(CAST(tuple(1), concat('Tuple(`<', assumeNotNull((%s)), '><', " +
		strings.Join(values, ", ',', ") + ", '>` UInt8)'))) AS answer)"
}()

// queryByDescribe sends no setting, and answers "" if it fails, as it does on older servers. Since 26.8 a
// session can have the server build a query around every SELECT and EXPLAIN, but not around a DESCRIBE:
//
//	SET filter = 'k < 3'; SELECT 1 -- Unknown expression or function identifier `k`
func (s *Session) queryByDescribe(ctx context.Context, sql string, params []Setting) (answer string, masked map[string]string) {
	columns, _ := s.ask(ctx, fmt.Sprintf(describeQuery, sql), params)
	found := describedAnswer.FindStringSubmatch(columns)
	if found == nil {
		return "", nil
	}
	values, err := decodeWords(found[2])
	if err != nil || len(values) != len(resetInScalars) {
		return "", nil
	}
	masked = map[string]string{}
	for i, name := range resetInScalars {
		masked[name] = values[i]
	}
	return found[1], masked
}
