package timerange

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 123e6, time.UTC)

// at fills in a range of an hour that ends at end.
func at(template string, end time.Time) string {
	var pairs []string
	for name, t := range map[string]time.Time{"from": end.Add(-time.Hour), "to": end} {
		pairs = append(pairs, "$"+name+"_s", fmt.Sprint(t.Unix()), "$"+name+"_ms", fmt.Sprint(t.UnixMilli()),
			"$"+name+"_text", t.Format("2006-01-02 15:04:05.999"), "$"+name+"_iso", t.In(Zone("Asia/Tokyo")).Format(time.RFC3339),
			"$"+name+"_tokyo", t.In(Zone("Asia/Tokyo")).Format(time.DateTime))
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

func TestOnlyARangeThatMovesWithTheClockIsTakenOut(t *testing.T) {
	for where, want := range map[string]bool{
		"at >= fromUnixTimestamp64Milli($from_ms) AND at <= fromUnixTimestamp64Milli($to_ms)":     true,
		"at >= toDateTime($from_s) AND at <= toDateTime($to_s) AND day >= toDate($from_s)":        true,
		"(at >= toDateTime64($from_ms/1000, 3) AND at <= toDateTime64($to_ms/1000, 3)) AND k = 1": true,
		"at > '2026-03-01 00:00:00' AND at < '$to_text'":                                          true,
		"at BETWEEN '$from_text' AND '$to_text'":                                                  true,
		"at > '$from_text' AND at < parseDateTimeBestEffort('$to_iso')":                           true,
		"at > '$from_text' AND at < toDateTime('$to_tokyo', 'Asia/Tokyo')":                        true,
		"at > '$from_text' AND at < $to_s::DateTime":                                              true,
		"at > '$from_text' AND at < {to:DateTime64(3)}":                                           true,
		"at > '$from_text' AND at < fromUnixTimestamp64Milli({to:Int64})":                         true,
		"k IN (SELECT k FROM u WHERE at > '$from_text' AND at < '$to_text')":                      true,
		"at > '$from_text' AND at < '$to_text' GROUP BY k ORDER BY 1 DESC LIMIT 10":               true,

		"at > '$from_text' AND at < '$to_text' ORDER BY at DESC LIMIT 50":                          false, // a page
		"at > '$from_text' AND at < '$to_text' ORDER BY at OFFSET 0 ROWS FETCH FIRST 50 ROWS ONLY": false,
		"NOT at BETWEEN '$from_text' AND '$to_text'":                                               false,
		"at > '2026-03-01 00:00:00' AND at < '$to_text' GROUP BY k LIMIT 50":                       false,
		"at < '$to_text'":                                               false,
		"at < '$to_text' AND seen < '$from_text'":                       false,
		"at > '$from_text' AND at < '$to_tokyo'":                        false, // nine hours from now
		"at < '$from_text'":                                             false, // an hour ago
		"at > '$to_text'":                                               false, // a cursor
		"toDateTime($to_s) < at":                                        false,
		"at = '$to_text'":                                               false,
		"at = toStartOfSecond(toDateTime64('$to_text', 3))":             false,
		"toDateTime($to_s) = at":                                        false,
		"at IN (toDateTime($to_s), 0)":                                  false,
		"id < $to_s":                                                    false,
		"at > '$from_text' AND at < '$to_text' AND id >= $to_ms":        false,
		"at > '$from_text' AND at < '$to_text' AND seen = '$from_text'": false,
		"at > '$from_text' AND at < toDateTime({to:Int64}) AND id = {to:Int64}": false,
	} {
		find := func(end time.Time) Range {
			params := map[string]string{}
			if strings.Contains(where, "{") {
				params["to"] = at("$to_ms", end)
			}
			return Find(sqltext.Scan("SELECT k FROM t WHERE "+at(where, end)), params, time.UTC)
		}
		later := noon.Add(7877 * time.Millisecond) // a whole second, which has no fraction
		first, second := find(noon), find(later)
		same := first.SQL == second.SQL && first.Params["to"] == second.Params["to"]
		if got := same && second.EndsNear(later, time.Second) && second.Follows(first.Times, 8*time.Second); got != want {
			t.Errorf("%s: shared is %v\n%+v\n%+v", where, got, first, second)
		}
		if want && second.Follows(first.Times, 6*time.Second) {
			t.Errorf("%s: a range that has moved too far is near", where)
		}
	}
}

func TestAnotherRangeIsAnotherQuestion(t *testing.T) {
	times := func(seconds []float64) (times []time.Time) {
		for _, s := range seconds {
			times = append(times, noon.Add(time.Duration(s*float64(time.Second))))
		}
		return times
	}
	for name, c := range map[string]struct {
		earlier, next []float64
		want          bool
	}{
		"a refresh":                    {[]float64{-3600, 0}, []float64{-3400, 200}, true},
		"a clock read twice":           {[]float64{-3600, 0}, []float64{-3595, 5.002}, true},
		"a second longer":              {[]float64{-3600, 0}, []float64{-3596, 5}, false},
		"six seconds after five":       {[]float64{-5, 0}, []float64{-5.8, 0.2}, false},
		"a close page of an hour":      {[]float64{-3600, 0}, []float64{-3600, -0.5}, false},
		"a viewer that was overtaken":  {[]float64{-3600, 0}, []float64{-3600.3, -0.3}, true},
		"today so far":                 {[]float64{-3600, 0}, []float64{-3600, 200}, true},
		"five minutes after one":       {[]float64{-60, 0}, []float64{-300, 0}, false},
		"one minute after five":        {[]float64{-300, 0}, []float64{-50, 10}, false},
		"the minute before":            {[]float64{-60, 0}, []float64{-120, -60}, false},
		"the rows since the last poll": {[]float64{-10, 0}, []float64{0, 10}, false},
		"the next page":                {[]float64{0}, []float64{-0.5}, false},
		"the next page of an hour":     {[]float64{-3600, 0}, []float64{-3600, -20}, false},
	} {
		if got := (Range{Times: times(c.next)}).Follows(times(c.earlier), 5*time.Minute); got != c.want {
			t.Errorf("%s: shared is %v", name, got)
		}
	}
}
