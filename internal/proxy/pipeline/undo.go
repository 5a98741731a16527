package pipeline

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The server logs a read as the proxy rewrote it. So that `compare` can still run the caller's own statement,
// a second comment says how to take the rewrite back. This one means "before the signature, keep the last 13 bytes,
// and put the text after the colon in place of the 6 before those":
//
//	SELECT count() FROM orders FINAL WHERE id = 7
//	/* chproxy-dedup: rule at line 6 (final, plain) */ /* undo 6 13: */

// Past these sizes there is no such comment, so that it adds little to a statement.
const (
	maxUndoBytes      = 4 << 10 // of the caller's text that it repeats
	maxRewrittenBytes = 64 << 10
)

var (
	// Without an asterisk, text can neither end the comment nor open another inside it. The rest
	// stays readable, so that the server's query_masking_rules still find what they are to hide.
	escapeUndo   = strings.NewReplacer("%", "%25", "*", "%2A")
	unescapeUndo = strings.NewReplacer("%25", "%", "%2A", "*")
	undoPattern  = regexp.MustCompile(`^[^*]*\*/ /\* undo (\d{1,9}) (\d{1,9}):([^*]*) \*/\s*$`)
)

// undoComment returns what follows the signature of a rewritten read. Neither text may end in a newline.
func undoComment(sent, rewritten string) string {
	head, tail, shorter := 0, 0, min(len(sent), len(rewritten))
	for head < shorter && sent[head] == rewritten[head] {
		head++
	}
	for head+tail < shorter && sent[len(sent)-1-tail] == rewritten[len(rewritten)-1-tail] {
		tail++
	}
	// The cuts fall between characters, or the comment would not be UTF-8.
	for head > 0 && head < len(sent) && !utf8.RuneStart(sent[head]) {
		head--
	}
	for tail > 0 && !utf8.RuneStart(sent[len(sent)-tail]) {
		tail--
	}
	replaced := sent[head : len(sent)-tail]
	if len(replaced) > maxUndoBytes || len(rewritten) > maxRewrittenBytes {
		return ""
	}
	return fmt.Sprintf(" /* undo %d %d:%s */", len(rewritten)-head-tail, tail, escapeUndo.Replace(replaced))
}

// AsSent returns a read of the server's log as its caller sent it. It reports false for a rewrite that cannot be taken back.
func AsSent(logged string) (sql string, known bool) {
	at := strings.LastIndex(logged, "\n"+Signature)
	if at < 0 {
		return logged, !strings.Contains(logged, Signature)
	}
	undo := undoPattern.FindStringSubmatch(logged[at+1+len(Signature):])
	if undo == nil {
		return "", false
	}
	added, _ := strconv.Atoi(undo[1]) // the pattern lets only short numbers through
	tail, _ := strconv.Atoi(undo[2])
	if added+tail > at {
		return "", false
	}
	return logged[:at-tail-added] + unescapeUndo.Replace(undo[3]) + logged[at-tail:at], true
}
