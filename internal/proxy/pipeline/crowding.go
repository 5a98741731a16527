package pipeline

import (
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

// Occupy notes that a listener takes up one of a user's sessions or queries for itself, until end is called.
func (p *Pipeline) Occupy(user string) (end func()) { return p.config.Catalog.Occupy(user) }

// CrowdedOut reports whether the server has turned the statement away at the user's limit of
// sessions or queries while the proxy took up some of that limit. It is then to be sent again.
func (j *Job) CrowdedOut(code proto.Error, message string) bool {
	return j.pipeline.crowdedOut(j.stmt.Login.User, code, message, j.ReadOnly)
}

// refusalsAtLimit are how this server's own exceptions begin. One that it passes on
// from a shard begins with "Received from", and can come after rows were stored.
var refusalsAtLimit = map[proto.Error]string{
	proto.ErrUserSessionLimitExceeded:   "User ",
	proto.ErrTooManySimultaneousQueries: "Too many simultaneous queries for user",
}

func (p *Pipeline) crowdedOut(user string, code proto.Error, message string, readOnly bool) bool {
	start, atLimit := refusalsAtLimit[code]
	_, text, _ := strings.Cut(message, "DB::Exception: ")
	return atLimit && (readOnly || strings.HasPrefix(text, start)) && p.config.Catalog.Yield(user)
}

// retryIfCrowdedOut is the After of a route. It is for attempts that return the server's exception as their error.
func (p *Pipeline) retryIfCrowdedOut(user string) func(*pool.Upstream, error) error {
	return func(_ *pool.Upstream, err error) error {
		if e, ok := ch.AsException(err); ok && !failover.NothingDone(err) && p.crowdedOut(user, e.Code, e.Message, false) {
			return fmt.Errorf("%w: %w", failover.ErrBusy, err)
		}
		return err
	}
}
