package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"chproxy-dedup/internal/proxy/statement"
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

	roles []string // the enabled ones, with those that they were granted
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
	if a == "" || b == "" { // as most constraints are, and a failed parse is slow
		return false
	}
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	return errA == nil && errB == nil && x < y
}

// Acceptable returns those of the settings that the user may change, and to that value.
func (s *Server) Acceptable(settings []statement.Setting) []statement.Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(setting statement.Setting) bool {
		return !s.Accepts(setting.Name, setting.Value) || s.Settings[setting.Name].Readonly
	})
}

// profileAge is how long a change of a profile can go unnoticed, if nobody watches the access rules.
// A session keeps the profile that it began with, so ClickHouse itself is slower.
const profileAge = 30 * time.Second

// Server describes the server and the login's profile.
func (v *View) Server(ctx context.Context) (*Server, error) {
	return cached(ctx, v, "server", v.RightsSince(ctx, profileAge), (*View).readServer)
}

// serverQuery has no subquery, in which the server would turn some settings off.
var serverQuery = oneRow(
	"[name, value, toString(changed), toString(readonly), ifNull(min, ''), ifNull(max, ''), toString(is_obsolete), type]", "system.settings",
	"arrayConcat(['', version(), currentDatabase(), serverTimeZone()], enabledRoles())")

func (v *View) readServer(ctx context.Context) (*Server, error) {
	rows, err := v.readProfile(ctx)
	if err != nil {
		return nil, err
	}
	about := slices.IndexFunc(rows, func(row []string) bool { return row[0] == "" })
	server := &Server{Version: rows[about][1], Database: rows[about][2], Timezone: rows[about][3], roles: rows[about][4:]}
	server.Settings = v.catalog.profile(slices.Delete(rows, about, about+1))
	if _, err := fmt.Sscanf(server.Version, "%d.%d", &server.Major, &server.Minor); err != nil {
		return nil, fmt.Errorf("read the server's version %q: %w", server.Version, err)
	}
	v.profile.Store(server)
	if v.limitsSessions() {
		v.catalog.connections.closeIdle(v.login.User)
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
