package admin

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/pipeline"
)

// filter keeps the statements in which every word occurs, in any letter case.
func filter(records []pipeline.Record, words string) []pipeline.Record {
	wanted := strings.Fields(strings.ToLower(words))
	return slices.DeleteFunc(records, func(r pipeline.Record) bool {
		fields := []string{r.QueryID, r.User, r.Caller, string(r.Protocol), string(r.Outcome), r.Reason, r.SQL}
		if r.Failed {
			fields = append(fields, "failed")
		}
		for _, table := range r.Tables {
			fields = append(fields, table.Name, table.Strategy, table.Form)
		}
		text := strings.ToLower(strings.Join(fields, " "))
		return slices.ContainsFunc(wanted, func(word string) bool { return !strings.Contains(text, word) })
	})
}
