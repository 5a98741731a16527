package exact

import "strings"

// words maps each word in lower case to its usual spelling.
type words map[string]string

func setOf(list string) words {
	set := words{}
	for word := range strings.FieldsSeq(list) {
		set[strings.ToLower(word)] = word
	}
	return set
}

func (w words) has(word string) bool    { return w[strings.ToLower(word)] != "" }
func (w words) spells(word string) bool { return w[strings.ToLower(word)] == word }
