package states

import (
	"strconv"
	"strings"

	"chproxy-dedup/internal/upstream/catalog"
)

// checksums has a sum of the hashes of the stored rows, by the text of their range.
type checksums map[string]uint64

// knownPart is immutable.
type knownPart struct {
	// files is the hash of its files, or "" if no check has shown the part.
	files  string
	ranges checksums
}

// blocks are the inserts that a part holds, as its name has them: partition_first_last_level.
type blocks struct {
	partition   string
	first, last int64
}

func blocksOf(part string) (b blocks) {
	if fields := strings.Split(part, "_"); len(fields) >= 4 {
		b.partition = fields[0]
		b.first, _ = strconv.ParseInt(fields[1], 10, 64) // 0 makes a range dirty at worst
		b.last, _ = strconv.ParseInt(fields[2], 10, 64)
	}
	return b
}

func (b blocks) covers(other blocks) bool {
	return b.partition == other.partition && b.first <= other.first && other.last <= b.last
}

// compareParts returns the known parts that are still there, and for each other part what it holds if it has only merged
// known ones. The rows of parts that nothing has replaced are expected of the part "".
//
// A sum over the whole table would not do. Without a version, (on, off) may merge to (off), and with another
// insert be (off, on): the same rows, of which the other is current.
func compareParts(known map[string]knownPart, active []catalog.Part) (same map[string]knownPart, expected map[string]checksums) {
	same, expected = map[string]knownPart{}, map[string]checksums{}
	newParts := map[string][]string{} // by partition
	for _, part := range active {
		if was, isKnown := known[part.Name]; isKnown && was.files == part.Hash {
			same[part.Name] = was
		} else if !isKnown {
			partition := blocksOf(part.Name).partition
			newParts[partition] = append(newParts[partition], part.Name)
		}
	}
	for name, part := range known {
		if _, stays := same[name]; stays {
			continue
		}
		heir, gone := "", blocksOf(name)
		for _, candidate := range newParts[gone.partition] {
			if blocksOf(candidate).covers(gone) {
				heir = candidate
			}
		}
		if expected[heir] == nil {
			expected[heir] = checksums{}
		}
		for text, sum := range part.ranges {
			expected[heir][text] += sum
		}
	}
	return same, expected
}

// patchesOf stands for the lightweight updates, which change a part's rows and not its name.
func patchesOf(contents *catalog.Contents) string {
	var patches strings.Builder
	for _, part := range contents.Parts {
		if part.IsPatch() {
			patches.WriteString(part.Name + " " + part.Hash + "\n")
		}
	}
	return patches.String()
}

// insertedSince names the parts that hold only inserts which came after all of some earlier parts.
func insertedSince(earlier, active []catalog.Part) (names []string) {
	last := map[string]int64{}
	for _, part := range earlier {
		b := blocksOf(part.Name)
		last[b.partition] = max(last[b.partition], b.last+1)
	}
	for _, part := range active {
		if b := blocksOf(part.Name); !part.IsPatch() && b.first >= last[b.partition] {
			names = append(names, part.Name)
		}
	}
	return names
}
