package task

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/testenv/standin"
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func mustParse(t fataler, text string, options Options) *File {
	t.Helper()
	options.Providers = standin.Providers()
	file, err := Parse("t.yaml", []byte(text), options)
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	for _, document := range file.Tasks {
		checkRoundTrip(t, document.Task)
	}
	return file
}

func checkRoundTrip(t fataler, task *Task) {
	t.Helper()
	var back Task
	if err := json.Unmarshal([]byte(asJSON(task)), &back); err != nil || !reflect.DeepEqual(task, &back) {
		t.Fatalf("%#v came back from JSON as %#v (%v)", task, back, err)
	}
}

func asJSON[T any](value T) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// formCases pairs a task with a piece of its JSON, in which ' stands for ".
func formCases() [][2]string {
	return [][2]string{
		{"resources: {infra: K8s/a/b:1}", "[{'cloud':'kubernetes','region':'a/b:1'}]"},
		{"resources: {infra: ssh/rack}", "[{'cloud':'ssh','region':'ssh-rack'}]"},
		{"resources: {infra: local}", "[{'cloud':'local'}]"},
		{"resources: {infra: '*/*/z'}", "[{'zone':'z'}]"},
		{"resources: {cpus: 250m+, memory: 8x}", "'cpus':{'value':0.25,'at_least':true},'memory':{'value':8,'per_cpu':true}"},
		{"resources: {memory: 512Mi+, disk_size: 0.5 TB}", "'memory':{'value':0.5,'at_least':true},'disk_size':512"},
		{"resources: {infra: slurm, memory: 0}", "[{'cloud':'slurm','memory':{'value':0,'at_least':true}}]"},
		{
			"resources: {gpus: [B200:4, {T4: 0.5}]}",
			"[{'accelerator':{'name':'B200','count':4}},{'accelerator':{'name':'T4','count':0.5}}],'ordered':true",
		},
		{"resources: {gpus: TPU-V4-16}", "{'cloud':'gcp','accelerator':{'name':'tpu-v4-16','count':1}}"},
		{"resources: {gpus: 'NVIDIA:24GB+:2'}", "[{'accelerator_by_memory':{'maker':'nvidia','memory':{'value':24,'at_least':true},'count':2}}]"},
		{"resources: {ports: ['90, 80', 81-89]}", "'ports':[{'first':80,'last':90}]"},
		{"resources: {local_disk: ssd}", "'local_disk':{'mode':'ssd','size':{'value':100,'at_least':true}}"},
		{"resources: {local_disk: 900}", "'local_disk':{'mode':'nvme','size':{'value':900}}"},
		{"resources: {infra: k8s, image_id: alpine}", "'image_id':{'container':'alpine'}"},
		{"resources: {infra: aws/b, image_id: {a: x, b: y, docker: z}}", "'image_id':{'container':'z','machine':{'b':'y'}}"},
		{"resources: {labels: {a: 1, b: 1}, any_of: [{labels: {b: 2}}]}", "'labels':{'a':'1','b':'2'}"},
		{"resources: {gpus: L4, use_spot: no, ordered: [{gpus: ~}]}", "[{'use_spot':false}]"},
		{"resources: {autostop: true}", "'autostop':{'idle_minutes':1}"},
		{"resources: {autostop: off}", "'autostop':{'off':true,"},
		{"resources: {autostop: 1d}", "'autostop':{'idle_minutes':1440}"},
		{"resources: {autostop: {down: yes, wait_for: jobs, hook: sync, hook_timeout: 2}}",
			"'autostop':{'idle_minutes':1,'down':true,'wait_for':'jobs'},'hooks':[{'run':'sync','events':['down'],'timeout':2000000000}]"},
		{"config: {hooks: [{run: a}]}", "'hooks':[{'run':'a','events':['stop','preemption','down'],'timeout':3600000000000}]}"},
		{"resources: {job_recovery: {strategy: failover, recover_on_exit_codes: 3}}", "{'strategy':'FAILOVER','recover_on_exit_codes':[3]}"},
		{"resources: {job_recovery: None}", "'resources':[{}]}"},
		{"max_duration: 2", "'max_duration':120000000000"},
		{"envs: {A: 3.10, B: 0123, C: true, D: [1,2], E: ''}", "'envs':{'A':'3.10','B':'0123','C':'true','D':'[1,2]','E':''}"},
		{"secrets: [secrets:global.A]\nmanaged_secrets: [{B: {mount_path: /b}}]", "[{'name':'global.A'},{'name':'B','mount_path':'/b'}]"},
		{"envs: {A: $B, B: b}\nworkdir: $A/${B}/${C:-c}/$D\nrun: $B", "'run':'$B','workdir':{'path':'$B/b/c/$D'}"},
		{"file_mounts: {/d/: gs://b/k}", "{'destination':'/d','bucket':{'uri':'gs://b/k','store':'gcs','mode':'COPY','persistent':true}}"},
		{"file_mounts: {/d: {name: b, source: [x, y], mode: mount_cached, type: dataset_ro, config: {mount_cached: {transfers: 2}}}}",
			"'paths':['x','y'],'mode':'MOUNT_CACHED','persistent':true,'read_only':true,'cache':{'transfers':2,'vfs_read_chunk_size':'8M'}"},
		{
			"volumes: {/a: data, /b: {size: 5Gi, config: {storage_class_name: " +
				"quick}}}",
			"[{'path':'/a','name':'data'}," +
				"{'path':'/b','ephemeral':{'type':'k8s-pvc','size_gb':5,'storage_class':'quick','access_mode':'ReadWriteOnce'}}]",
		},
		{
			"envs: {N: 3}\nservice: {replicas: $N, readiness_probe: {path: /up, post_data: {n: $N}}}",
			"'post_data':{'n':'3'}},'replica_policy':{'min_replicas':3,'max_replicas':3,",
		},
		{"pool: {max_workers: 4}", "'pool':{'workers':1,'min_workers':1,'max_workers':4,"},
		{"inputs: {s3://b: 7}", "'inputs':{'uri':'s3://b','size_gb':7}"},
	}
}

