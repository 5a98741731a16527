package engine

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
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
		parsed := syntax.ParseKey(sqltext.Scan(arg))
		for _, e := range parsed.Exprs {
			if e.Kind != syntax.Identifier {
				columns = nil
				continue
			}
			columns = append(columns, strings.Join(bind.New(parsed, bind.Env{}).PathOf(e), "."))
		}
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
