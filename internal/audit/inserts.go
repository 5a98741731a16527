package audit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/insert"
	"chproxy-dedup/policy"
)

// retryHorizon is how late a retry should still be recognised: long enough for a server's restart.
const retryHorizon = 5 * time.Minute

// peakPartsSQL finds the most parts that inserts wrote to each table within the horizon, over the last day.
const peakPartsSQL = `SELECT toString(database), toString(table), toString(max(parts)) FROM (
 SELECT database, table, sum(count()) OVER (PARTITION BY database, table ORDER BY minute RANGE %d PRECEDING) AS parts
 FROM system.part_log WHERE event_type = 'NewPart' AND error = 0 AND event_date >= yesterday() AND event_time > now() - INTERVAL 1 DAY
 GROUP BY database, table, toRelativeMinuteNum(event_time) AS minute) GROUP BY database, table`

func (a *audit) readPeakParts(ctx context.Context) error {
	rows, err := a.ask(ctx, "insert rates", "system.part_log", catalog.Query{SQL: fmt.Sprintf(peakPartsSQL, int(retryHorizon.Minutes())-1)})
	for _, row := range rows {
		if a.peakParts[catalog.Name{Database: row[0], Table: row[1]}], err = strconv.Atoi(row[2]); err != nil {
			break
		}
	}
	return err
}

// checkInserts follows an insert into the table as the proxy would.
func (a *audit) checkInserts(ctx context.Context, table *catalog.Table) error {
	if !a.takesInserts(table) {
		return nil
	}
	rule := a.policy.Insert(table.Database, table.Name)
	graph, err := insert.Survey(ctx, a.view, table)
	if err != nil {
		return err
	}
	a.checkQuorum(table, rule, graph)
	if rule.Token == policy.TokenOff {
		return nil
	}
	for _, hazard := range graph.Hazards {
		a.addHazard(table, hazard)
	}
	for _, store := range graph.Stores {
		a.checkWindowLength(store)
	}
	a.checkCounter(table, rule, graph)
	return nil
}

// takesInserts leaves out what clients seldom write to themselves, unless a
// rule gives it a token: views, their targets, and engines that hold no data here.
func (a *audit) takesInserts(table *catalog.Table) bool {
	if strings.HasSuffix(table.Engine, "View") || slices.Contains([]string{"Merge", "Dictionary"}, table.Engine) || isInner(table) {
		return false
	}
	if a.policy.Insert(table.Database, table.Name).Line > 0 {
		return true
	}
	stores := strings.HasSuffix(table.Family, "MergeTree") || slices.Contains([]string{"Distributed", "Buffer", "Null"}, table.Engine)
	return stores && !slices.ContainsFunc(a.feeders[table.ID()], a.isFedByInserts)
}

// isFedByInserts tells a view that a tokened insert reaches from one that is refreshed or reads a queue.
func (a *audit) isFedByInserts(view *catalog.Table) bool {
	return slices.ContainsFunc(a.tables, func(source *catalog.Table) bool {
		return slices.Contains(source.Dependents, view.ID()) && (strings.HasSuffix(source.Family, "MergeTree") || source.Engine == "Null")
	})
}

func isInner(table *catalog.Table) bool { return strings.HasPrefix(table.Name, ".inner") }

// addHazard fails the audit only for a table that the policy speaks of.
func (a *audit) addHazard(source *catalog.Table, hazard insert.Hazard) {
	f := Finding{ID: unprotected, Severity: Warning, Table: hazard.Table.String(), Problem: hazard.Cause}
	switch hazard.Reason {
	case insert.NoWindow, insert.ViewWithoutWindow:
		f.ID, f.Severity = noWindow, errorIf(a.isRuled(source))
		f.Fix = Fix{Advice: "Give the table a window, on every server. If retries need no protection, set `token: off`.", SQL: []string{hazard.Remedy}}
		if hazard.Reason == insert.ViewWithoutWindow {
			f.ID, f.Problem = viewNoWindow, fmt.Sprintf("a view carries inserts into %s here, and %s", source.ID(), hazard.Cause)
		}
	default:
		f.Severity = errorIf(a.policy.Insert(source.Database, source.Name).Line > 0)
		f.Fix = Fix{Advice: "To accept it, put this rule first under tables.", YAML: ruleFor(source.ID(), "token: off")}
		if hazard.Remedy != "" {
			f.Fix.Advice = hazard.Remedy + ". " + f.Fix.Advice
		}
		if hazard.Table != source.ID() {
			f.Problem = fmt.Sprintf("inserts into %s come here, and %s", source.ID(), hazard.Cause)
		}
	}
	a.found.add(f)
}

