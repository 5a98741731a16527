package server

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writers knows whether a file was written to and not yet closed, however long
// its writer pauses. Where inotify is not to be had, it never says so.
type writers struct {
	path    string
	inotify int
	open    bool
}

func watchWriters(path string) *writers {
	inotify, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	w := &writers{path: path, inotify: inotify}
	w.active()
	return w
}

func (w *writers) active() bool {
	target, err := filepath.EvalSymlinks(w.path)
	if err != nil {
		return false
	}
	// Watching the folder also covers a file that is deleted and made anew.
	folder, err := unix.InotifyAddWatch(w.inotify, filepath.Dir(target), unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_DELETE)
	if err != nil {
		return false
	}
	buffer := make([]byte, 4096)
	for {
		n, err := unix.Read(w.inotify, buffer)
		if err != nil {
			return w.open
		}
		w.note(bytes.NewBuffer(buffer[:n]), int32(folder), filepath.Base(target))
	}
}

func (w *writers) note(events *bytes.Buffer, folder int32, file string) {
	var event unix.InotifyEvent
	for binary.Read(events, binary.NativeEndian, &event) == nil {
		name := unix.ByteSliceToString(events.Next(int(event.Len)))
		if event.Wd == folder && name == file || event.Mask&(unix.IN_Q_OVERFLOW|unix.IN_IGNORED) != 0 {
			w.open = event.Mask&unix.IN_MODIFY != 0
		}
	}
}

func (w *writers) close() { unix.Close(w.inotify) }
