package replicas

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// counter answers with the number of the asking, a second after it began.
func counter() func(context.Context) (int, error) {
	asked := 0
	return func(context.Context) (int, error) {
		asked++
		time.Sleep(time.Second)
		return asked, nil
	}
}

func TestAStatementSharesOnlyAnAskingThatBeganAfterItArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, ask := newQuestions[int](), counter()
		var statements sync.WaitGroup
		defer statements.Wait()
		for arrival, want := range map[int]int{0: 1, 100: 2, 900: 2, 1100: 3, 5000: 4} {
			statements.Go(func() {
				time.Sleep(time.Duration(arrival) * time.Millisecond)
				n := need{arrived: time.Now()}
				time.Sleep(time.Nanosecond)
				if got, err := q.get(t.Context(), question{}, n, ask); got != want {
					t.Errorf("a statement at %d ms got asking %d, %v; want %d", arrival, got, err, want)
				}
			})
		}
	})
}

func TestAFailureIsNotRememberedAndAnAskingOutlivesItsStatement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, ask := newQuestions[int](), counter()
		lenient := func() need {
			defer time.Sleep(time.Nanosecond)
			return need{time.Now(), time.Hour}
		}
		broken := errors.New("connection reset")
		fail := func(context.Context) (int, error) { return 0, broken }
		if _, err := q.get(t.Context(), question{}, lenient(), fail); !errors.Is(err, broken) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Second)
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := q.get(impatient, question{}, lenient(), ask); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if got, err := q.get(t.Context(), question{}, lenient(), ask); got != 1 {
			t.Errorf("got asking %d, %v; want the first", got, err)
		}
	})
}
