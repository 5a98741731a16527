package exact

import (
	"errors"
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/forms"
	"chproxy-dedup/rewrite/internal/settings"
)

// Request has the fields that rewrite.Request documents, which converts to it.
type Request struct {
	SQL       string
	Database  string
	Temporary []string
	Rule      func(database, table string) policy.Read
	Table     func(Name) (*Table, error)
	Matching  func(Pattern) ([]Name, error)
	Feeders   func(Name) ([]Name, error)
	Examine   func(Name) (*Table, error)
	Function  func(name string) (string, error)
	Param     func(name string) (value string, ok bool, err error)
	Setting   func(name string) Setting
	Shards    func(cluster string) int
	Describe  func(query string) (Description, error)
	Rationed  func(Name) bool
	Lookup    func(Lookup) ([]string, error)
	Cheaper   func(forms.Offer) bool
	Rows      func(query string) uint64
	FormOff   func(table Name, form forms.Form) bool
}

// These are short names, since nearly every step meets tables and settings.
type (
	Name     = schema.Name
	Table    = schema.Table
	Column   = schema.Column
	Pattern  = schema.Pattern
	Setting  = settings.Setting
	Override = settings.Override
)

// Description is what the server makes of a query.
type Description struct {
	Columns    []Column
	RowFilters []RowFilter
}

// RowFilter is a row policy that applies to a query.
type RowFilter struct {
	Condition string
	Columns   []string // that the condition may read
}

func (r Request) withDefaults() Request {
	if r.Matching == nil {
		r.Matching = func(Pattern) ([]Name, error) { return nil, errors.New("the request cannot list tables") }
	}
	if r.Feeders == nil {
		r.Feeders = func(Name) ([]Name, error) { return nil, nil }
	}
	if r.Examine == nil {
		r.Examine = r.Table
	}
	if r.Function == nil {
		r.Function = func(string) (string, error) { return "", nil }
	}
	if r.Param == nil {
		r.Param = func(string) (string, bool, error) { return "", false, nil }
	}
	if r.Setting == nil {
		r.Setting = func(name string) Setting {
			if slices.Contains(review.Shortcuts(review.Steps...), name) {
				return Setting{Value: "1"}
			}
			return Setting{Value: settings.Default(name)}
		}
	}
	if r.Rows == nil {
		r.Rows = func(string) uint64 { return 1_000_000 }
	}
	if r.Shards == nil {
		r.Shards = func(string) int { return 0 }
	}
	if r.Rationed == nil {
		r.Rationed = func(Name) bool { return false }
	}
	if r.Describe == nil {
		r.Describe = func(string) (Description, error) { return Description{}, nil }
	}
	return r
}
