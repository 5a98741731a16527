package proxytest

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var adminClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// Get fetches a path from the admin port.
func (i *Instance) Get(t testing.TB, path string) (status int, body string) {
	t.Helper()
	response, err := adminClient.Get("http://" + i.Admin + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

// Metric sums the series of a metric that have all the labels, each given as
// "name=value". The prefix chproxy_dedup_ may be left out.
func (i *Instance) Metric(t testing.TB, name string, labels ...string) (sum float64) {
	t.Helper()
	_, page := i.Get(t, "/metrics")
	series := regexp.MustCompile(`(?m)^(?:chproxy_dedup_)?` + regexp.QuoteMeta(name) + `(?:\{(.*)\})? (\S+)$`)
	for _, match := range series.FindAllStringSubmatch(page, -1) {
		value, err := strconv.ParseFloat(match[2], 64)
		if err != nil {
			t.Fatal(err)
		}
		if hasLabels(match[1], labels) {
			sum += value
		}
	}
	return sum
}

func hasLabels(printed string, labels []string) bool {
	for _, label := range labels {
		name, value, _ := strings.Cut(label, "=")
		if !strings.Contains(","+printed, ","+name+"="+strconv.Quote(value)) {
			return false
		}
	}
	return true
}
