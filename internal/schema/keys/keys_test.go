package keys

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var columnTypes = map[string]string{
	"id": "UInt64", "name": "LowCardinality(String)", "f": "Float64", "n": "Nullable(UInt32)", "list": "Array(Nullable(UInt8))",
	"pair": "Tuple(a UInt8, b Float32)", "kind": "Enum8('Float' = 1)", "day": "Date", "day32": "Date32", "utc": "DateTime('UTC')",
	"local": "DateTime", "york": "DateTime('America/New_York')", "fine": "DateTime64(3, 'UTC')", "maybe": "Nullable(DateTime('UTC'))",
}

func typeOf(column string) string { return columnTypes[column] }

func TestWhatFollowsFromAKey(t *testing.T) {
	for _, c := range []struct {
		key, expression string
		want            Certainty
	}{
		{"id", "", Always},
		{"id", "tuple()", Always},
		{"id DESC, name", "(id % 4, cityHash64(name))", Always},
		{"id", "name", Never},
		{"id % 8", "id % 8", Always},
		{"id % 8", "(id % 8) + 1", Always},
		{"id % 8", "id", Never},
		{"id % 8", "id % 80", Never},
		{"intHash32(id)", "intHash32(id) % 4", Always},
		{"id", "rand()", Never},
		{"utc", "cityHash64(dateTimeToUUIDv7(utc))", Never},
		{"kind", "kind", Always},
		{"id, name", "(id > 5) AND (name IN ('a', 'b'))", Always},

		{"f", "f", Never},
		{"f", "toString(f)", Never},
		{"round(f)", "round(f)", Never},
		{"id / 2", "toString(id / 2)", Never},
		{"toFloat64(name)", "cityHash64(toFloat64(name))", Never},
		{"toInt32(f)", "toInt32(f) % 2", Always},
		{"pair", "cityHash64(pair)", Never},
		{"n", "n", Always},
		{"n", "intDiv(n, 10)", Always},
		{"n", "ifNull(n, 0) % 4", Always},
		{"n", "assumeNotNull(n)", Never},
		{"n", "ifNull(assumeNotNull(n + 1), 0)", Never},
		{"n", "cityHash64((n, 1))", Never},
		{"assumeNotNull(n)", "assumeNotNull(n)", Always},
		{"nullIf(id, 1)", "assumeNotNull(nullIf(id, 1))", Never},
		{"list", "arrayMap(x -> assumeNotNull(x), list)", Never},

		{"id, toDate(utc)", "toYYYYMM(utc)", Always},
		{"toDate(utc)", "toYYYYMM(toDate(utc))", Always},
		{"toDate(utc)", "(toMonday(utc), toYear(utc) % 2)", Always},
		{"toStartOfHour(utc)", "toDate(utc)", Always},
		{"toDate(utc)", "toYYYYMM(utc, 'UTC')", Always},
		{"toDate(utc)", "toYYYYMM(utc, 'Asia/Tokyo')", Never},
		{"toDate(utc, 'Asia/Tokyo')", "toYYYYMM(utc)", Never},
		{"toDate(utc)", "toStartOfHour(utc)", Never},
		{"toDate(utc)", "toYYYYMM(local)", Never},
		{"toDate(utc)", "toYYYYMM(utc + 1)", Never},
		{"toMonday(utc)", "toYYYYMM(utc)", Never},
		{"toMonth(utc)", "toYear(utc)", Never},
		{"toYYYYMM(utc)", "toMonday(utc)", Never},
		{"toDate(name)", "toYYYYMM(name)", Never},
		{"toDate(maybe)", "toYYYYMM(maybe)", Always},
		{"toDate(maybe)", "assumeNotNull(toYYYYMM(maybe))", Never},
		{"toDate(local)", "toYYYYMM(local)", Usually},
		{"toDate(york)", "toYYYYMM(york)", Usually},
		{"toDate(fine)", "toYYYYMM(fine)", Usually},
		{"toYYYYMMDD(fine)", "toYYYYMM(fine)", Always},
	} {
		if got := Parse(c.key).Determines(c.expression, typeOf); got != c.want {
			t.Errorf("ORDER BY %s, PARTITION BY %s: got %d, want %d", c.key, c.expression, got, c.want)
		}
	}
}

func TestRisksOfALayout(t *testing.T) {
	for _, c := range []struct {
		key, partition string
		want           Risks
	}{
		{"id", "", Risks{}},
		{"id, day", "toYYYYMM(day)", Risks{}},
		{"id", "toYYYYMM(day)", Risks{SeparateMerge: true, EarlyPruning: true}},
		{"id, toDate(utc)", "toYYYYMM(utc)", Risks{SeparateMerge: true, EarlyPruning: true}},
		{"id, toDate(utc)", "toDate(utc)", Risks{AnyPruning: true}},
		{"n", "assumeNotNull(n)", Risks{SeparateMerge: true, AutomaticMerge: true, AnyPruning: true}},
		{"f", "toString(f)", Risks{SeparateMerge: true, AutomaticMerge: true, AnyPruning: true}},
		{"round(f)", "round(f)", Risks{SeparateMerge: true, AnyPruning: true}},
	} {
		if got := Parse(c.key).Risks(c.partition, typeOf); got != c.want {
			t.Errorf("ORDER BY %s, PARTITION BY %s: got %+v, want %+v", c.key, c.partition, got, c.want)
		}
	}
}

// The times cover each type's whole range, and its first and last days closely.
var times = map[string]string{
	"day":   "toDate(number % 65536)",
	"day32": "toDate32('1900-01-01') + number % 146000",
	"utc":   "toDateTime(multiIf(number < 3000, number * 67, number < 6000, 4294967295 - (number - 3000) * 67, number * 28001), 'UTC')",
	"york":  "toDateTime(utc, 'America/New_York')",
	"fine":  "toDateTime64(day32, 3, 'UTC') + number % 86400",
}

func TestTheServerAgreesOnEveryPeriodThatAlwaysFollows(t *testing.T) {
	server := chtest.New(t, chtest.Options{})
	with := "WITH "
	for column, value := range times {
		with += value + " AS " + column + ", "
	}
	checked := 0
	for column := range times {
		functions := slices.DeleteFunc(slices.Sorted(maps.Keys(periods)), func(function string) bool {
			_, err := server.Post(t.Context(), "default", nil, fmt.Sprintf("%s 1 SELECT %s(%s) FROM numbers(1)", with, function, column))
			return err != nil // it does not take this type
		})
		for _, had := range functions {
			key := had + "(" + column + ")"
			var follow []string
			for _, wanted := range functions {
				if wanted := wanted + "(" + column + ")"; wanted != key && Parse(key).Determines(wanted, typeOf) == Always {
					follow = append(follow, fmt.Sprintf("if(min(%s) = max(%[1]s), '', '%[1]s ')", wanted))
				}
			}
			if len(follow) == 0 {
				continue
			}
			checked += len(follow)
			split := server.Must(t, fmt.Sprintf(
				"%s 1 SELECT DISTINCT concat('', %s) AS split FROM numbers(150000) GROUP BY %s HAVING split != ''",
				with, strings.Join(follow, ", "), key))
			if split != "" {
				t.Errorf("%s does not determine %s", key, split)
			}
		}
	}
	if checked < 200 {
		t.Errorf("only %d pairs were checked", checked)
	}
}
