package statement

// Neutral are the settings under which a query of the proxy's own is parsed as
// it is written, and answered afresh and in full. They lift no limit on reading.
var Neutral = []Setting{
	{"dialect", "clickhouse"}, {"max_query_size", "16777216"}, {"max_parser_depth", "1000"}, {"max_parser_backtracks", "1000000"},
	{"max_ast_depth", "1000"}, {"max_ast_elements", "50000"}, {"max_expanded_ast_elements", "500000"}, {"max_subquery_depth", "100"},
	{"use_query_cache", "0"}, {"limit", "0"}, {"offset", "0"}, {"extremes", "0"}, {"additional_result_filter", ""},
	{"max_result_rows", "0"}, {"max_result_bytes", "0"}, {"max_columns_to_read", "0"},
	{"max_temporary_columns", "0"}, {"max_temporary_non_const_columns", "0"},
}

// Uncounted returns a SELECT of one column in a form that no quota counts, since the analyzer
// exempts any query with a branch that reads system.one. none is a constant of the column's type.
// A scalar subquery is exempt as well, but sees other settings than its user has.
func Uncounted(query, none string) string {
	return "SELECT " + none + " FROM system.one WHERE 0 UNION ALL " + query
}
