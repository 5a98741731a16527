package rewrite

import "chproxy-dedup/internal/schema/keys"

// Determines reports whether all rows with one value of key have one value of
// expression, such as a partition or sharding key. Both are lists of SQL
// expressions, over columns that are taken for integers or times. It says false where it cannot tell.
func Determines(key, expression string) bool {
	return keys.Parse(key).Determines(expression, nil) == keys.Always
}
