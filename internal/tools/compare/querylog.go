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

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
)

// window is the freshness for which a report counts the reads that would share an answer.
const window = 30 * time.Second

// frequentShapes leaves out the proxy's own queries, and those that it rewrote:
// they are exact as they stand, and would pass for reads that need no rewrite.
const frequentShapes = `SELECT toJSONString(CAST((
  toString(cityHash64(normalized_query_hash, user, current_database)), argMax(query, event_time_microseconds), current_database, user,
  argMax(if(http_user_agent = '', client_name, http_user_agent), event_time_microseconds), toString(argMax(address, event_time_microseconds)),
  argMax(Settings, event_time_microseconds), groupUniqArrayArray(used_table_functions),
  toUInt32(count()), toUInt32(count() - uniqExact(cityHash64(query), intDiv(toUInt32(event_time), %[1]d)))
 ), 'Tuple(Shape String, SQL String, Database String, User String, Client String, Address String, Settings Map(String, String),
  TableFunctions Array(String), Runs UInt32, Repeats UInt32)'))
FROM system.query_log
WHERE event_date >= toDate(now() - %[2]d) AND event_time >= now() - %[2]d AND type = 'QueryFinish' AND query_kind = 'Select' AND is_initial_query
  AND arrayExists(name -> name NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA', '_table_function'), databases)
  AND position(client_name, 'chproxy-dedup') = 0 AND position(query, '/* chproxy-dedup') = 0
GROUP BY normalized_query_hash, user, current_database
ORDER BY count() DESC
LIMIT %[3]d`

// logged is a row of frequentShapes.
type logged struct {
	Shape, SQL, Database, User, Client string
	Address                            netip.Addr
	Settings                           map[string]string
	TableFunctions                     []string
	Runs, Repeats                      uint64
}

// Frequent returns the latest statement of each of the most frequent shapes, over all upstreams.
func (c *Comparer) Frequent(ctx context.Context, since time.Duration, limit int) ([]Candidate, error) {
	shapes := map[string]Candidate{}
	for _, upstream := range c.cluster.Upstreams() {
		limited, cancel := context.WithTimeout(ctx, c.options.TimeLimit)
		rows, err := c.view.Ask(limited, catalog.Query{
			SQL:      fmt.Sprintf(frequentShapes, int(window.Seconds()), int64(since.Seconds()), limit),
			Upstream: upstream, Settings: c.runner.permitted(c.runner.guards()),
		})
		cancel()
		if err != nil {
			return nil, fmt.Errorf("cannot read system.query_log on %s: %w", upstream.Name(), err)
		}
		for _, row := range rows {
			var entry logged
			if err := json.Unmarshal([]byte(row[0]), &entry); err != nil {
				return nil, fmt.Errorf("cannot read system.query_log on %s: %w", upstream.Name(), err)
			}
			shapes[entry.Shape] = entry.addedTo(shapes[entry.Shape])
		}
	}
	candidates := slices.SortedFunc(maps.Values(shapes), func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(b.Runs, a.Runs), cmp.Compare(a.SQL, b.SQL), cmp.Compare(a.User, b.User))
	})
	return candidates[:min(limit, len(candidates))], nil
}

func (l logged) addedTo(earlier Candidate) Candidate {
	candidate := Candidate{
		SQL: l.SQL, Database: l.Database, User: l.User, Client: l.Client, Address: l.Address.Unmap(),
		TableFunctions: append(earlier.TableFunctions, l.TableFunctions...), Runs: earlier.Runs + l.Runs, Repeats: earlier.Repeats + l.Repeats,
	}
	for _, name := range slices.Sorted(maps.Keys(l.Settings)) {
		candidate.Settings = append(candidate.Settings, statement.Setting{Name: name, Value: l.Settings[name]})
	}
	return candidate
}
