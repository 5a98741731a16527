package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/syntax"
)

// Tombstone says how a table marks a deleted row. At most one of Column and
// Condition is set, and the zero value marks no row.
type Tombstone struct {
	Column    string // from deleted
	Condition string // from deleted_when: one SQL expression, without comments
}

// Tombstone returns the one that applies to the table. A rule with a wildcard
// and no key gives its tombstone only to a table that has the columns, which
// hasColumns must tell. Any other rule's is returned unasked.
func (r Read) Tombstone(hasColumns func(Tombstone) bool) Tombstone {
	if r.Tombstones == nil {
		return Tombstone{Column: r.Deleted, Condition: r.DeletedWhen}
	}
	for _, choice := range r.Tombstones {
		if !choice.Optional || hasColumns(choice.Tombstone) {
			return choice.Tombstone
		}
	}
	return Tombstone{}
}

// TombstoneChoice is the tombstone of one rule.
type TombstoneChoice struct {
	Tombstone
	// Optional is set when a table without the columns goes on to the next choice.
	Optional bool
}

// Tombstone returns the rule's own, and whether it sets one.
func (r *Rule) Tombstone() (choice TombstoneChoice, ok bool) {
	if r.tombstone == nil {
		return TombstoneChoice{}, false
	}
	optional := !r.named() && r.key == nil && *r.tombstone != Tombstone{}
	return TombstoneChoice{Tombstone: *r.tombstone, Optional: optional}, true
}

// tombstonesOf lists the choices among the rules of a table, or none if the first rule gives it a tombstone for certain.
func tombstonesOf(rules []*Rule) []TombstoneChoice {
	var choices []TombstoneChoice
	for _, rule := range rules {
		choice, ok := rule.Tombstone()
		if !ok {
			continue
		}
		if choice.Optional || choices != nil || choice.Tombstone == (Tombstone{}) {
			choices = append(choices, choice)
		}
		if !choice.Optional {
			break
		}
	}
	return choices
}

func parseDeleted(text string) (Tombstone, error) {
	column, err := parseName(text)
	return Tombstone{Column: column}, err
}

// parseDeletedWhen checks what needs no server. The word false marks no row,
// which cancels a later rule's tombstone and a known tool's mark.
func parseDeletedWhen(condition string) (Tombstone, error) {
	condition = strings.TrimSpace(condition)
	if strings.EqualFold(condition, "false") {
		return Tombstone{}, nil
	}
	if err := checkCondition(condition); err != nil {
		return Tombstone{}, fmt.Errorf("%q %w; give one condition on the row, such as \"_sign = -1\"", condition, err)
	}
	return Tombstone{Condition: condition}, nil
}

func checkCondition(condition string) error {
	b := bind.OnRow(condition, nil)
	switch {
	case len(b.Comments) > 0:
		return errors.New("has a comment")
	case len(b.Exprs) > 1:
		return errors.New("is more than one expression")
	}
	namesColumn := false
	for e := range syntax.Walk(b.Exprs...) {
		switch {
		case e.Kind == syntax.Opaque:
			return errors.New("is not one SQL expression")
		case e.Kind == syntax.Parameter || slices.ContainsFunc(e.Path, func(part syntax.Ident) bool { return part.Param }):
			return errors.New("has a query parameter")
		case e.Kind == syntax.QueryExpr || e.Source != nil:
			return errors.New("reads a table")
		case e.Alias != "":
			return errors.New("gives an alias")
		}
		namesColumn = namesColumn || e.Kind == syntax.Identifier
	}
	if !namesColumn {
		return errors.New("names no column")
	}
	return nil
}
