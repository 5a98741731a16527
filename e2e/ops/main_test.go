// Package ops tests what an operator uses against a real server: init, doctor and the status page.
package ops

import (
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var server *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }
