package task

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func TestFlagsBeatTheFile(t *testing.T) {
	field := func(key, value string) Overrides { return Overrides{Fields: []Field{{"--flag", key, value}}} }
	for _, c := range []struct {
		text  string
		flags Overrides
		want  string
	}{
		{"resources: {cloud: gcp, region: r}", field("infra", "aws"), "[{'cloud':'aws'}]"},
		{"resources: {infra: aws/r/z}", field("zone", "none"), "[{'cloud':'aws','region':'r'}]"},
		{
			"resources: {any_of: [{infra: aws/a}, {infra: gcp}]}",
			field("region", "r"), "[{'cloud':'aws','region':'r'},{'cloud':'gcp','region':'r'}]",
		},
		{"resources: {ordered: [{gpus: A}, {accelerators: B}]}", field("accelerators", "C:2"), "[{'accelerator':{'name':'C','count':2}}]"},
		{"resources: {ports: 80}", field("ports", "90"), "'ports':[{'first':90,'last':90}]"},
		{"resources: {priority: 3}", field("priority_class", "None"), "'resources':[{}]"},
		{"resources: {image_id: alpine}", field("infra", "k8s"), "{'container':'alpine'}"},
		{"num_nodes: 4", field("num_nodes", "2"), "'num_nodes':2"},
		{"run: a", Overrides{Down: true}, "{'idle_minutes':1,'down':true}"},
		{"resources: {autostop: 2h}", Overrides{Down: true, WaitFor: "none"}, "{'idle_minutes':120,'down':true,'wait_for':'none'}"},
		{"resources: {autostop: {down: true}}", Overrides{IdleMinutes: new(7)}, "{'idle_minutes':7,'down':true}"},
		{"resources: {autostop: 5}", Overrides{WaitFor: "jobs"}, "{'idle_minutes':5}"},
		{"resources: {autostop: 5}", Overrides{IdleMinutes: new(-1)}, "{'off':true,"},
		{"resources: {autostop: false}", Overrides{Down: true}, "{'off':true,"},
		{"workdir: a", Overrides{GitURL: "u@h:r", GitRef: "v1"}, "'workdir':{'url':'u@h:r','ref':'v1'}"},
		{"workdir: {url: 'u@h:r', ref: v1}", Overrides{Workdir: "a", GitRef: "v2"}, "'workdir':{'url':'u@h:r','ref':'v2'}"},
		{"envs: {A: }\nworkdir: $A", Overrides{Envs: []string{"A=b=c"}}, "{'path':'b=c'}"},
	} {
		got := asJSON(mustParse(t, c.text, Options{Overrides: c.flags}).Tasks[0].Task)
		if want := strings.ReplaceAll(c.want, "'", `"`); !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", c.text, got, want)
		}
	}
}

func TestVariablePrecedence(t *testing.T) {
	task := mustParse(t, "envs: {A: yaml, B: yaml, C: yaml, F: }\nsecrets: {D: yaml, E: yaml}", Options{Overrides: Overrides{
		EnvFile:     &Dotenv{"env", []byte("B=file\nC=file\nD=file\nE=file")},
		SecretFile:  &Dotenv{"secrets", []byte("D=secretfile\nE=secretfile")},
		Envs:        []string{"C=flag"},
		Secrets:     []string{"E", "F=flag"},
		Environment: environ.Vars{"E": "shell"},
	}}).Tasks[0]
	inJob := maps.Clone(task.Envs)
	for name, secret := range task.Secrets {
		inJob[name] = string(secret)
	}
	if got := fmt.Sprint(inJob); got != "map[A:yaml B:file C:flag D:secretfile E:shell F:flag]" {
		t.Errorf("got %s", got)
	}
}

