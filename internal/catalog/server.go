package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

// Server is what a login's new session starts with.
type Server struct {
	Version      string
	Major, Minor int
	Database     string // the user's default
	Timezone     string // the server's, which session_timezone overrides
	// Settings holds every setting that this version knows. The analyzer shows
	// limit and offset as 0 whatever the profile says.
	Settings map[string]Setting
}

// Setting is a query setting under the user's profile.
type Setting struct {
	Value   string
	Changed bool // set by the profile, or by its compatibility setting
	// Readonly tells that a constraint or read-only mode forbids any other value.
	Readonly bool
	Min, Max string // constraints; empty if there are none
	Obsolete bool
	Custom   bool // defined by the operator, not by ClickHouse
}

// AtLeast compares the server's version.
func (s *Server) AtLeast(major, minor int) bool {
	return s.Major > major || s.Major == major && s.Minor >= minor
}

// Accepts reports whether the server knows a setting and lets this user send
// that value. Write booleans as 0 and 1.
func (s *Server) Accepts(name, value string) bool {
	setting, known := s.Settings[name]
	if !known || setting.Value == value {
		return known
	}
	return !setting.Readonly && !less(value, setting.Min) && !less(setting.Max, value)
}

// less is false unless both are numbers.
func less(a, b string) bool {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	return errA == nil && errB == nil && x < y
}

// Server describes the server and the login's profile.
func (v *View) Server(ctx context.Context) (*Server, error) {
	return cached(ctx, entryKey{view: v, topic: topicServer}, time.Time{}, readServer)
}

const serverQuery = `SELECT [name, value, toString(changed), toString(readonly), ifNull(min, ''), ifNull(max, ''), toString(is_obsolete), type] AS fields
 FROM system.settings UNION ALL SELECT [version(), currentDatabase(), serverTimeZone()]`

func readServer(ctx context.Context, key entryKey) (*Server, error) {
	rows, err := key.view.list(ctx, serverQuery)
	if err != nil {
		return nil, err
	}
	about := slices.IndexFunc(rows, func(row []string) bool { return len(row) == 3 })
	if about < 0 || len(rows) == 1 {
		return nil, fmt.Errorf("read the server's settings: %w", errCutShort)
	}
	server := &Server{Version: rows[about][0], Database: rows[about][1], Timezone: rows[about][2]}
	server.Settings = key.view.catalog.profile(slices.Delete(rows, about, about+1))
	if _, err := fmt.Sscanf(server.Version, "%d.%d", &server.Major, &server.Minor); err != nil {
		return nil, fmt.Errorf("read the server's version %q: %w", server.Version, err)
	}
	return server, nil
}

func (c *Catalog) profile(rows [][]string) map[string]Setting {
	var text []byte
	for _, field := range slices.Concat(rows...) {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	sum := sha256.Sum256(text)
	if settings, ok := c.profiles.Get(sum); ok {
		return settings
	}
	settings := make(map[string]Setting, len(rows))
	for _, row := range rows {
		settings[row[0]] = Setting{
			Value: row[1], Changed: row[2] != "0", Readonly: row[3] != "0", Min: row[4], Max: row[5],
			Obsolete: row[6] != "0", Custom: row[7] == "Custom",
		}
	}
	c.profiles.Add(sum, settings)
	return settings
}

// Functions are the server's user-defined functions.
type Functions struct {
	// Definitions maps a name to its CREATE FUNCTION, which is empty for an executable one.
	Definitions map[string]string
}

// Functions returns the user-defined functions. The lookup takes the server
// tens of milliseconds.
func (v *View) Functions(ctx context.Context) (*Functions, error) {
	return cached(ctx, entryKey{view: v, topic: topicFunctions}, time.Time{}, readFunctions)
}

func readFunctions(ctx context.Context, key entryKey) (*Functions, error) {
	rows, err := key.view.list(ctx, "SELECT [name, create_query] AS fields FROM system.functions WHERE origin != 'System'")
	if err != nil {
		return nil, err
	}
	return &Functions{pairs(rows)}, nil
}

func pairs(rows [][]string) map[string]string {
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values
}

// Window is how much a table remembers of past inserts.
type Window struct {
	Blocks int           // 0 if the table ignores tokens
	Age    time.Duration // 0 if only Blocks limits it
	// Setting names the table setting behind Blocks. It is empty for an engine that has none.
	Setting string
	// Assumed tells that the table sets no window and the login may not read the server's default.
	Assumed bool
}

// assumedWindows are the smallest defaults that ClickHouse has had.
var assumedWindows = map[string]string{
	"non_replicated_deduplication_window":     "0",
	"replicated_deduplication_window":         "100",
	"replicated_deduplication_window_seconds": "3600",
}

// Window returns a table's deduplication window, from its own settings or the server's defaults.
func (v *View) Window(ctx context.Context, table *Table) (Window, error) {
	if !strings.HasSuffix(table.Family, "MergeTree") {
		return Window{}, nil
	}
	var window Window
	var failure error
	number := func(name string) int {
		value, ok := table.Settings[name]
		if !ok && failure == nil {
			var defaults *windowDefaults
			if defaults, failure = cached(ctx, entryKey{view: v, topic: topicWindows}, time.Time{}, readWindowDefaults); failure == nil {
				value, window.Assumed = defaults.values[name], defaults.assumed
			}
		}
		n, _ := strconv.Atoi(value) // what is no number promises no window
		return n
	}
	window.Setting = "non_replicated_deduplication_window"
	if table.Replicated {
		window.Setting = "replicated_deduplication_window"
		window.Age = time.Duration(number("replicated_deduplication_window_seconds")) * time.Second
	}
	window.Blocks = number(window.Setting)
	return window, failure
}

type windowDefaults struct {
	values  map[string]string
	assumed bool
}

const windowsQuery = `SELECT [name, value] AS fields FROM system.merge_tree_settings WHERE name = 'non_replicated_deduplication_window'
 UNION ALL SELECT [name, value] FROM system.replicated_merge_tree_settings WHERE startsWith(name, 'replicated_deduplication_window')`

func readWindowDefaults(ctx context.Context, key entryKey) (*windowDefaults, error) {
	rows, err := key.view.list(ctx, windowsQuery)
	if ch.IsErr(err, proto.ErrAccessDenied) {
		return &windowDefaults{assumedWindows, true}, nil
	}
	if err != nil {
		return nil, err
	}
	return &windowDefaults{values: pairs(rows)}, nil
}