func TestForms(t *testing.T) {
	for _, c := range formCases() {
		got := asJSON(mustParse(t, c[0], Options{}).Tasks[0].Task)
		if want := strings.ReplaceAll(c[1], "'", `"`); !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, want)
		}
	}
}

func faultCases() [][2]string {
	return [][2]string{
		{"resources:\n  acelerators: L4", `t.yaml:2:3: resources: unknown key "acelerators"; did you mean "accelerators"?`},
		{"cpus: 4", "t.yaml:1:1: cpus belongs under resources"},
		{"resources: {num_nodes: 2}", "num_nodes belongs at the top level"},
		{"num_nodes: many\nname: a b\nresources: {cpus: -1}", "3 problems:\n  t.yaml:1:12: num_nodes"},
		{"resources: {any_of: [{}, {memory: lots}]}", "resources.any_of[1].memory: expected a size"},
		{"resources: {any_of: [{ordered: []}]}", "cannot be nested"},
		{"resources: {gpus: [A, B], any_of: [{}]}", "cannot be combined with any_of"},
		{"resources: {any_of: [{autostop: 5}, {}]}", "must be the same in every candidate"},
		{"resources: {gpus: A, accelerators: B}", "another name for accelerators"},
		{"resources: {infra: aws//a}", "empty part"},
		{"resources: {infra: kubernets}", `did you mean "kubernetes"?`},
		{"resources: {memory: 0}", "except on Slurm"},
		{"resources: {cpus: .nan}", "expected a number above 0"},
		{"resources: {disk_size: 1500MB}", "write 2"},
		{"resources: {ports: 1-65535}", "over the limit of 10000 ports"},
		{"resources: {ports: 9-1}", "expected ports from 1"},
		{"resources: {infra: aws/c, image_id: {a: x}}", "no image for the region c"},
		{"resources: {hooks: []}", "config.hooks"},
		{"config: {hooks: [{events: [up]}]}", "the key run is required"},
		{"config: {allowed_clouds: []}", `unknown key "allowed_clouds"`},
		{"max_duration: 0", "at least a second"},
		{"envs: {A: }", "pass --env A=VALUE"},
		{`envs: {A: "\0"}`, "holds a NUL"},
		{"envs: {SKYPILOT_DOCKER_USERNAME: u}", "a registry login needs all of"},
		{"workdir: .\nfile_mounts: {~/sky_workdir: x}", "the workdir goes to"},
		{"workdir: {url: '--upload-pack=x@y:z'}", "expected https://"},
		{"file_mounts: {/a: x, /a/: y}", "also mounts at"},
		{"file_mounts: {/a: https://example.com/f}", `file_mounts["/a"]: "https://example.com/f" is not a bucket`},
		{"file_mounts: {/a: {source: s3://b/k}}", "cannot be mounted"},
		{"file_mounts: {/a: {source: s3://b, name: c}}", "remove name"},
		{"file_mounts: {/a: {source: .}}", "needs a name"},
		{"volumes: {/a: {name: v, sub_path: ../b}}", "no .. in it"},
		{"service: {}\npool: {workers: 1}", "not both"},
		{"service: {replica_policy: {min_replicas: 1, max_replicas: 2}}", "needs target_qps_per_replica"},
		{"pool: {workers: 1, min_workers: 1}", "add max_workers"},
		{"name: g\nexecution: parallel\nprimary_tasks: [tain]\n---\nname: train", `did you mean "train"?`},
		{"name: g\nexecution: parallel\n---\nname: a\n---\nname: a", "another task is named"},
		{"name: g\nexecution: serial", "has no tasks"},
	}
}

