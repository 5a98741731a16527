package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/reads"
)

// explained is the JSON form of an explanation. Its keys are public.
type explained struct {
	Caller   string              `json:"caller"`
	Outcome  pipeline.Outcome    `json:"outcome"`
	Refusal  string              `json:"refusal,omitempty"`
	SQL      string              `json:"sql,omitempty"`
	Settings map[string]string   `json:"settings,omitempty"`
	Window   string              `json:"window,omitempty"`
	Moving   bool                `json:"moving_time,omitempty"`
	Unkept   reads.Unkept        `json:"unkept,omitempty"`
	Keepable bool                `json:"keepable,omitempty"`
	Cause    string              `json:"unkept_cause,omitempty"`
	Tables   []explainedTable    `json:"tables"`
	Insert   string              `json:"insert,omitempty"`
	Token    *insert.Explanation `json:"token,omitempty"`
	Notes    []string            `json:"notes,omitempty"`
}

type explainedTable struct {
	Table     string `json:"table"`
	Freshness string `json:"freshness"`
	Caller    string `json:"caller"`
	Line      int    `json:"line"` // 0 if no rule decided
	Strategy  string `json:"strategy,omitempty"`
	Form      string `json:"form,omitempty"`
	Reason    string `json:"reason"`
	// WhyPlain says what kept each cheaper form from the read, and what would allow it.
	WhyPlain []string `json:"why_plain,omitempty"`
}

func printExplanation(out io.Writer, from *pipeline.Explanation, notes []string, asJSON bool) error {
	e := explained{Caller: from.Caller, Outcome: from.Outcome, SQL: from.SQL, Settings: map[string]string{}, Tables: []explainedTable{}}
	e.Notes, e.Moving, e.Unkept = notes, from.MovingTime, from.Unkept
	e.Keepable, e.Cause = from.Keepable, from.UnkeptCause
	if from.Refusal != nil {
		e.Refusal = from.Refusal.Error()
	}
	if from.Window > 0 {
		e.Window = from.Window.String()
	}
	if from.Insert != nil {
		e.Insert = cmp.Or(from.Insert.Table, "unknown table") + ": " + from.Insert.Summary()
		e.Token = new(from.Insert.Explain())
	}
	var settings []string
	for _, setting := range from.Settings {
		e.Settings[setting.Name] = setting.Value
		settings = append(settings, setting.Name+" = "+setting.Value)
	}
	for _, table := range from.Tables {
		e.Tables = append(e.Tables, explainedTable{
			table.Name, table.Freshness, table.Caller, table.Line, table.Strategy, table.Form, table.Reason,
			strings.FieldsFunc(table.WhyPlain, func(r rune) bool { return r == '\n' }),
		})
	}
	if asJSON {
		return printJSON(out, e)
	}

	text := cmp.Or(e.Refusal, strings.TrimSpace(e.SQL)) + "\n\n" + field("outcome", string(e.Outcome)) + field("caller", e.Caller) +
		field("settings", strings.Join(settings, ", ")) + field("window", e.windowText()) +
		e.keptText() + field("insert", e.Insert)
	if e.Token != nil {
		text += "\n" + strings.TrimSpace(e.Token.String()) + "\n"
	}
	for _, table := range e.Tables {
		text += "\n" + table.text()
	}
	for _, note := range e.Notes {
		text += "\n" + field("note", note)
	}
	_, err := io.WriteString(out, text)
	return err
}

func (e explained) windowText() string {
	if e.Moving {
		return e.Window + ", also for a time range that has moved by as much"
	}
	return e.Window
}

func (e explained) keptText() string {
	switch {
	case e.Keepable && e.Window == "":
		return field("kept", "while a check finds no change, if the read repeats and costs more than the check")
	case e.Cause == "":
		return field("not kept", string(e.Unkept))
	case e.Window != "":
		return field("not kept", string(e.Unkept)) + field("no check", e.Cause)
	}
	return field("not kept", string(e.Unkept)+": "+e.Cause)
}

func (t explainedTable) text() string {
	rule := "none"
	if t.Line > 0 {
		rule = fmt.Sprintf("line %d, for the caller %s", t.Line, t.Caller)
	}
	return field("table", t.Table) + field("freshness", t.Freshness) + field("rule", rule) +
		field("strategy", cmp.Or(t.Strategy, "none")) + field("form", t.Form) + field("reason", t.Reason) +
		field("why plain", strings.Join(t.WhyPlain, "\n"+strings.Repeat(" ", nameWidth)))
}

const nameWidth = 11

func field(name, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf("%-*s%s\n", nameWidth, name+":", value)
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
