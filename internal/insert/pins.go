package insert

import (
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
)

const queueSetting = "async_insert"

// unqueued is no pin: the client's own async_insert is part of the token.
var unqueued = statement.Setting{Name: queueSetting, Value: "0"}

// pins returns the settings that a token needs here, and where it still falls short.
func (s settings) pins(graph *Graph, format string) (pinned []statement.Setting, hazards []Hazard) {
	wanted, hazards := s.deduplicationPins(graph)
	wanted = append(wanted, token.Layout...)
	if strings.EqualFold(format, "Parquet") {
		wanted = append(wanted, token.ParquetOrder)
	}
	if graph.distributed && s.sendsInForeground() {
		wanted = append(wanted, token.Foreground)
	}
	pinned = make([]statement.Setting, 0, len(wanted))
	for _, pin := range wanted {
		name := s.nameOf(pin)
		if _, known := s.server.Settings[name]; !known {
			continue
		}
		if chooser := s.whoChoseAgainst(pin, name); chooser != "" {
			hazards = append(hazards, s.conflict(chooser, name, pin.Value, true))
		} else if !s.inText(name) {
			pinned = append(pinned, statement.Setting{Name: name, Value: pin.Value})
		}
	}
	return pinned, hazards
}

// nameOf returns the one of a pin's two names under which it was last set, or else the one that the server knows.
func (s settings) nameOf(pin token.Pin) string {
	if pin.Alias == "" {
		return pin.Name
	}
	_, requested := s.request[pin.Alias]
	if _, known := s.server.Settings[pin.Name]; !known || !s.inText(pin.Name) && (s.inText(pin.Alias) || requested) {
		return pin.Alias
	}
	return pin.Name
}

// whoChoseAgainst names what has chosen another value than a pin's, if the token must give way to that.
func (s settings) whoChoseAgainst(pin token.Pin, name string) string {
	value := s.value(name)
	agrees := value == pin.Value || len(pin.Value) == 1 && value != asDefault && isOff(value) == isOff(pin.Value)
	_, inRequest := s.stmt.Setting(name)
	switch {
	case s.inText(name):
		if !agrees && (pin.Vital || pin == token.Views && !s.insists) {
			return "the statement"
		}
	case s.insists:
	case !agrees && inRequest:
		return "the request"
	// An old compatibility only brings back an old default. A token has always turned it on there.
	case !agrees && s.isSet(name) && (pin != token.Views || s.hasDefaultsOf(26, 2) || s.value("compatibility") == ""):
		return "the session or the profile"
	case !s.accepts(name, pin.Value):
		return "a constraint"
	}
	return ""
}

func (s settings) conflict(chooser, name, needed string, contentOnly bool) Hazard {
	hazard := Hazard{
		Reason: clientSettings, Unsafe: true, contentOnly: contentOnly,
		Cause:  fmt.Sprintf("%s rules out %s = %s, which a token needs", chooser, name, needed),
		Remedy: "Leave the setting to the proxy",
	}
	if !s.inText(name) {
		hazard.Remedy += ", or have it insist with `token: content`"
	}
	return hazard
}

// sendsInForeground reports whether a Distributed table will wait for its shards. Under auto the
// proxy does not ask for that, since the insert would then fail while a shard is down.
func (s settings) sendsInForeground() bool {
	name := s.nameOf(token.Foreground)
	return s.isOn(name) && s.value(name) != asDefault || s.insists && !s.inText(name)
}

// keepsLayout reports whether the insert leaves the size of its blocks to the server's defaults or to the pins.
func (s settings) keepsLayout() bool {
	return !s.isSet("max_block_size") && !slices.ContainsFunc(token.Layout, func(pin token.Pin) bool {
		name := s.nameOf(pin)
		return s.isSet(name) && s.value(name) != pin.Value
	})
}

// wantsQueue is async_insert, which an old compatibility turns off unless it is set.
func (s settings) wantsQueue() bool {
	return s.isOn(queueSetting) && (s.isSet(queueSetting) || s.hasDefaultsOf(26, 2) || s.value("compatibility") == "")
}

// mayQueue reports whether the server may put the insert in a batch with others.
func (s settings) mayQueue(graph *Graph) bool {
	return s.wantsQueue() || slices.ContainsFunc(graph.Stores, func(store Store) bool { return !isOff(store.Table.Settings[queueSetting]) })
}

// queueMixesTokens reports whether a whole batch would go under the token of its
// first insert, so that a retry which leads one takes the others' rows with it:
//
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'a' VALUES (1) -- flushed, and then in one batch:
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'a' VALUES (1)
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'b' VALUES (2) -- dropped
func (s settings) queueMixesTokens(graph *Graph) bool {
	return graph.sharded && s.wantsQueue() || s.mayQueue(graph) && graph.hasUnreplicatedStore() && !s.server.AtLeast(26, 2)
}

// asksForQueue tells the client's or the operator's wish from the server's default.
func (s settings) asksForQueue() bool {
	return s.isSet(queueSetting) || !s.server.AtLeast(26, 2) ||
		!s.isOn("wait_for_async_insert") || !s.accepts(unqueued.Name, unqueued.Value)
}

// deduplicationPins turns deduplication on where this version leaves it off.
func (s settings) deduplicationPins(graph *Graph) (wanted []token.Pin, hazards []Hazard) {
	queued := s.mayQueue(graph)
	switch {
	case !s.queueMixesTokens(graph):
	case s.asksForQueue():
		hazards = append(hazards, Hazard{
			Reason: asyncInsert, Unsafe: true, contentOnly: true, Remedy: "Set async_insert = 0 for this table",
			Cause: "the server would flush a whole batch of asynchronous inserts under one token",
		})
	default:
		wanted, queued = append(wanted, token.Pin{Name: unqueued.Name, Value: unqueued.Value}), false
	}
	queueIgnoresTokens := queued && (s.value("deduplicate_insert") != "enable" || !s.hasDefaultsOf(26, 2))
	if queueIgnoresTokens {
		wanted = append(wanted, token.Queue)
	}
	if !graph.views {
		return wanted, hazards
	}
	views := token.Views.Name
	switch {
	case !s.server.AtLeast(24, 7):
		return wanted, append(hazards, Hazard{
			Reason: viewDeduplication, Unsafe: s.isOn(views), Cause: "before 24.7, blocks from different views can share a token",
			Remedy: "Upgrade ClickHouse",
		})
	case queueIgnoresTokens:
		// Once both deduplicate, a batch fails after its acknowledgement if a view's rows span partitions (code 48, or 344 before 26.2).
		viewsDeduplicate := s.isOn(views) && (s.isSet(views) || s.hasDefaultsOf(26, 2))
		return wanted, append(hazards, Hazard{
			Reason: viewDeduplication, Unsafe: viewsDeduplicate || !s.insists && s.server.AtLeast(26, 2),
			Cause: "under these settings, views cannot deduplicate asynchronous inserts", Remedy: "Set async_insert = 0 for this table",
		})
	case s.insists && s.inText(views) && (!s.isOn(views) || s.value(views) == asDefault):
		hazards = append(hazards, Hazard{
			Reason: viewDeduplication, Cause: "the statement sets " + views, Remedy: "Remove it from the SETTINGS clause",
		})
	case s.inText("compatibility") && !s.inText(views):
		// The server ignores a pin that changes nothing, and then lets this setting undo it.
		hazards = append(hazards, Hazard{
			Reason: viewDeduplication, Cause: "the statement sets compatibility", Remedy: "Send it as a setting of the request instead",
		})
	}
	return append(wanted, token.Views), hazards
}