func TestFaults(t *testing.T) {
	repeat := func(format string, n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	big := strings.Repeat("x", 100<<10)
	for _, c := range append(faultCases(), [][2]string{
		{"envs: {A: " + big + big + "}", "over the limit of 120 KiB"},
		{"envs: {" + repeat("A%d: a,", 5001) + "}", "over the limit of 5000 variables"},
		{"envs: {A: " + big + "}\nworkdir: " + strings.Repeat("$A", 10_000), "variables expand to over"},
		{
			"resources: {gpus: {" + repeat("G%d,", 100) + "}, any_of: [" + repeat("{region: r%d},", 100) + "]}", "over the limit of 2000 candidates",
		},
		{"resources: {labels: {a: " + big + "}, any_of: [" + repeat("{region: r%d},", 1000) + "]}", "over the limit of 16 MB"},
		{repeat("run: a%d\n---\n", 300), "over the limit of 256 tasks"},
		{repeat("key%d: a\n", 50), "at least 20 problems"},
	}...) {
		if _, err := Parse("t.yaml", []byte(c[0]), Options{Providers: standin.Providers()}); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.80s\n got %.300v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestEveryOptionalPartIsASetting(t *testing.T) {
	for text, want := range map[string]Setting{
		"file_mounts: {/a: s3://b}":                   SettingBuckets,
		"volumes: {/a: v}":                            SettingVolumes,
		"volume_mounts: [{path: /a, volume_name: v}]": SettingVolumes,
		"managed_secrets: [A]":                        SettingSecretReferences,
		"secrets: {'secrets:A': }":                    SettingSecretReferences,
		"event_callback: echo":                        SettingEventCallback,
		"schedule: '@daily'":                          SettingSchedule,
		"workdir: {url: 'git@host:repo'}":             SettingGitWorkdir,
		"max_duration: 1h":                            SettingMaxDuration,
		"resources: {gpus: 80GB}":                     SettingAcceleratorByMemory,
		"resources: {accelerator_args: {tpu_vm: no}}": SettingAcceleratorArgs,
		"resources: {local_disk: nvme}":               SettingLocalDisk,
		"resources: {volumes: [{path: /a}]}":          SettingDisks,
		"resources: {priority_class: high}":           SettingPriorityClass,
		"resources: {job_recovery: failover}":         "resources.job_recovery",
		"service: {}":                                 "service",
		"pool: {workers: 1}":                          "pool",
		"outputs: {a: 1}":                             "outputs",
	} {
		task := mustParse(t, text, Options{}).Tasks[0]
		if got := slices.Concat(task.Settings(), task.Resources[0].Settings(), task.NotForClusters()); !slices.Equal(got, []Setting{want}) {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestSeveralTasks(t *testing.T) {
	flags := Overrides{Name: "job", Envs: []string{"A=1"}, Fields: []Field{{"--cpus", "cpus", "9"}}}
	file := mustParse(t, "name: flow\n---\nname: first\n---\n---\nrun: b\n", Options{Overrides: flags})
	if len(file.Tasks) != 2 || file.TaskName(0) != "first" || file.TaskName(1) != "job-1" || file.Group != nil {
		t.Fatalf("got %+v", file)
	}
	if last := file.Tasks[1]; last.Envs["A"] != "1" || last.Resources[0].CPUs.Value != 0 ||
		!strings.HasPrefix(file.Warnings[0], "--cpus: ignored") {
		t.Errorf("got %+v and %v", last.Task, file.Warnings)
	}
	file = mustParse(t, "name: g\nexecution: parallel\nprimary_tasks: [a]\ntermination_delay: {b: 1m, default: 1}\n---\nname: a\n---\nname: b",
		Options{})
	if got := asJSON(file.Group); got != `{"primary_tasks":["a"],"termination_delay":{"b":60000000000,"default":1000000000}}` {
		t.Errorf("got %s", got)
	}
}

func TestLocalPaths(t *testing.T) {
	options := Options{Locate: func(path string) (string, bool, error) {
		if path == "gone" {
			return "", false, errors.New("does not exist")
		}
		return "/here/" + path, path == "folder", nil
	}}
	task := mustParse(t, "workdir: folder\nfile_mounts: {/f: file}", options).Tasks[0]
	if task.Workdir.Path != "/here/folder" || task.FileMounts[0].Source != "/here/file" {
		t.Errorf("got %+v", task.Task)
	}
	for text, want := range map[string]string{
		"workdir: gone": `t.yaml:1:10: workdir: "gone" does not exist`, "workdir: file": "a folder is needed",
		"file_mounts: {/d/: file}": "add the file's name",
	} {
		if _, err := Parse("t.yaml", []byte(text), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
	options.Inspect = true
	if file := mustParse(t, "workdir: gone", options); file.Tasks[0].Workdir.Path != "gone" || len(file.Warnings) != 1 {
		t.Errorf("got %+v", file)
	}
}

func TestServingFaults(t *testing.T) {
	for text, want := range map[string]string{
		"service: {}\nresources: {ports: 80}":                                        "[]",
		"service: {}\nresources: {ports: 80-81}":                                     "must open one port",
		"service: {ports: 90}\nresources: {ports: 80}":                               "must be among",
		"service: {}\nresources: {ports: 80, any_of: [{use_spot: true}, {cpus: 1}]}": "all spot or all on-demand",
		"pool: {workers: 1}\nresources: {ports: 80}":                                 "open no ports",
	} {
		if got := fmt.Sprint(mustParse(t, text, Options{}).Tasks[0].ServingFaults()); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestDeviceQuerySelectsByMemoryAndMaker(t *testing.T) {
	known := map[string]Device{"L4": {"NVIDIA", 24}, "H100": {"NVIDIA", 80}, "MI300X": {"AMD", 192}}
	for form, want := range map[string]string{"24GB": "[L4]", "80GB+:2": "[H100 MI300X]", "amd:1GB+": "[MI300X]"} {
		query := mustParse(t, "resources:\n  gpus: "+form, Options{}).Tasks[0].Resources[0].AcceleratorByMemory
		accepted := slices.DeleteFunc([]string{"H100", "L4", "MI300X"}, func(name string) bool { return !query.Accepts(known[name]) })
		if got := fmt.Sprint(accepted); got != want {
			t.Errorf("%s: got %s", form, got)
		}
	}
}

// A value of the wrong shape, anywhere, is read or refused with its place.
func TestAnyShapeInAnyPlace(t *testing.T) {
	var report yamlfile.Report
	shapes := report.Parse("shapes", []byte(`[~, "", x, 0, [], [~], [[x]], [{}], {}, {x: ~}, {x: [x]}]`))[0].Children
	for _, c := range slices.Concat(formCases(), faultCases()) {
		root := report.Parse("case", []byte(c[0]))[0]
		var vary func(*yamlfile.Node)
		vary = func(n *yamlfile.Node) {
			for i, original := range n.Children {
				for _, shape := range shapes {
					shape.Key, n.Children[i] = original.Key, shape
					text := root.YAML()
					if file, err := Parse("t.yaml", []byte(text), Options{Providers: standin.Providers()}); err == nil {
						checkRoundTrip(t, file.Tasks[0].Task)
					} else if !strings.Contains(err.Error(), "t.yaml:") {
						t.Errorf("%s: %v", text, err)
					}
				}
				n.Children[i] = original
				vary(original)
			}
		}
		vary(root)
	}
}

// FuzzParse checks that nothing crashes, that a task survives JSON, and that
// the YAML kept for display asks for the same resources.
func FuzzParse(f *testing.F) {
	for _, c := range slices.Concat(formCases(), faultCases()) {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = Parse("t.yaml", []byte("run: a"), Options{Overrides: Overrides{EnvFile: &Dotenv{"env", []byte(text)}}})
		_, _ = Parse("t.yaml", []byte(text), Options{Inspect: true, Overrides: Overrides{
			Down: true, GitURL: "a@b:c", Fields: []Field{{"--region", "region", "r"}},
		}})
		file, err := Parse("t.yaml", []byte(text), Options{Providers: standin.Providers()})
		if err != nil {
			return
		}
		for _, document := range file.Tasks {
			checkRoundTrip(t, document.Task)
			if len(document.Secrets) > 0 || strings.Contains(text, "@") {
				continue
			}
			if again := mustParse(t, document.YAML, Options{}).Tasks[0]; !reflect.DeepEqual(again.Resources, document.Resources) {
				t.Errorf("%s asks for %+v, not %+v", document.YAML, again.Resources, document.Resources)
			}
		}
	})
}