func (a *audit) checkWindowLength(store insert.Store) {
	name, window := store.Table.ID(), store.Window
	report := func(problem, setting string, value int) {
		a.found.add(Finding{ID: shortWindow, Severity: Warning, Table: name.String(), Problem: problem, Fix: Fix{
			Advice: "Widen the window, or send fewer and larger inserts.",
			SQL:    []string{fmt.Sprintf("ALTER TABLE %s MODIFY SETTING %s = %d", name.SQL(), setting, value)},
		}})
	}
	if peak := a.peakParts[name]; window.Blocks > 0 && peak > window.Blocks {
		const step = 1000
		report(fmt.Sprintf("it remembers %d parts, and has taken %d within %.0f minutes", window.Blocks, peak, retryHorizon.Minutes()),
			window.Setting, (2*peak+step-1)/step*step)
	}
	if window.Blocks > 0 && window.Age > 0 && window.Age < retryHorizon {
		report(fmt.Sprintf("it remembers inserts for only %s", window.Age), window.Setting+"_seconds", int(time.Hour.Seconds()))
	}
}

var (
	// A repeat changes nothing in min, max, uniq and their like.
	addingState = regexp.MustCompile(`AggregateFunction\((\d+, )?(sum|count|avg|quantile|median|groupArray|topK|var|stddev)`)
	uniqueType  = regexp.MustCompile(`DateTime|UUID`)
)

// addsUp reports whether a second, equal row changes what the table's current rows are.
func addsUp(table *catalog.Table) bool {
	return table.Family == "SummingMergeTree" || table.Family == "CollapsingMergeTree" || table.Family == "AggregatingMergeTree" &&
		slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return addingState.MatchString(c.Type) })
}

func (a *audit) checkCounter(table *catalog.Table, rule policy.Insert, graph *insert.Graph) {
	if rule.Token != policy.TokenContent && rule.Token != policy.TokenAuto {
		return
	}
	// Events that feed a counter through a view differ if they carry a time or an id.
	distinct := slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return uniqueType.MatchString(c.Type) })
	for _, store := range graph.Stores {
		direct := store.Table.ID() == table.ID() || store.Table.ID() == table.Target
		if !addsUp(store.Table) || distinct && !direct {
			continue
		}
		a.found.add(Finding{
			ID: counterToken, Severity: Warning, Table: table.ID().String(), Line: rule.Line,
			Problem: fmt.Sprintf("its token is %s, and its rows add up (%s)", rule.Token, store.Table.Family),
			Fix: Fix{
				Advice: "If equal inserts can be meant twice, put this rule first under tables. With `token: query_id`, clients can still mark their retries.",
				YAML:   ruleFor(table.ID(), "token: request"),
			},
		})
	}
}

// checkQuorum leaves out Shared engines, whose inserts are all as good as a quorum's.
func (a *audit) checkQuorum(table *catalog.Table, rule policy.Insert, graph *insert.Graph) {
	replicated := slices.ContainsFunc(graph.Stores, func(store insert.Store) bool { return strings.HasPrefix(store.Table.Engine, "Replicated") })
	if replicated && rule.Quorum == "" && slices.Contains([]string{"", "0", "1"}, a.server.Settings["insert_quorum"].Value) {
		a.found.add(Finding{
			ID: noQuorum, Severity: Warning, Table: table.ID().String(), Problem: "its rows are replicated, and inserts ask for no quorum",
			Fix: Fix{
				Advice: "Put this rule first under tables. Inserts then wait for a majority of the replicas, and fail without one.",
				YAML:   ruleFor(table.ID(), "quorum: auto"),
			},
		})
	}
}
