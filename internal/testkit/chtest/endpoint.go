package chtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// Endpoint is a server's or a proxy's pair of addresses, each host:port, so
// that one test can run against both.
type Endpoint struct {
	Native, HTTP string
}

// FreeEndpoint reserves two addresses with FreeAddress.
func FreeEndpoint() (Endpoint, error) {
	native, nativeErr := FreeAddress()
	web, webErr := FreeAddress()
	return Endpoint{native, web}, errors.Join(nativeErr, webErr)
}

// URL is the HTTP interface's base, with no trailing slash.
func (e Endpoint) URL() string { return "http://" + e.HTTP }

// Password is that of a user made by this package.
func Password(user string) string {
	if user == "default" {
		return ""
	}
	return user
}

// plainHTTP keeps no connection, so none shows as a leak or outlives a restart.
var plainHTTP = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// Post sends sql over HTTP, and returns the answer without its last newline.
// The error of a failed statement holds the server's text.
func (e Endpoint) Post(ctx context.Context, user string, params url.Values, sql string) (string, error) {
	// A statement that hangs fails its own test, and not the whole package at its timeout.
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL()+"/?"+params.Encode(), strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	request.SetBasicAuth(user, Password(user))
	response, err := plainHTTP.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	return strings.TrimSuffix(string(body), "\n"), nil
}

// RunScript runs statements that each end in a semicolon and a newline, as `default`.
func (e Endpoint) RunScript(ctx context.Context, script string) error {
	for sql := range strings.SplitSeq(script, ";\n") {
		if strings.TrimSpace(sql) == "" {
			continue
		}
		if _, err := e.Post(ctx, "default", nil, sql); err != nil {
			return fmt.Errorf("%.200s: %w", sql, err)
		}
	}
	return nil
}

// Protocols lists both, for tests that run on each.
var Protocols = []clickhouse.Protocol{clickhouse.Native, clickhouse.HTTP}

// DriverOptions returns clickhouse-go's options for a user, to adjust and open.
// Over HTTP that driver always sets max_execution_time, which `viewer` may not.
func (e Endpoint) DriverOptions(protocol clickhouse.Protocol, user string) *clickhouse.Options {
	address := e.Native
	if protocol == clickhouse.HTTP {
		address = e.HTTP
	}
	return &clickhouse.Options{
		Protocol: protocol,
		Addr:     []string{address},
		Auth:     clickhouse.Auth{Username: user, Password: Password(user)},
	}
}

// AtLeast reports whether the server is of a release, or newer.
func (e Endpoint) AtLeast(t testing.TB, year, month int) bool {
	t.Helper()
	return e.Must(t, fmt.Sprintf("SELECT arrayMap(toUInt32, splitByChar('.', version())) >= [%d, %d]", year, month)) == "1"
}

// Lacks reports whether a statement or a setting asks for the old analyzer, of a release that no longer has it.
func (e Endpoint) Lacks(t testing.TB, asked string) bool {
	t.Helper()
	return strings.Contains(strings.ReplaceAll(asked, " ", ""), "enable_analyzer=0") && e.AtLeast(t, 26, 9)
}
