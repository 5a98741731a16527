package admin

import (
	"cmp"
	"fmt"
	"strings"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/upstream/replicas"
)

// warning is something that is wrong now, and goes when it no longer is. Only a trusted viewer sees more than its title.
type warning struct {
	Title, Cause, Remedy string
}

func auditWarnings(report audit.Report) (warnings []warning) {
	for _, fault := range report.Faults {
		warnings = append(warnings, warning{
			fmt.Sprintf("The audit found an answer from %s off by %s", fault.Table, formatPercent(fault.Error)),
			fmt.Sprintf("%s. At %s: %s", fault.Cause(), formatTime(fault.Time), journal.Clip(fault.SQL)), fault.Remedy(),
		})
	}
	return warnings
}

func (c *Config) faultWarnings() (warnings []warning) {
	for _, fault := range c.Faults() {
		warnings = append(warnings, warning{Title: "Not ready: " + fault.Summary, Cause: fault.Cause.Error()})
	}
	return warnings
}

func upstreamWarnings(upstreams []upstreamRow) (warnings []warning) {
	for _, upstream := range upstreams {
		name, replica := upstream.Name(), upstream.Replica
		if cause := cmp.Or(upstream.Health()); cause != nil {
			warnings = append(warnings, warning{
				name + " is down: " + strings.Join(upstream.DeadPorts, ", "), cause.Error(),
				"Start the server, or correct its address under upstreams. The proxy uses it again as soon as it answers",
			})
			continue // what it said of its replicas is out of date
		}
		if replica.ReadOnly > 0 {
			warnings = append(warnings, warning{
				name + " has read-only tables", "A replicated table is read-only while it has no session with Keeper, or no metadata there",
				"Run SELECT database, table, zookeeper_exception FROM system.replicas WHERE is_readonly there",
			})
		}
		if replica.Lag >= replicas.FarBehind {
			warnings = append(warnings, warning{
				fmt.Sprintf("%s lags by %s", name, replica.Lag),
				"It has not fetched parts that another replica has. Reads of those tables prefer a replica that is in step",
				"Run SELECT database, table, postpone_reason, last_exception FROM system.replication_queue there",
			})
		}
	}
	return warnings
}

func policyWarnings(current PolicyState, v view) (warnings []warning) {
	if err := current.ReloadError; err != nil {
		warnings = append(warnings, warning{
			"The last reload failed, and the old policy stays", err.Error(), "Correct the file. The proxy loads it as soon as it changes",
		})
	}
	if keys := current.NeedsRestart; keys != nil {
		warnings = append(warnings, warning{
			"A change of the policy needs a restart", "The proxy reads " + strings.Join(keys, ", ") + " only as it starts", "Restart it",
		})
	}
	if all := current.Warnings(); len(all) > 0 {
		remedy := "Correct these rules"
		if len(all) > v.Rows {
			remedy += fmt.Sprintf(". `chproxy-dedup check` lists all %s", formatCount(len(all)))
		}
		warnings = append(warnings, warning{"Parts of the policy cannot work as written", strings.Join(all[:min(len(all), v.Rows)], "\n"), remedy})
	}
	return warnings
}

func dropWarnings(report drops.Report) []warning {
	if report.Unchecked == 0 {
		return nil
	}
	return []warning{{"Inserts that the server may have dropped unseen: " + formatCount(report.Unchecked), report.Cause, report.Remedy}}
}

// problemsShown is which part of a list's rows one group of problems gets, since there may be many groups.
const problemsShown = 3

// problemGroup is the open problems of one kind and reason.
type problemGroup struct {
	Kind   journal.Kind
	Reason string
	Count  int
	// Full tells that the group may have had more problems than the journal keeps.
	Full bool
	list[problemRow]
}

type problemRow struct {
	journal.Open
	// Heading is the group's, which the filter searches with the row.
	Heading string
}

func problemGroups(groups []journal.Group, v view) (shown []problemGroup) {
	for _, group := range groups {
		summed := problemGroup{Kind: group.Kind, Reason: group.Reason, Full: len(group.Open) == journal.MaxPerReason}
		var rows []problemRow
		for _, open := range group.Open {
			summed.Count += open.Count
			rows = append(rows, problemRow{open, string(group.Kind) + " " + group.Reason})
		}
		if v.Trusted {
			summed.list = pickFirst(v, max(1, v.Rows/problemsShown), "warnings", "searched problem", rows)
		}
		if !summed.Filtered {
			shown = append(shown, summed)
		}
	}
	return shown
}
