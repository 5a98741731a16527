// Package function is the one table of what ClickHouse's functions do.
// One that it does not know, such as a user's own, may do anything.
package function

import (
	_ "embed"
	"regexp"
	"strings"
)

// Volatility is how a value can differ between two evaluations on the same row. Combine them with max.
type Volatility uint8

const (
	// Deterministic follows from the arguments alone.
	Deterministic Volatility = iota
	// Drifting changes with the clock, the server, the session or other data.
	Drifting
	// Random may differ every time.
	Random
)

// Properties are those of one function.
type Properties struct {
	// Name is in lower case if the server takes the function in any case, and otherwise as it was given.
	Name       string
	Volatility Volatility
	// Aggregate is also set for a window function, and for an aggregate with combinators.
	Aggregate bool
	// Base is an aggregate without its Combinators, which are in the order written: sum and [If State] for sumIfState.
	Base        string
	Combinators []string
	// Scalar is set if it is known to give one value for one row, without looking at other rows.
	Scalar bool
	// Generator is set if it makes up a value without looking at other rows, as rand does and neighbor does not.
	Generator bool
	// HigherOrder is set if its first argument may be a function.
	HigherOrder bool
	// Clock is set if it gives one time for the whole statement, in every subquery.
	Clock bool
}

// Of describes the function that a call names.
func Of(name string) Properties {
	if known, found := deterministic.find(name); found {
		_, higherOrder := higherOrder.find(name)
		return Properties{Name: known, Scalar: !multiplies[known], HigherOrder: higherOrder}
	}
	if p, found := aggregate(name); found {
		return p
	}
	if drifting.MatchString(name) {
		return Properties{Name: name, Volatility: Drifting, Scalar: true, Clock: clocks[strings.ToLower(name)]}
	}
	return Properties{Name: name, Volatility: Random, Generator: generator.MatchString(name)}
}

func aggregate(name string) (Properties, bool) {
	const maxCombinators = 8
	p := Properties{Aggregate: true}
	for range maxCombinators {
		if base, found := aggregates.find(name); found {
			p.Base, p.Name = base, base+strings.Join(p.Combinators, "")
			if base == "groupArraySample" {
				p.Volatility = Random
			}
			return p, true
		}
		suffix := combinator.FindString(name)
		if suffix == "" {
			break
		}
		name, p.Combinators = strings.TrimSuffix(name, suffix), append([]string{suffix}, p.Combinators...)
	}
	return Properties{}, false
}

// NeedsNoBrackets reports whether a name that is no column calls a drifting function, as now does.
// It is false for user, database and schema, which are common names of columns.
func NeedsNoBrackets(name string) bool { return withoutBrackets[strings.ToLower(name)] }

// names holds a name that the server takes in any case as ~name, in lower case.
type names map[string]bool

func namesOf(list string) names {
	set := names{}
	for name := range strings.FieldsSeq(list) {
		set[name] = true
	}
	return set
}

func (n names) find(name string) (string, bool) {
	if n[name] && !strings.HasPrefix(name, "~") {
		return name, true
	}
	lower := strings.ToLower(name)
	return lower, n["~"+lower]
}

// These lists come from the server: go test ./internal/sql/function -update
var (
	//go:embed deterministic.txt
	deterministicList string
	//go:embed aggregates.txt
	aggregateList string
	//go:embed higher_order.txt
	higherOrderList string
)

// grammar are the calls that the parser or the analyzer turns into others, so that system.functions lacks them.
const grammar = `between notBetween ~exists ~dateadd ~date_add ~datesub ~date_sub ~timestampadd ~timestamp_add ~timestampsub ~timestamp_sub
	~lambda ~untuple ~grouping ~and ~or ~not ~in ~like ~ilike`

var (
	deterministic = namesOf(deterministicList + grammar)
	aggregates    = namesOf(aggregateList)
	higherOrder   = namesOf(higherOrderList)
	// multiplies are deterministic, and do not give one value for one row.
	multiplies = namesOf("arrayJoin unnest untuple grouping")
	clocks     = namesOf("now now64 today yesterday current_date current_timestamp")
	combinator = regexp.MustCompile(`(If|Array|Map|Tuple|(Simple)?State|Merge|ForEach|Distinct|OrDefault|OrNull|Resample|ArgMin|ArgMax)$`)
	generator  = regexp.MustCompile(`(?i)^(rand|generate(UUID|ULID|SnowflakeID|SerialID))`)
	drifting   = regexp.MustCompile(`(?i)^(now(64|InBlock.*)?|today|yesterday|curdate|` +
		`current_?(date|timestamp|database|user|schemas|roles|profiles)|` +
		`local(time|timestamp)|utc_?timestamp|initial_?query_?start_?time|(zookeeperSession)?uptime|dict(Get.*|Has|IsIn)|joinGet(OrNull)?|` +
		`region(To.*|In|Hierarchy)|file|filesystem.*|get(Macro|.*Setting.*|ServerPort|OSKernelVersion|ClientHTTPHeader)|globalVariable|` +
		`(full)?hostName|fqdn|displayName|server(UUID|TimeZone)|tcpPort|shard(Num|Count)|version|revision|buildId|timeZone|database|schema|` +
		`(session_|auth|authenticated)?user|(enabled|default)(Roles|Profiles)|hasColumnInTable|catboostEvaluate|naiveBayes.*|showCertificate)$`)
	withoutBrackets = namesOf(`now today curdate current_date current_timestamp localtime localtimestamp
		current_user currentuser session_user current_database currentdatabase currenthandler currentrequesturl`)
)
