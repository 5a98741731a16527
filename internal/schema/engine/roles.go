package engine

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
)

// Roles are the columns that an engine's arguments name, unquoted. Each may be empty.
type Roles struct {
	Version, Sign, Deleted string
	// Listed are the only columns that a Summing or Coalescing table combines. Without a list it combines all that it can.
	Listed []string
}

// Roles takes the engine's arguments as SQL, with or without a replica's path
// and name. In the syntax from before PARTITION BY, they follow the granularity:
//
//	VersionedCollapsingMergeTree(day, id, 8192, sign, ver)
func (e Engine) Roles(args []string) Roles {
	var columns []string
	for _, arg := range args {
		text := sqltext.Scan(arg)
		if len(text.Tokens) == 1 && !text.IsName(0) {
			columns = nil
			continue
		}
		columns = append(columns, columnsIn(text)...)
	}
	padded := slices.Concat(columns, []string{"", ""})
	switch e.Combines {
	case Replacing:
		return Roles{Version: padded[0], Deleted: padded[1]}
	case Collapsing, VersionedCollapsing:
		return Roles{Sign: padded[0], Version: padded[1]}
	case Summing, Coalescing:
		return Roles{Listed: columns}
	}
	return Roles{}
}

// columnsIn reads a name, or a tuple of names. Those of a Nested column have dots.
func columnsIn(text *sqltext.Text) []string {
	var columns []string
	for i := range text.Tokens {
		switch {
		case !text.IsName(i) || text.Is(i+1, "("):
		case text.Is(i-1, ".") && len(columns) > 0:
			columns[len(columns)-1] += "." + text.Value(i)
		default:
			columns = append(columns, text.Value(i))
		}
	}
	return columns
}
