// Package server joins the parts into a running proxy, and reloads and drains it.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/admin"
	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Options say what to serve. Policy counts only if there is no PolicyFile.
type Options struct {
	PolicyFile string
	Policy     *policy.Policy
	DryRun     bool // whatever the policy says
	// OwnsProcess lets the proxy set the Go runtime's memory limit from the policy.
	OwnsProcess bool
	Version     string
	Log         *slog.Logger
	// Clock ages what the proxy remembers. It is nil except in tests.
	Clock *memo.Clock
}

// Server is one proxy.
type Server struct {
	options  Options
	log      *slog.Logger
	metrics  *metrics.Metrics
	cluster  *pool.Cluster
	catalog  *catalog.Catalog
	memory   *memory.Budget
	answers  *answers.Cache
	spools   spool.Store
	inserts  *insert.Planner
	pipeline *pipeline.Pipeline
	sockets  sockets
	draining atomic.Bool

	faults         atomic.Pointer[[]admin.Fault]
	accountChecked *policy.Policy // used only by noteFaults

	first     *policy.Policy // as the proxy started
	current   atomic.Pointer[loaded]
	reloading sync.Mutex  // serialises reloads, and guards the fields below
	failure   error       // of the last reload
	attempted fingerprint // of the files as last loaded, with or without success
}

// loaded is a policy with the files that it names. It is swapped whole.
type loaded struct {
	policy  *policy.Policy
	tls     *tls.Config
	servers []pool.Server
	time    time.Time
	// baseline is where the status page begins to count. It moves when a dry run begins or ends.
	baseline *admin.Baseline
}

// Answers returns the cache of kept answers.
func (s *Server) Answers() *answers.Cache { return s.answers }

// Listen loads the policy and binds the ports. The caller must then call Run.
func Listen(options Options) (*Server, error) {
	s := &Server{options: options, log: options.Log, metrics: metrics.New()}
	first, err := s.load()
	if err != nil {
		return nil, err
	}
	if s.sockets, err = bind(first.policy.Listen); err != nil {
		return nil, err
	}
	s.first, first.baseline = first.policy, admin.NewBaseline(s.metrics, "the start")
	s.current.Store(first)
	s.cluster = pool.NewCluster(first.servers, s.log)
	clock := cmp.Or(options.Clock, new(memo.Clock))
	s.catalog = catalog.NewWithClock(s.cluster, first.policy.Catalog, clock)
	if options.PolicyFile == "" {
		// With a file, doctor raises these columns.
		s.catalog.OnTable(doctor.TombstoneLog(s.log))
	}
	budget := func() int64 { return s.policy().Limits.MemoryBytes }
	s.memory = memory.New(budget)
	s.metrics.WatchMemory(s.memory.Used, budget)
	s.spools.Memory = s.memory.Cache(nil)
	s.answers = answers.New(first.policy.Cache, clock, s.memory, s.metrics)
	s.inserts = insert.NewPlanner(s.catalog, &s.spools, s.metrics, s.log)
	s.pipeline = pipeline.New(pipeline.Config{
		Policy: s.policy, Cluster: s.cluster, Catalog: s.catalog, Answers: s.answers, Inserts: s.inserts,
		Memory: s.memory, Metrics: s.metrics, Log: s.log,
	})
	s.adopt(first.policy)
	return s, nil
}

func (s *Server) policy() *policy.Policy { return s.current.Load().policy }

func (s *Server) gateRules() gate.Rules {
	current := s.current.Load()
	return gate.Rules{Listen: current.policy.Listen, Limits: current.policy.Limits, TLS: current.tls}
}

// Run serves until ctx ends or a listener fails, and then drains.
func (s *Server) Run(ctx context.Context) error {
	defer s.cluster.Close()
	defer s.catalog.Close()

	var watchers sync.WaitGroup
	defer watchers.Wait()
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()

	// The first check comes before the first answer of /readyz.
	s.cluster.Check(ctx)
	s.noteFaults(ctx)
	watchers.Go(func() { s.watchFaults(watching) })
	watchers.Go(func() { s.cluster.Watch(watching) })
	watchers.Go(func() { s.inserts.Watch(watching) })
	watchers.Go(func() { s.pipeline.Audit().Run(watching) })
	watchers.Go(func() { s.pipeline.Replicas().Watch(watching) })
	if s.options.PolicyFile != "" {
		watchers.Go(func() { s.watchFiles(watching) })
	}
	return s.serve(ctx)
}
