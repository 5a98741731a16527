package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/admin"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/policy"
)

const (
	watchInterval = 250 * time.Millisecond
	// settleTime is how long changed files must stay as they are. The start of
	// a policy is often a valid policy, with fewer guarantees.
	settleTime = time.Second
	// memoryBesideBudget is for what no client causes. Without a limit, garbage could double the budget.
	memoryBesideBudget = 64 << 20
)

// Reload reads the policy and its certificates again. On an error the old ones stay.
func (s *Server) Reload() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	next, err := s.load()
	s.failure = err
	if err != nil {
		s.metrics.ReloadSuccessful.Set(0)
		s.log.Error("reload failed, and the old policy stays", "cause", err)
		return err
	}
	s.cluster.Update(next.servers)
	s.catalog.SetAccount(next.policy.Catalog)
	s.carryOverStatus(next)
	old := s.current.Swap(next).policy
	s.pipeline.Invalidate()

	for _, change := range next.policy.Loosens(old) {
		s.log.Warn("the new policy loosens a guarantee", "change", change)
	}
	if keys := s.needsRestart(next.policy); keys != nil {
		s.log.Warn("some new values take effect only at a restart", "keys", strings.Join(keys, ", "))
	}
	s.adopt(next.policy)
	s.log.Info("policy reloaded")
	return nil
}

// carryOverStatus keeps what the status page has counted, unless a dry run begins or ends.
func (s *Server) carryOverStatus(next *loaded) {
	old := s.current.Load()
	if old.policy.DryRun == next.policy.DryRun {
		next.baseline = old.baseline
		s.metrics.Problems.Changed("the policy was reloaded", func(string) bool { return true })
		return
	}
	event := "the dry run ended"
	if next.policy.DryRun {
		event = "the dry run began"
	}
	next.baseline = admin.NewBaseline(s.metrics, event)
	s.pipeline.ResetJournal()
}

// needsRestart names the keys that are read only at the start, and have changed since.
func (s *Server) needsRestart(p *policy.Policy) (keys []string) {
	was, now := s.first, p
	for key, changed := range map[string]bool{
		"listen.native": was.Listen.Native != now.Listen.Native,
		"listen.http":   was.Listen.HTTP != now.Listen.HTTP,
		"listen.admin":  was.Listen.Admin != now.Listen.Admin,

		"limits.handshake_timeout (for HTTP)": was.Limits.HandshakeTimeout != now.Limits.HandshakeTimeout,
	} {
		if changed {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (s *Server) policyState() admin.PolicyState {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	current := s.current.Load()
	return admin.PolicyState{
		Policy: current.policy, Loaded: current.time, ReloadError: s.failure, NeedsRestart: s.needsRestart(current.policy), Baseline: current.baseline,
	}
}

func (s *Server) load() (*loaded, error) {
	next := &loaded{policy: s.options.Policy, time: time.Now()}
	var err error
	if path := s.options.PolicyFile; path != "" {
		// Taken before the files are read, so that a change in between is seen as one.
		s.attempted = s.fingerprintFiles(s.current.Load())
		if next.policy, err = policy.Load(path); err != nil {
			return nil, err
		}
		s.attempted.certificates = s.fingerprintFiles(next).certificates
	}
	if s.options.DryRun {
		forced := *next.policy
		forced.DryRun, next.policy = true, &forced
	}
	if err := checkPasswords(next.policy); err != nil {
		return nil, err
	}
	if next.tls, err = listenerTLS(next.policy.Listen.TLS); err != nil {
		return nil, err
	}
	next.servers, err = serversOf(next.policy)
	return next, err
}

func checkPasswords(p *policy.Policy) error {
	for key, account := range map[string]policy.Account{"catalog": p.Catalog, "admin": p.Admin} {
		if _, set := os.LookupEnv(account.PasswordEnv); account.PasswordEnv != "" && !set {
			return fmt.Errorf("%s.password_env names the environment variable %s, which is not set", key, account.PasswordEnv)
		}
	}
	return nil
}

// adopt logs a new policy's warnings, and applies what is not read per request.
func (s *Server) adopt(p *policy.Policy) {
	for _, warning := range p.Warnings() {
		s.log.Warn("policy warning", "warning", warning)
	}
	if p.DryRun {
		s.log.Warn("dry run: statements are decided and counted, and sent unchanged")
	}
	if err := checkDescriptors(neededDescriptors(p.Limits)); err != nil {
		s.log.Warn("too few file descriptors for limits.max_connections", "cause", err)
	}
	if s.options.OwnsProcess && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(p.Limits.MemoryBytes + memoryBesideBudget)
	}
	s.metrics.DryRun.Set(metrics.Flag(p.DryRun))
	s.metrics.ReloadSuccessful.Set(1)
}

// fingerprint stands for the files' content, so it follows any swap of symbolic links.
type fingerprint struct {
	policy, certificates [sha256.Size]byte
}

func (s *Server) fingerprintFiles(of *loaded) fingerprint {
	sum := fingerprint{policy: digest(s.options.PolicyFile)}
	if of != nil {
		sum.certificates = digest(pemFiles(of.policy)...)
	}
	return sum
}

// digest takes a file that cannot be read as empty: loading it will name the cause.
func digest(paths ...string) [sha256.Size]byte {
	var all []byte
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		all = append(all, content...)
	}
	return sha256.Sum256(all)
}

// watchFiles reloads once changed files have settled.
func (s *Server) watchFiles(ctx context.Context) {
	writers := watchWriters(s.options.PolicyFile)
	defer writers.close()
	var seen fingerprint
	var since time.Time
	for ticks := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		now := s.fingerprintFiles(s.current.Load())
		if writers.active() || now != seen {
			seen, since = now, time.Now()
		}
		if time.Since(since) >= settleTime && s.isNew(now) {
			_ = s.Reload() // logged and counted there
		}
	}
}

func (s *Server) isNew(files fingerprint) bool {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	return files != s.attempted
}
