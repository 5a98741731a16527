package chtest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Options add XML to a server's files. Every server has the users `default`
// (no password), `dashboard`, `checkout`, `ingest` and `viewer` (readonly=1).
type Options struct {
	Config   string // children of <clickhouse> in config.xml
	Profiles string // children of <profiles>, beside `default` and `readonly`
	Users    string // children of <users>: see User
	Quotas   string // children of <quotas>, beside `default`
	// DefaultUser holds further children of the user `default`, such as <databases>.
	DefaultUser string
	// StockSettings leaves out [quickSettings], for measurements and tests of a reply's bytes. [New] sets it for a benchmark.
	StockSettings bool
}

// quickSettings go into the default profile, from which the others inherit. They turn off work that never pays on
// small, short-lived tables: compiling repeated expressions to machine code, sampling stacks, syncing to disk,
// and printing a result on threads of its own.
const quickSettings = `<compile_expressions>0</compile_expressions><compile_aggregate_expressions>0</compile_aggregate_expressions>
<compile_sort_description>0</compile_sort_description><memory_profiler_step>0</memory_profiler_step>
<query_profiler_real_time_period_ns>0</query_profiler_real_time_period_ns><query_profiler_cpu_time_period_ns>0</query_profiler_cpu_time_period_ns>
<log_processors_profiles>0</log_processors_profiles><fsync_metadata>0</fsync_metadata>
<output_format_parallel_formatting>0</output_format_parallel_formatting>`

// quickConfig spares a mutation the pauses of about a second that it takes whenever the pool is full, and samples no stacks.
const quickConfig = `<background_pool_size>16</background_pool_size><total_memory_profiler_step>0</total_memory_profiler_step>
<global_profiler_real_time_period_ns>0</global_profiler_real_time_period_ns><global_profiler_cpu_time_period_ns>0</global_profiler_cpu_time_period_ns>`

// User describes a user whose password is its name. Extra holds further
// elements, such as <grants> or <databases>.
func User(name, profile, extra string) string {
	return userXML(name, name, profile, extra)
}

func userXML(name, password, profile, extra string) string {
	return fmt.Sprintf("<%s><password>%s</password><networks><ip>127.0.0.0/8</ip></networks>"+
		"<profile>%s</profile><quota>default</quota>%s</%[1]s>",
		name, password, profile, extra)
}

func (s *Server) writeUsers(options Options) error {
	users := userXML("default", "", "default", "<access_management>1</access_management>"+options.DefaultUser) +
		User("dashboard", "default", "") + User("checkout", "default", "") + User("ingest", "default", "") +
		User("viewer", "readonly", "")
	settings := quickSettings
	if options.StockSettings {
		settings = ""
	}
	return os.WriteFile(filepath.Join(s.dir, "users.xml"), fmt.Appendf(nil,
		`<clickhouse><profiles><default>%s</default><readonly><readonly>1</readonly></readonly>%s</profiles>
<quotas><default/>%s</quotas><users>%s</users></clickhouse>`, settings, options.Profiles, options.Quotas, users+options.Users), 0o600)
}

func (s *Server) configFile() string { return filepath.Join(s.dir, "config.xml") }

func (s *Server) writeConfig(options Options) error {
	config := s.clusterXML + options.Config
	if !options.StockSettings {
		config += quickConfig
	}
	if Binary() != "" {
		config += s.daemonXML()
	}
	return os.WriteFile(s.configFile(), fmt.Appendf(nil,
		`<clickhouse><users_config>%s</users_config>
<query_log><database>system</database><table>query_log</table></query_log>
<memory_worker_period_ms>1000</memory_worker_period_ms>
<custom_settings_prefixes>SQL_</custom_settings_prefixes>%s</clickhouse>`,
		filepath.Join(s.dir, "users.xml"), config), 0o600)
}

const loggerXML = "<logger><level>warning</level><console>1</console></logger>"

// daemonXML holds what `clickhouse server` reads from its file, and the embedded engine from its arguments.
func (s *Server) daemonXML() string {
	return loggerXML + fmt.Sprintf(`<path>%s/data/</path><access_control_path>%[1]s/access/</access_control_path>
<listen_host>127.0.0.1</listen_host><tcp_port>%s</tcp_port><http_port>%s</http_port>
<asynchronous_insert_log><database>system</database><table>asynchronous_insert_log</table></asynchronous_insert_log>`,
		s.dir, portOf(s.Native), portOf(s.HTTP))
}

// shardsXML names the cluster `two`. Without the pool sizes, background sends
// would wait for SYSTEM FLUSH DISTRIBUTED.
func shardsXML(first, second Endpoint) string {
	return fmt.Sprintf(`<remote_servers><two><shard>%s</shard><shard>%s</shard></two></remote_servers>
<background_schedule_pool_size>16</background_schedule_pool_size>
<background_distributed_schedule_pool_size>4</background_distributed_schedule_pool_size>`,
		memberXML(first), memberXML(second))
}

func memberXML(server Endpoint) string {
	return "<replica><host>127.0.0.1</host><port>" + portOf(server.Native) + "</port></replica>"
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
