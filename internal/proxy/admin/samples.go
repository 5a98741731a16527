package admin

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"

	"chproxy-dedup/internal/proxy/metrics"
)

// samples are the proxy's series at one moment, by metric name without its prefix.
// The page reads what Prometheus reads, so the two cannot disagree.
type samples map[string]series

type series []*dto.Metric

func gather(m *metrics.Metrics) (samples, error) {
	families, err := m.Registry.Gather()
	all := samples{}
	for _, family := range families {
		if name, ours := strings.CutPrefix(family.GetName(), metrics.Prefix); ours {
			all[name] = family.GetMetric()
		}
	}
	return all, err
}

// by groups the series by one label's value.
func (s series) by(label string) map[string]series {
	groups := map[string]series{}
	for _, metric := range s {
		for _, pair := range metric.GetLabel() {
			if pair.GetName() == label {
				groups[pair.GetValue()] = append(groups[pair.GetValue()], metric)
			}
		}
	}
	return groups
}

// values returns the values that a label takes, in order.
func (s series) values(label string) []string { return slices.Sorted(maps.Keys(s.by(label))) }

// sum adds up counters.
func (s series) sum() (total float64) {
	for _, metric := range s {
		total += metric.GetCounter().GetValue()
	}
	return total
}

// latency is a summary of histograms of seconds.
type latency struct {
	Mean time.Duration
	// P95 is the bound of the bucket that holds the 95th percentile; 0 past the last.
	P95 time.Duration
}

// latency returns nil if nothing was observed.
func (s series) latency() *latency {
	var count uint64
	var total float64
	within := map[float64]uint64{}
	for _, metric := range s {
		count += metric.GetHistogram().GetSampleCount()
		total += metric.GetHistogram().GetSampleSum()
		for _, bucket := range metric.GetHistogram().GetBucket() {
			within[bucket.GetUpperBound()] += bucket.GetCumulativeCount()
		}
	}
	if count == 0 {
		return nil
	}
	summary := &latency{Mean: seconds(total / float64(count))}
	for _, bound := range slices.Sorted(maps.Keys(within)) {
		if float64(within[bound]) >= 0.95*float64(count) {
			summary.P95 = seconds(bound)
			break
		}
	}
	return summary
}

func seconds(s float64) time.Duration { return time.Duration(math.Round(s * float64(time.Second))) }