func TestDotenv(t *testing.T) {
	const text = "\ufeff# note\r\nexport A = one two # note\r\n\r\nB=\"x\\n\\\"${A}\\\"\nz\" # " +
		"note\nC='${A} \\n'\nD=p#$A${NO}\nE=\nF\nG= # note"
	flags := Overrides{EnvFile: &Dotenv{"env", []byte(text)}, Environment: environ.Vars{"F": "shell"}}
	want := map[string]string{"A": "one two", "B": "x\n\"one two\"\nz", "C": `${A} \n`, "D": "p#$A${NO}", "E": "", "F": "shell", "G": ""}
	if got := mustParse(t, "run: a", Options{Overrides: flags}).Tasks[0].Envs; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheNoteOnRetypedValues(t *testing.T) {
	file := mustParse(t, "envs: {A: 3.10, B: '3.10', C: 10, D: on, E: True, F: 010}\nsecrets: {PIN: 0042}", Options{})
	want := []string{"Variables stay as typed; SkyPilot would have changed A (3.10 to 3.1), D (on to True), F (010 to 8), PIN."}
	if !slices.Equal(file.Notes, want) {
		t.Errorf("got %q", file.Notes)
	}
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	dotenv := func(text string) Overrides { return Overrides{SecretFile: &Dotenv{"env", []byte(text)}} }
	for _, c := range []struct {
		text  string
		flags Overrides
	}{
		{"secrets: TOKEN=hunter2", Overrides{}},
		{"secrets: {TOKEN:hunter2}", Overrides{}},
		{"secrets: [hunter2!]", Overrides{}},
		{"secrets: {A: hunter2}\nservice: {replicas: $A, $A: 1}", Overrides{}},
		{"secrets: {A: hunter2}\nfile_mounts: {/$A: 'ftp://$A'}", Overrides{}},
		{"file_mounts: {/a: 'https://me:hunter2@example.com/f'}", Overrides{}},
		{"run: a", Overrides{GitURL: "https://me:hunter2@host"}},
		{"run: a", Overrides{Workdir: "https://me:hunter2@host/r"}},
		{"run: a", Overrides{Secrets: []string{"hunter2"}}},
		{"run: a", Overrides{Secrets: []string{"A=hunter2\xff"}}},
		{"run: a", dotenv(`A="hunter2`)},
		{"run: a", dotenv("A: hunter2")},
		{"run: a", dotenv("A=b\nhunter2")},
	} {
		if _, err := Parse("t.yaml", []byte(c.text), Options{Providers: standin.Providers(), Overrides: c.flags}); err == nil ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s with %+v: got %v", c.text, c.flags, err)
		}
	}
}

func seeded(t *testing.T, property func(*rapid.T)) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}

func TestValuesReachTheJobButNotTheDisplay(t *testing.T) {
	const text = `
x-shared: &shared {INLINE: hunter2}
secrets: *shared
workdir: {url: "https://me:hunter2@example.com/r.git", ref: "v$INLINE"}
service: {readiness_probe: {path: /, headers: {a: $S, b: $E_KEY, c: $F}}}
`
	seeded(t, func(t *rapid.T) {
		value := "hunter2" + strings.ReplaceAll(rapid.String().Draw(t, "value"), "\x00", "")
		options := Options{Overrides: Overrides{
			Secrets: []string{"S=" + value}, Envs: []string{"E_KEY=" + value}, EnvFile: &Dotenv{"env", []byte("F=hunter2")},
		}}
		got := mustParse(t, text, options).Tasks[0]
		if got.Envs["E_KEY"] != value || string(got.Secrets["S"]) != value ||
			got.Service.Probe.Headers["a"] != value || got.Workdir.Ref != "vhunter2" {
			t.Fatalf("the job would get %s", asJSON(got.Task))
		}
		if strings.Contains(got.YAML, "hunter2") || !strings.Contains(got.YAML, "example.com/r.git") {
			t.Fatalf("the display is %s", got.YAML)
		}
		options.Inspect, options.Envs = true, nil
		if shown := asJSON(mustParse(t, text, options).Tasks[0].Task); strings.Contains(shown, "hunter2") {
			t.Fatalf("an inspection shows %s", shown)
		}
	})
}

func TestPortsKeepTheirMembersAndMerge(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		var written []string
		var want, got [80]bool
		for _, first := range rapid.SliceOfN(rapid.IntRange(1, 70), 1, 12).Draw(t, "firsts") {
			last := first + rapid.IntRange(0, 5).Draw(t, "length")
			written = append(written, PortRange{first, last}.String())
			for port := first; port <= last; port++ {
				want[port] = true
			}
		}
		ranges := mustParse(t, "resources:\n  ports: "+strings.Join(written, ","), Options{}).Tasks[0].Resources[0].Ports
		for i, r := range ranges {
			if i > 0 && r.First <= ranges[i-1].Last+1 {
				t.Fatalf("%v touch", ranges)
			}
			for port := r.First; port <= r.Last; port++ {
				got[port] = true
			}
		}
		if got != want {
			t.Fatalf("%v became %v", written, ranges)
		}
	})
}
