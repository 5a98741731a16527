package main

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker: -X main.release=v1.2.3.
var release string

var versionCommand = command{
	name:    "version",
	summary: "Print the version",
	define: func(*flag.FlagSet) action {
		return func(_ context.Context, in invocation) error {
			_, err := fmt.Fprintf(in.stdout, "chproxy-dedup %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		}
	},
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && release == "" {
		return build.Main.Version
	}
	return release
}
