package server

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/admin"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

const (
	faultInterval  = 2 * time.Second
	accountTimeout = 5 * time.Second
	// A client takes its own descriptor, one to the server, and a spool file.
	descriptorsPerClient = 3
	spareDescriptors     = 64
	// leastDescriptors keeps a proxy ready whose limit only falls short of a generous max_connections.
	leastDescriptors = 4096
)

func (s *Server) findFaults(ctx context.Context) []admin.Fault {
	current := s.policy()
	return slices.DeleteFunc([]admin.Fault{
		{Summary: "the catalog account cannot log in", Cause: s.checkAccount(ctx)},
		{Summary: "the spool's folder cannot be written", Cause: checkSpool(current.Spool)},
		{Summary: "too few file descriptors", Cause: checkDescriptors(min(neededDescriptors(current.Limits), leastDescriptors))},
	}, func(f admin.Fault) bool { return f.Cause == nil })
}

// noteFaults logs what has begun or ended since the last call. Calls must not overlap.
func (s *Server) noteFaults(ctx context.Context) {
	before, now := s.currentFaults(), s.findFaults(ctx)
	for _, found := range now {
		if !slices.ContainsFunc(before, func(f admin.Fault) bool { return f.Summary == found.Summary }) {
			s.log.Error("not ready: "+found.Summary, "cause", found.Cause)
		}
	}
	s.faults.Store(&now)
	if len(before) > 0 && len(now) == 0 {
		s.log.Info("the proxy's own faults are fixed")
	}
}

func (s *Server) currentFaults() []admin.Fault {
	if faults := s.faults.Load(); faults != nil {
		return *faults
	}
	return nil
}

func (s *Server) watchFaults(ctx context.Context) {
	for ticks := time.Tick(faultInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		s.noteFaults(ctx)
	}
}

// checkAccount asks the server only for a new policy or after a failure, so that an idle service can sleep.
func (s *Server) checkAccount(ctx context.Context) error {
	reachable := slices.ContainsFunc(s.cluster.Upstreams(), (*pool.Upstream).Up)
	if current := s.policy(); reachable && (s.accountChecked != current || s.catalog.AccountError() != nil) {
		s.accountChecked = current
		limited, cancel := context.WithTimeout(ctx, accountTimeout)
		defer cancel()
		_ = s.catalog.CheckAccount(limited) // the catalog keeps the outcome of a login
	}
	return s.catalog.AccountError()
}

func checkSpool(spool policy.Spool) error {
	file, err := os.CreateTemp(spool.Dir, "chproxy-dedup-check-")
	if err != nil {
		return fmt.Errorf("%w; set spool.dir to a folder that can be", err)
	}
	defer file.Close()
	return os.Remove(file.Name())
}

func neededDescriptors(limits policy.Limits) uint64 {
	return descriptorsPerClient*uint64(limits.MaxConnections) + spareDescriptors
}

func checkDescriptors(needed uint64) error {
	if limit := descriptorLimit(); limit < needed {
		return fmt.Errorf("the process may open %d files, and needs %d; raise `ulimit -n`, or lower limits.max_connections", limit, needed)
	}
	return nil
}
