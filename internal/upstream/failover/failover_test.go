package failover

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"chproxy-dedup/pool"
)

func TestWhichServersGetARequest(t *testing.T) {
	cluster := pool.NewCluster([]pool.Server{{Native: "a"}, {Native: "b"}}, nil)
	lost := func(stage Stage) error { return &Lost{cluster.Upstreams()[0], errors.New("reset"), stage} }
	for name, test := range map[string]struct {
		failure    error // of every attempt
		repeatable bool
		want       string
	}{
		"a success":                    {nil, true, "a"},
		"an exception":                 {errors.New("code 60"), true, "a"},
		"no connection":                {&pool.DialError{}, false, "ab"},
		"a server that passes":         {PassOver(errors.New("read-only")), false, "ab"},
		"a write that was not sent":    {lost(Unsent), false, "aabb"},
		"a write that may have run":    {lost(Sent), false, "a"},
		"a read that may have run":     {lost(Sent), true, "abab"},
		"a read whose reply has begun": {lost(Answered), true, "a"},
		"a server that stays busy":     {ErrBusy, true, strings.Repeat("a", busyWaits+1)},
	} {
		synctest.Test(t, func(t *testing.T) {
			var tried string
			route := Route{Upstreams: cluster.Upstreams(), Repeatable: test.repeatable}
			err := route.Try(t.Context(), func(_ context.Context, a Attempt) error {
				tried += strings.Repeat(a.Upstream.Name(), a.Upstream.Running())
				return test.failure
			})
			if tried != test.want || !errors.Is(err, test.failure) {
				t.Errorf("after %s the attempts were %q and the error %v, want %q", name, tried, err, test.want)
			}
		})
	}
}
