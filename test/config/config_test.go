// Package config_test reads config files and task files with the descriptors of the real providers.
package config_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
)

const (
	userFile    = "/home/u/.sky/config.yaml"
	aloftFile   = "/home/u/.aloft/config.yaml"
	projectFile = ".sky.yaml"
)

func rules() config.Providers { return provider.ConfigRules(providers.All()) }

func kube(c *config.Config) kubesettings.Section {
	return config.SettingsOf[kubesettings.Section](c, "kubernetes")
}

type world struct {
	files map[string]string
	vars  map[string]string
	task  string
	flags []string
}

func (w world) load() (*config.Config, error) {
	return config.Load(config.Sources{
		Providers: rules(),
		Vars:      environ.Vars{"HOME": "/home/u"}.With(w.vars), Layers: []config.Layer{{YAML: w.task}}, Flags: w.flags,
		ReadFile: func(path string) ([]byte, error) {
			if text, ok := w.files[path]; ok {
				return []byte(text), nil
			}
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		},
	})
}

func (w world) mustLoad(t *testing.T) *config.Config {
	t.Helper()
	c, err := w.load()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEachSourceBeatsThoseBelowIt(t *testing.T) {
	set := func(seconds int) string { return fmt.Sprintf("kubernetes: {provision_timeout: %d}", seconds) }
	files := map[string]string{userFile: set(1), aloftFile: set(2), projectFile: set(3), "/other": set(9)}
	for want, w := range map[int]world{
		1: {files: map[string]string{userFile: set(1), aloftFile: "# nothing\n"}},
		2: {files: map[string]string{userFile: set(1), aloftFile: set(2)}},
		3: {files: files, vars: map[string]string{"SKYPILOT_GLOBAL_CONFIG": "/other"}},
		4: {files: files, task: set(4)},
		5: {files: files, task: set(4), flags: []string{"kubernetes.provision_timeout=6", "kubernetes.provision_timeout=5"}},
		6: {files: map[string]string{"f.yaml": set(6)}, task: set(4), flags: []string{"f.yaml"}},
		7: {files: map[string]string{projectFile: set(3), "/home/u/p": set(7)}, vars: map[string]string{"SKYPILOT_PROJECT_CONFIG": "~/p"}},
		8: {files: map[string]string{aloftFile: set(2), "/h/config.yaml": set(8)}, vars: map[string]string{"ALOFT_HOME": "/h"}},
		9: {files: files, vars: map[string]string{"SKYPILOT_CONFIG": "/other"}},
	} {
		if got := *kube(w.mustLoad(t)).General.ProvisionTimeout; got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func TestContextsGetCompleteSettings(t *testing.T) {
	c := world{
		files: map[string]string{
			userFile: `
kubernetes:
  namespace: shared
  remote_identity: {edge: robot, "*": NO_UPLOAD}
  pod_config: {spec: {a: 1}}
  pricing: {cpu: 0.1, accelerators: {L4: 1, T4: 0.5}}
  kueue: {local_queue_name: slow}
  context_configs:
    prod:
      namespace: live
      provision_timeout: 5
      pod_config: {spec: {b: yes}}
      pricing: {accelerators: {L4: 2}}
      quota: {queue: fast}
      set_pod_resource_limits: true
      enable_docker: {mode: build, cache_volume: layers}
      dws: {enabled: true, max_run_duration: 2h}
      default_image: docker:alpine
`,
			projectFile: "kubernetes: {namespace: mine, ports: PodIP, allowed_nodes: {names: [n1]}}",
		},
		task: "kubernetes: {provision_timeout: -1, pod_config: {spec: {c: 0644}}}",
	}.mustLoad(t)
	want := kubesettings.Context{
		Namespace: "live", DefaultImage: "alpine", Ports: "podip", RemoteIdentity: "NO_UPLOAD", ProvisionTimeout: new(-1),
		AllowedNodes: kubesettings.AllowedNodes{Names: []string{"n1"}},
		PodConfig:    []json.RawMessage{[]byte(`{"spec":{"a":1}}`), []byte(`{"spec":{"b":true}}`), []byte(`{"spec":{"c":420}}`)},
		Queue:        "fast", DWS: kubesettings.DWS{Enabled: true, MaxRunMinutes: 120}, LimitFactor: 1,
		EnableDocker: kubesettings.EnableDocker{Mode: "BUILD", CacheVolume: "layers"},
		Pricing:      config.Pricing{CPU: 0.1, Accelerators: map[string]float64{"L4": 2, "T4": 0.5}},
	}
	if got := kube(c).For("prod"); !reflect.DeepEqual(got, want) {
		t.Errorf("prod:\n got %+v\nwant %+v", got, want)
	}
	if got := kube(c).For("other"); got.Namespace != "mine" || got.Queue != "slow" || len(got.PodConfig) != 2 ||
		got.RemoteIdentity != "NO_UPLOAD" {
		t.Errorf("other: got %+v", got)
	}
	if got := kube(c).For("edge"); got.RemoteIdentity != "robot" || got.Namespace != "mine" {
		t.Errorf("edge: got %+v", got)
	}
}

func TestKeysListWhatWasSet(t *testing.T) {
	c := world{
		files: map[string]string{userFile: `
allowed_clouds: [K8s, AWS]
aws: {labels: {team: ml}, use_ssm: ~}
ssh: {provision_timeout: 3, context_configs: {rack: {provision_timeout: 9, pod_config: {}}}}
kubernetes: {allowed_contexts: [], context_configs: {a.b: {kueue: {local_queue_name: q}}}}
tools: {supply: no, pip_index_url: "http://mirror.test/uv"}
jobs: {controller: {resources: {cpus: 4}}}
`},
		vars: map[string]string{"SKYPILOT_API_SERVER_ENDPOINT": "http://localhost:1", "SKYPILOT_ALLOW_ALL_KUBERNETES_CONTEXTS": "1"},
	}.mustLoad(t)
	want := strings.Fields(`allowed_clouds api_server.endpoint aws.labels jobs.controller.resources kubernetes.allowed_contexts
		kubernetes.kueue.local_queue_name ssh.pod_config ssh.provision_timeout tools.pip_index_url tools.supply`)
	if !slices.Equal(c.Keys, want) {
		t.Errorf("got %v", c.Keys)
	}
	if !slices.Equal(c.AllowedClouds, []string{"kubernetes", "aws"}) || *c.Tools.Supply || c.Tools.PipIndexURL != "http://mirror.test/uv" {
		t.Errorf("got %+v", c)
	}
	if pools := config.SettingsOf[sshpool.Settings](c, "ssh"); *pools.TimeoutFor("rack") != 9 || *pools.TimeoutFor("other") != 3 {
		t.Errorf("got %+v", pools)
	}
	if k := kube(c); k.AllContexts || k.AllowedContexts == nil {
		t.Errorf("an empty allowed_contexts must allow none, even with the variable set: %+v", k)
	}
	if c := (world{vars: map[string]string{"SKYPILOT_ALLOW_ALL_KUBERNETES_CONTEXTS": "True"}}).mustLoad(t); !kube(c).AllContexts {
		t.Error("the variable alone must allow all contexts")
	}
}

func TestFaults(t *testing.T) {
	user := func(text string) world { return world{files: map[string]string{userFile: text}} }
	for want, w := range map[string]world{
		`config.yaml:2:3: kubernetes: unknown key "namspace"; did you mean "namespace"?`: user("kubernetes:\n  namspace: a"),
		`aws.use_ssm: expected true or false`:                                            user("aws: {use_ssm: maybe}"),
		`kubernetes.context_configs.c.ports: unknown value`: user("kubernetes: {context_configs: {c: {ports: " +
			"nodeport}}}"),
		`allowed_clouds[1]: unknown cloud "gpc"; did you mean`: user("allowed_clouds: [aws, gpc]"),
		`custom_metadata.name: aloft names`:                    user("kubernetes: {custom_metadata: {name: x}}"),
		`can set nothing else`: user("db: " +
			"postgresql://u:hunter2@h/d\nallowed_clouds: [aws]"),
		`expected a token that starts with sky_`:   user("api_server: {service_account_token: hunter2}"),
		`cannot name a workspace`:                  user("workspaces: {Team: {private: true}}"),
		`is a pattern`:                             user("kubernetes: {remote_identity: {'gke-*': robot}}"),
		`holds one document`:                       user("tools: {}\n---\ntools: {}"),
		`2 problems`:                               user("tool: {}\nprovision: {ssh_timeout: 0}"),
		`SKYPILOT_GLOBAL_CONFIG names: open /gone`: {vars: map[string]string{"SKYPILOT_GLOBAL_CONFIG": "/gone"}},
		`--config: tools: unknown key "suply"`:     {flags: []string{"tools.suply=no"}},
		`--config: tools.supply needs one value`:   {flags: []string{"tools.supply="}},
		`expected a config file or KEY.PATH=VALUE`: {flags: []string{"gone.yaml"}},
		`over the limit of 32 parts`:               {flags: []string{strings.Repeat("a.", 40) + "a=1"}},
		`a file cannot be combined`: {files: map[string]string{"f": ""},
			flags: []string{"f", "tools.supply=no"}},
	} {
		if _, err := w.load(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestATaskSetsOnlySomeKeys(t *testing.T) {
	var report yamlfile.Report
	layer := config.TaskLayer(report.Parse("t.yaml", []byte("hooks: []\ndocker: {run_options: --ipc=host}"))[0], rules(), "hooks")
	if got := (world{task: layer.YAML}).mustLoad(t); report.Err() != nil || !slices.Equal(got.Docker.RunOptions, []string{"--ipc=host"}) {
		t.Errorf("got %+v and %v", got, report.Err())
	}
	config.TaskLayer(report.Parse("t.yaml", []byte("kubernetes: {namespace: x}"))[0], rules())
	if got := fmt.Sprint(report.Err()); !strings.Contains(got, `t.yaml:1:14: kubernetes: unknown key "namespace"`) {
		t.Errorf("got %s", got)
	}
}

func BenchmarkLoadWithNoFiles(b *testing.B) {
	sources := config.Sources{Providers: rules(), Vars: environ.Vars{"HOME": b.TempDir()}, ReadFile: yamlfile.ReadFile}
	for b.Loop() {
		if _, err := config.Load(sources); err != nil {
			b.Fatal(err)
		}
	}
}
