package compare

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// freshnessWindow is the one for which a report counts the reads that would share an answer.
const freshnessWindow = 30 * time.Second

// entriesPerShape allows for the server's log, which tells a shape's raw runs from those in each rewritten form.
const entriesPerShape = 20

// Selection says which reads to take from the query log.
type Selection struct {
	Since time.Duration
	// Shapes is how many of the most frequent to take, and Statements how many different ones of each.
	Shapes, Statements int
}

// frequentShapes leaves out the proxy's own queries. A shape's statements are the latest, then a random
// sample of its runs, and then the first that differ, since a few frequent ones may fill the sample.
const frequentShapes = `SELECT toJSONString(CAST((
  current_database, user,
  arraySlice(arrayDistinct(arrayConcat([argMax(query, event_time_microseconds)], groupArraySample(%[5]d)(query),
    groupUniqArray(%[5]d)(query))), 1, %[5]d),
  argMax(if(http_user_agent = '', client_name, http_user_agent), event_time_microseconds), toString(argMax(address, event_time_microseconds)),
  argMax(Settings, event_time_microseconds), groupUniqArrayArray(used_table_functions),
  toUInt32(count()), toUInt32(countIf(position(query, %[6]s) > 0)),
  toUInt32(count() - uniqExact(cityHash64(query), intDiv(toUInt32(event_time), %[2]d))),
  toUInt32(count() OVER ()), toUInt32(sum(count()) OVER ())
 ), 'Tuple(Database String, User String, Statements Array(String), Client String, Address String, Settings Map(String, String),
  TableFunctions Array(String), Runs UInt32, Rewritten UInt32, Repeats UInt32, AllShapes UInt32, AllRuns UInt32)'))
FROM %[1]s
WHERE event_date >= toDate(now() - %[3]d) AND event_time >= now() - %[3]d AND type = 'QueryFinish' AND query_kind = 'Select' AND is_initial_query
  AND arrayExists(name -> name NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA', '_table_function'), databases)
  AND position(client_name, 'chproxy-dedup') = 0
GROUP BY normalized_query_hash, user, current_database
ORDER BY count() DESC
LIMIT %[4]d`

// logged is a row of frequentShapes.
type logged struct {
	Database, User, Client     string
	Statements, TableFunctions []string
	Address                    netip.Addr
	Settings                   map[string]string
	Runs, Rewritten, Repeats   uint64
	// AllShapes and AllRuns are those of the whole period.
	AllShapes, AllRuns uint64
}

// CompareLogged is [Comparer.Compare] for the most frequent shapes in the query logs of all upstreams.
// The report is nil if a log cannot be read.
func (c *Comparer) CompareLogged(ctx context.Context, selection Selection) (*Report, error) {
	coverage := &LogCoverage{From: time.Now().Add(-selection.Since).UTC().Truncate(time.Second)}
	var entries []logged
	for _, upstream := range c.cluster.Upstreams() {
		found, source, err := c.readLog(ctx, upstream, selection)
		if err != nil {
			return nil, fmt.Errorf("cannot read system.query_log on %s: %w", upstream.Name(), err)
		}
		entries, coverage.Sources = append(entries, found...), append(coverage.Sources, source)
		if len(found) > 0 {
			coverage.Runs += found[0].AllRuns
			coverage.ShapesLeftOut = max(coverage.ShapesLeftOut, found[0].AllShapes-uint64(len(found)))
		}
	}
	candidates := byShape(entries, selection.Statements)
	if surplus := len(candidates) - selection.Shapes; surplus > 0 {
		candidates, coverage.ShapesLeftOut = candidates[:selection.Shapes], coverage.ShapesLeftOut+uint64(surplus)
	}
	for _, candidate := range candidates {
		coverage.RunsTaken += candidate.Runs
	}
	report, err := c.Compare(ctx, candidates)
	report.Coverage.Log = coverage
	return report, err
}

// readLog also says whose log it has read. On ClickHouse Cloud each replica behind the one address has its own.
func (c *Comparer) readLog(ctx context.Context, upstream *pool.Upstream, selection Selection) (entries []logged, source string, err error) {
	source = upstream.Name()
	if c.runner.Server.Settings["cloud_mode"].Value == "1" {
		entries, err = c.askLog(ctx, upstream, "clusterAllReplicas('default', system.query_log)", selection)
		if !catalog.Forbidden(err) {
			return entries, "every replica of " + source, err
		}
		source = "only one replica of " + source + " (the login lacks READ ON REMOTE)"
	}
	entries, err = c.askLog(ctx, upstream, "system.query_log", selection)
	return entries, source, err
}

func (c *Comparer) askLog(ctx context.Context, upstream *pool.Upstream, table string, selection Selection) ([]logged, error) {
	rows, err := c.view.Ask(ctx, catalog.Query{
		SQL: fmt.Sprintf(frequentShapes, table, int(freshnessWindow.Seconds()), int64(selection.Since.Seconds()),
			selection.Shapes*entriesPerShape, selection.Statements, sqltext.QuoteString(pipeline.Signature)),
		Upstream: upstream, Settings: c.runner.Guards(nil), Timeout: c.options.TimeLimit,
	})
	if err != nil {
		return nil, err
	}
	entries := make([]logged, len(rows))
	for i, row := range rows {
		if err := json.Unmarshal([]byte(row[0]), &entries[i]); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// byShape takes the proxy's rewrites back, and joins the entries that its callers sent in one shape. The most frequent come first.
func byShape(entries []logged, statements int) []Candidate {
	type shape struct{ masked, user, database string }
	shapes := map[shape]Candidate{}
	for _, entry := range entries {
		next := entry.candidate()
		key := shape{sqltext.Scan(next.SQL).MaskLiterals(), next.User, next.Database}
		joined, known := shapes[key]
		if !known {
			shapes[key] = next
			continue
		}
		for _, sql := range slices.Concat([]string{next.SQL}, next.Others) {
			if len(joined.Others)+1 < statements && sql != joined.SQL && !slices.Contains(joined.Others, sql) {
				joined.Others = append(joined.Others, sql)
			}
		}
		joined.TableFunctions = append(joined.TableFunctions, next.TableFunctions...)
		joined.Runs += next.Runs
		joined.Rewritten += next.Rewritten
		joined.Repeats += next.Repeats
		shapes[key] = joined
	}
	return slices.SortedFunc(maps.Values(shapes), func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(b.Runs, a.Runs), cmp.Compare(a.SQL, b.SQL), cmp.Compare(a.User, b.User))
	})
}

func (l logged) candidate() Candidate {
	candidate := Candidate{
		Database: l.Database, User: l.User, Client: l.Client, Address: l.Address.Unmap(),
		TableFunctions: l.TableFunctions, Runs: l.Runs, Rewritten: l.Rewritten, Repeats: l.Repeats,
	}
	var sent []string
	for _, sql := range l.Statements {
		if original, known := pipeline.AsSent(sql); known && !slices.Contains(sent, original) {
			sent = append(sent, original)
		}
	}
	if candidate.OnlyRewritten = sent == nil; candidate.OnlyRewritten {
		sent = l.Statements[:1]
	}
	candidate.SQL, candidate.Others = sent[0], sent[1:]
	for _, name := range slices.Sorted(maps.Keys(l.Settings)) {
		candidate.Settings = append(candidate.Settings, statement.Setting{Name: name, Value: l.Settings[name]})
	}
	return candidate
}
