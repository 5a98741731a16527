package exact

// commonFunctions are built into every release, which saves asking.
var commonFunctions = setOf(`and or not in if multiIf ifNull coalesce isNull isNotNull round floor abs length lower upper concat has tuple array
	toString toDate toDateTime toDateTime64 toYYYYMM toStartOfHour toStartOfDay toStartOfMonth toStartOfInterval now today
	count sum avg min max any argMax argMin uniq uniqExact countIf sumIf groupArray cast
	version timezone displayName revision currentDatabase currentUser`)

// sqlFunction returns the definition of a SQL function, or "". One can differ
// from a built-in function by letter case alone.
func (w *rewriter) sqlFunction(name string) string {
	if w.err != nil || commonFunctions.spells(name) {
		return ""
	}
	definition, err := w.Function(name)
	w.fail(err)
	return definition
}
