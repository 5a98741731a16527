package exact

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// Lookup is a SELECT that a statement which writes must have answered first.
type Lookup struct {
	SQL, Database string
	// Settings win over the caller's own.
	Settings []Override
}

// A mutation's text is stored with the table, and for a replicated one in a Keeper node of at most 1 MiB.
const (
	maxLookedUpRows  = 50_000
	maxLookedUpBytes = 768 << 10
)

// ask returns the one row of a query, as text.
func (d *document) ask(query string) ([]string, *Refusal) {
	if d.err != nil {
		return nil, &Refusal{} // which the earlier error hides
	}
	if d.Lookup == nil {
		return nil, &Refusal{
			Reason: ReasonMutation,
			Cause:  "rows must be looked up first, and the request cannot run a query",
			Remedy: "Store the subquery's result in a table first, and read that",
		}
	}
	settings := slices.Clone(d.result.Settings)
	for _, wanted := range []Override{
		{Name: "final", Value: "0"}, {Name: "apply_mutations_on_fly", Value: "1"}, {Name: "empty_result_for_aggregation_by_empty_set", Value: "0"},
	} {
		if d.MaySet(wanted) {
			settings = append(settings, wanted)
		}
	}
	for _, limit := range allOverflows {
		switch throw := (Override{Name: limit.Mode, Value: "throw"}); {
		case !d.MayDrop(limit):
		case d.MaySet(throw):
			settings = append(settings, throw)
		default:
			return nil, fixedSetting(throw, "the rows that must be looked up first could be cut short")
		}
	}
	row, err := d.Lookup(Lookup{SQL: query, Database: d.Database, Settings: settings})
	if errors.Is(err, ErrUnanswered) {
		d.fail(err)
	}
	if err != nil {
		return nil, &Refusal{
			Reason: ReasonMutation,
			Cause:  "rows must be looked up first, as the same user and outside its session, and that failed (" + err.Error() + ")",
			Remedy: "Grant SELECT on the tables that the statement names, and use no temporary table",
		}
	}
	return row, nil
}

// inUTC is SQL for the type of r, with each time in UTC. In a zone with summer time, one text can mean two moments.
const inUTC = `replaceRegexpAll(replaceRegexpAll(toTypeName(r), '\\bDateTime\\b(\\([^)]*\\))?', 'DateTime(\'UTC\')'),` +
	` '\\bDateTime64\\((\\d+)[^)]*\\)', 'DateTime64(\\1, \'UTC\')')`

// constantRows are the distinct rows of a query, as a constant array: of values for one column, and otherwise of tuples.
type constantRows struct {
	sql   string
	count int
}

// lookUpRows runs a query now, so that a mutation can do without it.
func (d *document) lookUpRows(query string) (constantRows, *Refusal) {
	row, refusal := d.ask(fmt.Sprintf(
		"SELECT toString(count()), toString(groupArray(CAST(r, %s))), toTypeName(groupArray(CAST(r, %[1]s))), toTypeName(groupArray(r)),"+
			" toString(length(tupleNames(any(r)))) FROM (SELECT DISTINCT tuple(*) AS r FROM (%s) LIMIT %d)", inUTC, query, maxLookedUpRows+1))
	if refusal != nil {
		return constantRows{}, refusal
	}
	count, _ := strconv.Atoi(row[0])
	text, textType, ownType, columns := row[1], row[2], row[3], row[4]
	if count > maxLookedUpRows || len(text) > maxLookedUpBytes {
		return constantRows{}, &Refusal{
			Reason: ReasonMutation,
			Cause: fmt.Sprintf("the rows that must be looked up first, which are older versions or those of a subquery on the table itself,"+
				" are more than %d or take more than %d KiB", maxLookedUpRows, maxLookedUpBytes>>10),
			Remedy: "Delete in ranges of the key. Or store the keys with CREATE TABLE … AS SELECT, and delete WHERE the key is IN that table",
		}
	}
	// A float is read exactly only as a literal, and a decimal only from a string.
	switch {
	case !strings.Contains(ownType, "Float") || count == 0:
		text = sqltext.QuoteString(text)
	case columns == "1": // as a literal, (1.5) is no tuple
		text = "arrayZip(" + text + ")"
	}
	sql := "CAST(" + text + ", " + sqltext.QuoteString(textType) + ")"
	if textType != ownType {
		sql = "CAST(" + sql + ", " + sqltext.QuoteString(ownType) + ")"
	}
	if columns == "1" {
		sql = "tupleElement(" + sql + ", 1)"
	}
	return constantRows{sql, count}, nil
}
