package chtest

import (
	"crypto/sha512"
	_ "embed"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"
)

const engineVersion = "26.7.3-stable.1"

// enginePackage is ClickHouse's own build of its engine on npm.
type enginePackage struct {
	name string
	// sha512 pins the archive. Without it only npm's check against the registry applies.
	sha512 string
}

var enginePackages = map[string]enginePackage{
	"linux/amd64":  {"@chdb/lib-linux-x64-gnu", "XP97mMqnc5tZpKQywR8N7cLTsHNiTmHr30pC5mzo3jWmukjKn2IBa60c2B/gWUNcuFjOMjWoorQICCqBVj5wpw=="},
	"linux/arm64":  {name: "@chdb/lib-linux-arm64-gnu"},
	"darwin/amd64": {name: "@chdb/lib-darwin-x64"},
	"darwin/arm64": {name: "@chdb/lib-darwin-arm64"},
}

type engine struct{ launcher, library string }

// Install puts the engine into the user's cache folder, with progress on
// standard error. Start does the same when it has to.
func Install() error {
	_, err := installed()
	return err
}

var installed = sync.OnceValues(func() (engine, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return engine{}, err
	}
	dir := filepath.Join(cache, "chproxy-dedup", "clickhouse-"+engineVersion)
	lock, err := lockFolder(dir)
	if err != nil {
		return engine{}, err
	}
	defer lock.Close()
	// The launcher is named after its source, so that no test has to ask the go command whether it is up to date.
	launcher := fmt.Sprintf("launcher-%08x", crc32.ChecksumIEEE(launcherSource))
	e := engine{filepath.Join(dir, launcher), filepath.Join(dir, "libchdb.so")}
	if _, err := os.Stat(e.library); err != nil {
		if err := download(e.library); err != nil {
			return engine{}, fmt.Errorf("fetch ClickHouse %s, which needs npm and tar: %w", engineVersion, err)
		}
	}
	if _, err := os.Stat(e.launcher); err != nil {
		return e, Build("chproxy-dedup/internal/testkit/chtest/launcher", e.launcher)
	}
	return e, nil
})

//go:embed launcher/main.go
var launcherSource []byte

func download(library string) error {
	pkg, ok := enginePackages[runtime.GOOS+"/"+runtime.GOARCH]
	if !ok {
		return fmt.Errorf("there is no build for %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	scratch := library + ".download"
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	npmCache := filepath.Join(scratch, "npm")
	pack := exec.Command("npm", "pack", "--loglevel=error", "--cache", npmCache, "--pack-destination", scratch, pkg.name+"@"+engineVersion)
	if err := withProgress(npmCache, func() error { return run(pack) }); err != nil {
		return err
	}
	archive := filepath.Join(scratch, strings.NewReplacer("@", "", "/", "-").Replace(pkg.name)+"-"+engineVersion+".tgz")
	if err := pkg.verify(archive); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Unpacking into", filepath.Dir(library))
	if err := run(exec.Command("tar", "-xzf", archive, "-C", scratch)); err != nil {
		return err
	}
	return os.Rename(filepath.Join(scratch, "package", filepath.Base(library)), library)
}

func (p enginePackage) verify(archive string) error {
	if p.sha512 == "" {
		return nil
	}
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha512.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := base64.StdEncoding.EncodeToString(hash.Sum(nil)); got != p.sha512 {
		return fmt.Errorf("%s has the SHA-512 %s, not the pinned %s", p.name, got, p.sha512)
	}
	return nil
}

// withProgress reports the growth of dir, since npm prints none for one package.
func withProgress(dir string, fetch func() error) error {
	fmt.Fprintf(os.Stderr, "Downloading ClickHouse %s (about 180 MB, once)\n", engineVersion)
	done := make(chan error)
	go func() { done <- fetch() }()
	for ticks := time.Tick(2 * time.Second); ; {
		select {
		case err := <-done:
			return err
		case <-ticks:
			fmt.Fprintf(os.Stderr, "  %d MB\n", treeSize(dir)/1e6)
		}
	}
}

func treeSize(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}
