package replicas

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// syncReplica waits for the parts that are in the replication log now, and not for merges or mutations.
func syncReplica(ctx context.Context, view *catalog.View, upstream *pool.Upstream, table catalog.Name, limit time.Duration) error {
	_, err := view.Ask(ctx, catalog.Query{
		SQL: "SYSTEM SYNC REPLICA " + table.SQL() + " LIGHTWEIGHT", Upstream: upstream, Timeout: limit + time.Second,
		Settings: []statement.Setting{{Name: "receive_timeout", Value: strconv.Itoa(int(limit.Seconds()))}},
	})
	return err
}

// MayCheck reports whether a login may make the check behind `consistency: latest` on a Replicated table.
func MayCheck(ctx context.Context, view *catalog.View, table catalog.Name) (bool, error) {
	err := syncReplica(ctx, view, nil, table, time.Second)
	switch {
	case denied(err):
		return false, nil
	case err == nil || ch.IsException(err):
		return true, nil
	default:
		return false, err
	}
}

// asAnyLogin asks as the catalog account, and as the caller where there is none or it may not.
func asAnyLogin[V any](caller *catalog.View, ask func(*catalog.View) (V, error)) (V, error) {
	account := caller.Privileged()
	value, err := ask(account)
	if denied(err) && account != caller {
		return ask(caller)
	}
	return value, err
}

func denied(err error) bool {
	return catalog.Forbidden(err) || catalog.AccountFailed(err)
}

func isLate(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || ch.IsErr(err, proto.ErrTimeoutExceeded)
}

// resultOf is a metric label.
func resultOf(err error) string {
	switch {
	case err == nil:
		return "caught_up"
	case denied(err):
		return "denied"
	case isLate(err):
		return "behind"
	default:
		return "failed"
	}
}

// uncheckable is a setup in which the check cannot be made, however long one waits.
type uncheckable struct{ cause, remedy string }

func (e *uncheckable) Error() string { return e.cause + ". " + e.remedy }

// explain leaves out the server's own text, which can name the account or a table that the caller may not see.
func explain(err error, upstream *pool.Upstream, table Table) error {
	undialled, ok := errors.AsType[*pool.DialError](err)
	if err == nil || errors.Is(err, context.Canceled) || ok && undialled.Address == upstream.Name() {
		return err
	}
	if cannot, ok := errors.AsType[*uncheckable](err); ok {
		refusal := statement.ReplicaUnchecked.Because("its latest rows are required, but %s", cannot.cause)
		refusal.Table = table.Shown
		return refusal.Advise(cannot.remedy + ", or set `consistency: replica` in the policy")
	}
	outcome := "could not be checked: " + err.Error()
	if isLate(err) {
		outcome = "did not catch up in " + patience.String()
	} else if exception, ok := ch.AsException(err); ok {
		outcome = "could not be checked: " + exception.Code.String()
	}
	refusal := statement.ReplicaBehind.Because("no replica that this read can use is known to have its latest rows: %s %s",
		upstream.Name(), outcome)
	refusal.Table = table.Shown
	return refusal
}
