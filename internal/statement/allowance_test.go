package statement

import "testing"

func TestLargeStatementsShareABudgetThatOrdinaryOnesDoNotNeed(t *testing.T) {
	var memory Memory
	hog, late := memory.Allow(1), memory.Allow(1)
	if err := hog.Take(ordinaryBytes + sharedBytes); err != nil {
		t.Fatal(err)
	}
	if err := late.Take(ordinaryBytes); err != nil {
		t.Errorf("an ordinary statement is refused: %v", err)
	}
	if late.Take(1) == nil {
		t.Error("a large statement is let past the budget")
	}
	hog.Release()
	late.Release()
	if err := memory.Allow(sharedBytes).Take(4 * sharedBytes); err != nil {
		t.Errorf("after the release, and with a higher limit: %v", err)
	}
}
