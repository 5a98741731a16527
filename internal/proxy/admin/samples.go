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

// Baseline is the moment at which the page's counts begin. It is immutable.
type Baseline struct {
	Time time.Time
	// Event is what happened then, as in "the dry run ended".
	Event  string
	values map[string]*dto.Metric // by seriesKey
}

// NewBaseline makes the page count from now on. The metrics themselves go on as they are.
func NewBaseline(m *metrics.Metrics, event string) *Baseline {
	b := &Baseline{Time: time.Now(), Event: event, values: map[string]*dto.Metric{}}
	all, _ := gather(m, new(Baseline)) // an error shows on the page
	for name, one := range all {
		for _, metric := range one {
			b.values[seriesKey(name, metric)] = metric
		}
	}
	return b
}

func seriesKey(name string, metric *dto.Metric) string {
	key := []string{name}
	for _, pair := range metric.GetLabel() {
		key = append(key, pair.GetValue())
	}
	return strings.Join(key, "\x00")
}

// subtract takes the baseline off a counter or a histogram, and reports whether nothing is left.
func (b *Baseline) subtract(name string, metric *dto.Metric) (empty bool) {
	before := b.values[seriesKey(name, metric)]
	if counter := metric.GetCounter(); counter != nil {
		*counter.Value -= before.GetCounter().GetValue()
		return counter.GetValue() == 0
	}
	if now, then := metric.GetHistogram(), before.GetHistogram(); then != nil {
		*now.SampleCount -= then.GetSampleCount()
		*now.SampleSum -= then.GetSampleSum()
		for i, bucket := range now.GetBucket() {
			*bucket.CumulativeCount -= then.GetBucket()[i].GetCumulativeCount()
		}
	}
	return false
}

func gather(m *metrics.Metrics, since *Baseline) (samples, error) {
	families, err := m.Registry.Gather()
	all := samples{}
	for _, family := range families {
		if name, ours := strings.CutPrefix(family.GetName(), metrics.Prefix); ours {
			all[name] = slices.DeleteFunc(family.GetMetric(), func(metric *dto.Metric) bool { return since.subtract(name, metric) })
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

type labelled struct {
	Label string
	Sum   float64
}

// sums adds up the series for each value of a label, in order.
func (s series) sums(label string) (sums []labelled) {
	groups := s.by(label)
	for _, value := range s.values(label) {
		sums = append(sums, labelled{value, groups[value].sum()})
	}
	return sums
}

// sum adds up counters or gauges.
func (s series) sum() (total float64) {
	for _, metric := range s {
		total += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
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
