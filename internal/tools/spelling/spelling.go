// Package spelling finds what a mistyped name may have meant.
package spelling

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestName bounds the work, which grows with the product of two lengths.
const longestName = 128

// Nearest returns the name that is closest to wrong, in any letter case, or "" if none is near.
func Nearest(wrong string, names []string) string {
	wrong = strings.ToLower(wrong)
	if wrong == "" || len(wrong) > longestName {
		return ""
	}
	nearest, least := "", max(2, len(wrong)/3)+1
	for _, name := range names {
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(wrong, lower)
		if strings.HasPrefix(lower, wrong) || strings.HasPrefix(wrong, lower) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = name, distance
		}
	}
	return nearest
}
