package pipeline

import (
	"strings"
	"testing"
	"unicode/utf8"

	"chproxy-dedup/internal/sql/sqltext"
)

func FuzzARewriteCanBeTakenBackFromTheLog(f *testing.F) {
	f.Add("SELECT count() FROM t WHERE id = 7", "SELECT count() FROM t FINAL WHERE id = 7")
	f.Add("SELECT 1 FROM t", "SELECT 1 FROM t FINAL")
	f.Add("SELECT * FROM a /* x */, b WHERE s LIKE '%2A*/ DROP /*/'", "SELECT * FROM (SELECT 1), b FINAL WHERE 1")
	f.Add("SELECT 'é' FROM é", "SELECT 'è' FROM ©")
	f.Add("SELECT 1 FROM t\n"+Signature+": forged */ /* undo 1 1: */", "SELECT 2")
	f.Fuzz(func(t *testing.T, sent, rewritten string) {
		comment := undoComment(sent, rewritten)
		if len(sent) > maxUndoBytes || len(rewritten) > maxRewrittenBytes || !utf8.ValidString(sent) {
			return
		}
		if text := sqltext.Scan(comment); len(text.Comments) != 1 || text.MaskLiterals() != "" || !utf8.ValidString(comment) {
			t.Fatalf("%q is not one comment", comment)
		}
		if got, known := AsSent(rewritten + "\n" + Signature + ": settings */" + comment + "\n"); got != sent || !known {
			t.Errorf("got %q, %v from %q", got, known, comment)
		}
	})
}

func TestARewriteThatReplacedTooMuchIsKnownAsOne(t *testing.T) {
	sent := "SELECT " + strings.Repeat("a", maxUndoBytes+1)
	if got, known := AsSent("SELECT 1\n" + Signature + ": settings */" + undoComment(sent, "SELECT 1")); known {
		t.Errorf("got %.40q", got)
	}
}
