package doctor_test

import (
	"bytes"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// posing returns the address of the test server behind a shim that replaces some bytes of its replies.
func posing(t *testing.T, from, to string) string {
	shim := chtest.NewShim(t, server.Native)
	shim.SetFilter(func(chunk chtest.Chunk) (int, bool) {
		copy(chunk.Data, bytes.ReplaceAll(chunk.Data, []byte(from), []byte(to)))
		return len(chunk.Data), false
	})
	return shim.Address
}

func TestAServerThatIsTooOldOrTooNewIsReported(t *testing.T) {
	create(t, server, "CREATE TABLE d.t (k UInt8) ENGINE MergeTree ORDER BY k"+windowed)
	const rules = "tables:\n" + allExact
	version := server.Must(t, "SELECT version()")
	requireFindings(t, mustRun(t, optionsFor(t, rules, posing(t, version, "99"+version[2:]))), "warning unreviewed_server")
	// In the server's hello, its name is followed by the major version as one byte.
	major := server.Must(t, "SELECT char(toUInt8(splitByChar('.', version())[1]))")
	requireFindings(t, mustRun(t, optionsFor(t, rules, posing(t, "ClickHouse"+major, "ClickHouse\x17"))), "error old_server")
}
