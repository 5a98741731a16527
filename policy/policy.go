// Package policy loads a policy file and answers two questions: how fresh must
// this caller's read of this table be, and how is an insert into it protected.
//
// [Load] a file, [Policy.Identify] the caller of a statement, then ask
// [Identity.Read] about each table. Inserts need no caller: see [Policy.Insert].
// The package uses no network and knows nothing about the server's tables.
package policy

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
)

// Policy is a validated policy file. It is safe for concurrent use, and must
// not be modified once it is shared.
type Policy struct {
	Config
	entries  []entry
	rules    []Rule
	index    *ruleIndex // of rules
	warnings []string
	serial   string // tells this value from every other in the process
}

var policies atomic.Uint64

func newPolicy() *Policy {
	return &Policy{Config: defaultConfig(), serial: strconv.FormatUint(policies.Add(1), 10) + " "}
}

// Load reads and parses the file at path.
func Load(path string) (*Policy, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	return Parse(path, data)
}

// Parse validates a policy. name stands for the file in messages, and relative
// paths resolve against its folder. The error has a line for each mistake, as
// "name:line: cause".
func Parse(name string, data []byte) (*Policy, error) {
	d := &decoder{file: name}
	p := newPolicy()
	if root := d.document(data); root != nil {
		d.policy(root, p)
	}
	if len(d.problems) == 0 {
		p.index = newRuleIndex(p.rules)
		d.checkVersionLogs(p.index)
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	p.warnings = p.lint(name)
	return p, nil
}

// Default returns the policy that applies without a file: one upstream, and
// every table exact. httpURL may be empty.
func Default(native, httpURL string) (*Policy, error) {
	if err := checkUpstreamAddress(native); err != nil {
		return nil, err
	}
	if httpURL != "" {
		if err := checkUpstreamURL(httpURL); err != nil {
			return nil, err
		}
	}
	p := newPolicy()
	p.Upstreams = []Upstream{{Native: native, HTTP: httpURL}}
	p.rules = []Rule{{database: newGlob("*"), table: newGlob("*"), options: options{freshness: new(Exact)}}}
	p.index = newRuleIndex(p.rules)
	return p, nil
}

// Rules returns the table rules in the file's order, one for each pattern.
func (p *Policy) Rules() []Rule { return slices.Clone(p.rules) }

// Freshness yields what one of the policy's rules gives to each caller that it
// names, and last, under the name "", to all others if it has a freshness for them.
func (p *Policy) Freshness(r *Rule) iter.Seq2[string, Freshness] {
	return func(yield func(string, Freshness) bool) {
		for _, named := range r.callers {
			if !yield(p.entries[named.entry].name, named.freshness) {
				return
			}
		}
		if r.freshness != nil {
			yield("", *r.freshness)
		}
	}
}

// Warnings describes what is valid but cannot work as written, as "name:line: cause".
func (p *Policy) Warnings() []string { return slices.Clone(p.warnings) }
