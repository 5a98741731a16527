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
}

// User describes a user whose password is its name. Extra holds further
// elements, such as <grants> or <databases>.
func User(name, profile, extra string) string {
	return userXML(name, name, profile, extra)
}

func userXML(name, password, profile, extra string) string {
	return fmt.Sprintf("<%s><password>%s</password><networks><ip>127.0.0.0/8</ip></networks><profile>%s</profile><quota>default</quota>%s</%[1]s>",
		name, password, profile, extra)
}

func (s *Server) writeUsers(options Options) error {
	users := userXML("default", "", "default", "<access_management>1</access_management>") +
		User("dashboard", "default", "") + User("checkout", "default", "") + User("ingest", "default", "") +
		User("viewer", "readonly", "")
	return os.WriteFile(filepath.Join(s.dir, "users.xml"), fmt.Appendf(nil,
		`<clickhouse><profiles><default/><readonly><readonly>1</readonly></readonly>%s</profiles>
<quotas><default/></quotas><users>%s</users></clickhouse>`, options.Profiles, users+options.Users), 0o600)
}

func (s *Server) writeConfig(options Options) error {
	return os.WriteFile(filepath.Join(s.dir, "config.xml"), fmt.Appendf(nil,
		`<clickhouse><users_config>%s</users_config>
<query_log><database>system</database><table>query_log</table></query_log>
<custom_settings_prefixes>SQL_</custom_settings_prefixes>%s</clickhouse>`,
		filepath.Join(s.dir, "users.xml"), options.Config), 0o600)
}

// shardsXML names the cluster `two`. Without the pool sizes, background sends
// would wait for SYSTEM FLUSH DISTRIBUTED.
func shardsXML(first, second Endpoint) string {
	const shard = "<shard><replica><host>127.0.0.1</host><port>%s</port></replica></shard>"
	return fmt.Sprintf("<remote_servers><two>"+shard+shard+`</two></remote_servers>
<background_schedule_pool_size>16</background_schedule_pool_size>
<background_distributed_schedule_pool_size>4</background_distributed_schedule_pool_size>`,
		portOf(first.Native), portOf(second.Native))
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
