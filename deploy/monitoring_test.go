// Package deploy holds the files that operators install, and their tests.
package deploy

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"chproxy-dedup/internal/proxy/metrics"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// query is PromQL, with the text that is filled in from its result's labels.
type query struct {
	Expr   string `json:"expr"`
	Legend string `json:"legendFormat"`
}

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct{ Panels []struct{ Targets []query } }
	if err := json.Unmarshal([]byte(readFile(t, "dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

type alertRule struct {
	Alert, Expr string
	Annotations struct{ Summary string }
}

func alertRules(t *testing.T) []alertRule {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alertRule } }
	if err := yaml.Unmarshal([]byte(readFile(t, "alerts.yaml")), &file); err != nil || len(file.Groups) != 1 {
		t.Fatalf("want one group of rules: %v", err)
	}
	return file.Groups[0].Rules
}

// realMetrics returns the label names of each of the proxy's metrics.
func realMetrics() map[string][]string {
	m := metrics.New()
	m.Watch(func() metrics.State { return metrics.State{} })
	m.WatchReplicas(func() []metrics.ReplicaState { return nil })
	m.WatchMemory(nil, nil)
	descriptions := make(chan *prometheus.Desc)
	go func() {
		m.Registry.Describe(descriptions)
		close(descriptions)
	}()
	form := regexp.MustCompile(`fqName: "(` + metrics.Prefix + `\w+)".*variableLabels: \{(.*)\}\}`)
	labels := map[string][]string{}
	for description := range descriptions {
		if parts := form.FindStringSubmatch(description.String()); parts != nil {
			labels[parts[1]] = word.FindAllString(parts[2], -1)
		}
	}
	return labels
}

var (
	word       = regexp.MustCompile(`\w+`)
	metricName = regexp.MustCompile(`(\w+_\w+)(?:[^\w(]|$)`)
	labelUse   = regexp.MustCompile(`by \(([^)]*)\)|(\w+)(?:=|!=|=~|!~)"|\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	notAName   = regexp.MustCompile(`"[^"]*"|\$\w+`)
)

func TestDashboardAndAlertsNameOnlyRealMetricsAndLabels(t *testing.T) {
	known := realMetrics()
	queries := dashboardQueries(t)
	for _, rule := range alertRules(t) {
		queries = append(queries, query{rule.Expr, rule.Annotations.Summary})
	}
	for _, q := range queries {
		available := []string{"job", "instance"}
		for _, match := range metricName.FindAllStringSubmatch(notAName.ReplaceAllString(q.Expr, ""), -1) {
			name, isBucket := strings.CutSuffix(match[1], "_bucket")
			labels, exists := known[name]
			if !exists {
				t.Errorf("there is no metric %s, in %s", name, q.Expr)
			}
			if available = append(available, labels...); isBucket {
				available = append(available, "le")
			}
		}
		for _, match := range labelUse.FindAllStringSubmatch(q.Expr+q.Legend, -1) {
			for _, label := range word.FindAllString(strings.Join(match[1:], " "), -1) {
				if !slices.Contains(available, label) {
					t.Errorf("there is no label %s, in %s", label, q.Expr)
				}
			}
		}
	}
}

func TestReferencePageListsExactlyTheRealMetrics(t *testing.T) {
	listed := map[string][]string{}
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\|([^|]*)\\|")
	for _, match := range row.FindAllStringSubmatch(readFile(t, "../docs/metrics.md"), -1) {
		listed[metrics.Prefix+match[1]] = word.FindAllString(match[2], -1)
	}
	for name, labels := range realMetrics() {
		if got, ok := listed[name]; !ok || !slices.Equal(got, labels) {
			t.Errorf("docs/metrics.md needs a row for %s with the labels %v", name, labels)
		}
		delete(listed, name)
	}
	for name := range listed {
		t.Errorf("docs/metrics.md lists %s, which does not exist", name)
	}
}

func TestEveryAlertHasACaseThatFiresAndOneThatDoesNot(t *testing.T) {
	cases := readFile(t, "alerts_test.yaml")
	for _, rule := range alertRules(t) {
		if !strings.Contains(cases, "- alertname: "+rule.Alert+"\n") || !strings.Contains(cases, "{alertname: "+rule.Alert+",") {
			t.Errorf("alerts_test.yaml lacks a case for %s", rule.Alert)
		}
	}
}
