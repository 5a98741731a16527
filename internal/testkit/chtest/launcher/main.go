// Command launcher runs the ClickHouse engine in a shared library as a server.
//
//	launcher LIBRARY ARGUMENT...
package main

import (
	"errors"
	"log"
	"os"
	"runtime"

	"github.com/creack/pty"
	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func main() {
	log.Fatal(serve(os.Args[1], os.Args[2:]))
}

func serve(libraryPath string, args []string) error {
	// Without a terminal on standard input the engine aborts on a wrong
	// password or a connection reset.
	controller, terminal, err := pty.Open()
	if err != nil {
		return err
	}
	defer controller.Close()
	defer terminal.Close()
	if err := unix.Dup2(int(terminal.Fd()), unix.Stdin); err != nil {
		return err
	}

	library, err := purego.Dlopen(libraryPath, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	var (
		setSignalHandlers func(enabled int32)
		run               func(argc int32, argv **byte) uintptr
		errorOf           func(result uintptr) string
	)
	purego.RegisterLibFunc(&setSignalHandlers, library, "chdb_set_signal_handlers_enabled")
	purego.RegisterLibFunc(&run, library, "chdb_query_cmdline")
	purego.RegisterLibFunc(&errorOf, library, "chdb_result_error")

	argv := make([]*byte, len(args)+1)
	for i, arg := range args {
		if argv[i], err = unix.BytePtrFromString(arg); err != nil {
			return err
		}
	}
	setSignalHandlers(0)
	result := run(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	return errors.New("the engine stopped: " + errorOf(result))
}
