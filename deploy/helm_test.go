//go:build ops

package deploy

import (
	"errors"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/policy"
)

const everyOption = `
policy:
  catalog: {user: proxy, password_env: CATALOG_PASSWORD}
  limits: {max_query_bytes: 33554432}
  tables: [{match: "mirror.*", freshness: exact, deleted_when: "__deleted = 'true'"}, {match: "raw.*", token: off}]
passwords: {CATALOG_PASSWORD: "a: \"b\" #c"}
existingSecret: mine
tlsSecrets: [listener]
drain: {delaySeconds: 40}
spool: {sizeGiB: 2, storageClassName: fast}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
podAnnotations: {team: data}
`

// manifest is the parts of any rendered object that the test reads.
type manifest struct {
	Kind       string
	Data       map[string]string
	StringData map[string]string `yaml:"stringData"`
	Spec       struct {
		Template struct {
			Spec struct {
				GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
				Containers   []struct {
					Mounts []struct {
						Path string `yaml:"mountPath"`
					} `yaml:"volumeMounts"`
				}
			}
		}
	}
}

func render(t *testing.T, values string) map[string]manifest {
	t.Helper()
	file := filepath.Join(t.TempDir(), "values.yaml")
	writeFile(t, file, values)
	run(t, ".", nil, "helm", "lint", "--strict", "helm/chproxy-dedup", "--values", file)
	objects := map[string]manifest{}
	decoder := yaml.NewDecoder(strings.NewReader(run(t, ".", nil, "helm", "template", "test", "helm/chproxy-dedup", "--values", file)))
	for {
		var object manifest
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatal(err)
		}
		objects[object.Kind] = object
	}
}

func TestToolsChartRendersAValidPolicyThatFitsItsPod(t *testing.T) {
	binary := proxytest.Binary(t)
	for values, wantDelay := range map[string]time.Duration{"{}": 15 * time.Second, everyOption: 40 * time.Second} {
		objects := render(t, values)
		file := filepath.Join(t.TempDir(), "policies.yaml")
		writeFile(t, file, objects["ConfigMap"].Data["policies.yaml"])
		if output := run(t, ".", nil, binary, "check", "--config", file); strings.Contains(output, "warning") {
			t.Error(output)
		}
		rendered, err := policy.Load(file)
		if err != nil {
			t.Fatal(err)
		}
		if off := rendered.Insert("raw", "events").Token == policy.TokenOff; off != (values == everyOption) {
			t.Errorf("with %s: token: off is %v", values, off)
		}
		portForward := netip.MustParseAddr("127.0.0.1")
		if !slices.ContainsFunc(rendered.Listen.AllowNetworks, func(network netip.Prefix) bool { return network.Contains(portForward) }) {
			t.Errorf("%v refuses kubectl port-forward", rendered.Listen.AllowNetworks)
		}
		pod, limits := objects["Deployment"].Spec.Template.Spec, rendered.Limits
		if limits.DrainDelay != wantDelay || time.Duration(pod.GraceSeconds)*time.Second <= limits.DrainDelay+limits.DrainTimeout {
			t.Errorf("a grace period of %d s, for %+v", pod.GraceSeconds, limits)
		}
		var mounts []string
		for _, mount := range pod.Containers[0].Mounts {
			mounts = append(mounts, mount.Path)
		}
		if !slices.Contains(mounts, rendered.Spool.Dir) {
			t.Errorf("the spool is in %s, and the volumes are at %s", rendered.Spool.Dir, mounts)
		}
		_, monitored := objects["ServiceMonitor"]
		password := objects["Secret"].StringData["CATALOG_PASSWORD"]
		if all := values == everyOption; monitored != all || (password == `a: "b" #c`) != all {
			t.Errorf("with %s: ServiceMonitor %v, password %q", values, monitored, password)
		}
	}
}
