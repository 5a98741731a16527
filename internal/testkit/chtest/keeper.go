package chtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"
)

const keeperXML = `<clickhouse>` + loggerXML + `<listen_host>127.0.0.1</listen_host>
<keeper_server><tcp_port>%[2]s</tcp_port><server_id>1</server_id>
<log_storage_path>%[1]s/log</log_storage_path><snapshot_storage_path>%[1]s/snapshots</snapshot_storage_path>
<coordination_settings><min_session_timeout_ms>1000</min_session_timeout_ms><force_sync>false</force_sync></coordination_settings>
<raft_configuration><server><id>1</id><hostname>127.0.0.1</hostname><port>%[3]s</port></server></raft_configuration>
</keeper_server></clickhouse>`

// keeper is a `clickhouse keeper` of one node.
type keeper struct {
	daemon
	address string
}

func (k *keeper) start() error {
	address, addressErr := FreeAddress()
	raft, raftErr := FreeAddress()
	dir, dirErr := os.MkdirTemp("", "keeper-")
	k.address, k.dir = address, dir
	if err := errors.Join(addressErr, raftErr, dirErr); err != nil {
		return err
	}
	config := filepath.Join(dir, "config.xml")
	if err := os.WriteFile(config, fmt.Appendf(nil, keeperXML, dir, portOf(address), portOf(raft)), 0o600); err != nil {
		return err
	}
	return k.launch([]string{Binary(), "keeper", "--config-file", config}, k.ready)
}

func (k *keeper) ready(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", k.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	if _, err := io.WriteString(conn, "ruok"); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, len("imok")))
	return err
}
