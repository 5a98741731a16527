//go:build !linux

package server

// writers cannot tell on this system whether a file is open for writing, so
// only the settling time guards against a file that is half written.
type writers struct{}

func watchWriters(string) *writers { return &writers{} }

func (*writers) active() bool { return false }

func (*writers) close() {}
