package httpproxy

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestLargeStatementsShareABudgetThatOrdinaryOnesDoNotNeed(t *testing.T) {
	var shared atomic.Int64
	read := func(length int) error {
		room := &allowance{limit: 1 << 20, shared: &shared}
		defer room.release()
		return (&request{header: http.Header{}}).readPlain(strings.NewReader(strings.Repeat(" ", length)), room)
	}
	others := allowance{shared: &shared}
	if err := others.take(sharedTextBytes); err != nil {
		t.Fatal(err)
	}
	if err := read(1 << 19); err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("a large statement gives %v while the budget is used up", err)
	}
	if err := read(1 << 10); err != nil {
		t.Errorf("an ordinary statement gives %v", err)
	}
	others.release()
	if err := read(1 << 19); err != nil || shared.Load() != 0 {
		t.Errorf("afterwards a large statement gives %v, and leaves %d bytes taken", err, shared.Load())
	}
}
