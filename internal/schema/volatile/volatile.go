// Package volatile says whether an expression gives the same value each time.
// A function that it does not know, such as a user's own, may give any.
package volatile

import (
	_ "embed"
	"regexp"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// Level is how a value can differ between two evaluations on the same row. Combine levels with max.
type Level uint8

const (
	// Steady follows from the arguments alone.
	Steady Level = iota
	// Drifting changes with the clock, the server, the session or other data.
	Drifting
	// Random may differ every time.
	Random
)

// In judges an expression, or a list of them.
func In(expression string) Level {
	text, worst := sqltext.Scan(expression), Steady
	for i := range text.Tokens {
		worst = max(worst, At(text, i))
	}
	return worst
}

// At judges one token: a call, a clock without brackets, or a read of other data. A column is Steady.
func At(text *sqltext.Text, i int) Level {
	switch {
	case !text.IsName(i):
		return Steady
	case text.Is(i, "SELECT"), text.Is(i, "IN") && namesTable(text, i+1):
		return Drifting
	case text.Is(i+1, "("):
		return Function(text.Value(i))
	case text.IsAny(i, withoutBrackets...):
		return Drifting
	}
	return Steady
}

// namesTable reports whether the right side of IN may be a table, as in `id IN (shop.blocked)`.
func namesTable(text *sqltext.Text, i int) bool {
	if text.Is(i, "(") {
		i++
	}
	return text.IsName(i) && !text.IsAny(i+1, "(", ",") && !text.IsAny(i, "NULL", "true", "false")
}

// Function judges a name that a bracket follows. Types and keywords are Steady.
func Function(name string) Level {
	switch {
	case isSteady(name):
		return Steady
	case drifting.MatchString(name):
		return Drifting
	}
	return Random
}

func isSteady(name string) bool {
	for !steady[name] && !steady[anyCase+strings.ToLower(name)] {
		suffix := combinator.FindStringIndex(name)
		if suffix == nil {
			return false
		}
		name = name[:suffix[0]]
	}
	return true
}

// anyCase marks the names in steady.txt that the server takes in upper and lower case.
const anyCase = "~"

// steadyNames come from the server: go test ./internal/schema/volatile -update
//
//go:embed steady.txt
var steadyNames string

// keywords may stand before a bracket, and are no functions to the server.
const keywords = `~all ~any ~as ~between ~both ~by ~case ~distinct ~div ~else ~except ~exists ~filter ~from ~having ~interval ~intersect
	~join ~leading ~on ~over ~prewhere ~then ~trailing ~union ~using ~values ~when ~where ~with ~apply ~columns ~rollup ~cube ~sets ~grouping
	~dateadd ~date_add ~datesub ~date_sub ~timestampadd ~timestamp_add ~timestampsub ~timestamp_sub ~lambda ~untuple
	~and ~or ~not ~in ~like ~ilike ~regexp`

var (
	steady = func() map[string]bool {
		names := map[string]bool{}
		for name := range strings.FieldsSeq(steadyNames + keywords) {
			names[name] = true
		}
		return names
	}()
	combinator = regexp.MustCompile(`(If|Array|Map|(Simple)?State|Merge|ForEach|Distinct|OrDefault|OrNull|Resample|ArgMin|ArgMax)$`)
	drifting   = regexp.MustCompile(`(?i)^(now(64|InBlock.*)?|today|yesterday|curdate|` +
		`current_?(date|timestamp|database|user|schemas|roles|profiles)|` +
		`local(time|timestamp)|utc_?timestamp|initial_?query_?start_?time|(zookeeperSession)?uptime|dict(Get.*|Has|IsIn)|joinGet(OrNull)?|` +
		`region(To.*|In|Hierarchy)|file|filesystem.*|get(Macro|.*Setting.*|ServerPort|OSKernelVersion|ClientHTTPHeader)|globalVariable|` +
		`(full)?hostName|fqdn|displayName|server(UUID|TimeZone)|tcpPort|shard(Num|Count)|version|revision|buildId|timeZone|database|schema|` +
		`(session_|auth|authenticated)?user|(enabled|default)(Roles|Profiles)|hasColumnInTable|catboostEvaluate|naiveBayes.*|showCertificate)$`)
	// withoutBrackets lacks user, database and schema, which in a table's definition can only be columns.
	withoutBrackets = strings.Fields(`now today curdate current_date current_timestamp localtime localtimestamp
		current_user currentUser session_user current_database currentDatabase currentHandler currentRequestURL`)
)
