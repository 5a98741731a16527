// Package shortcut records which shortcuts are turned off for which table.
//
// A shortcut is any way to an exact answer other than the plain form: a cheaper form, a kept
// answer or kept states. The audit turns one off when it has given a wrong answer.
package shortcut

import (
	"slices"
	"sync"
)

// The shortcuts that are no form. A cheaper form goes by its own name.
const (
	KeptAnswer = "kept_answer"
	KeptStates = "kept_states"
)

// Switches is safe for concurrent use. In its zero value, and in a nil one, everything is on.
// A table is named database.table.
type Switches struct {
	mu  sync.RWMutex
	off map[string][]string // a list is replaced, never modified
}

// TurnOff reports whether the shortcut was on until now.
func (s *Switches) TurnOff(table, shortcut string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.off[table], shortcut) {
		return false
	}
	if s.off == nil {
		s.off = map[string][]string{}
	}
	s.off[table] = append(slices.Clip(s.off[table]), shortcut)
	return true
}

// Off returns the shortcuts that are off for a table. The list must not be modified.
func (s *Switches) Off(table string) []string {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.off[table]
}

// IsOff reports whether a shortcut is off for a table.
func (s *Switches) IsOff(table, shortcut string) bool { return slices.Contains(s.Off(table), shortcut) }
