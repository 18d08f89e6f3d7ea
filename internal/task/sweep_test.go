package task

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func mustSweep(t *testing.T, flags ...string) Sweep {
	t.Helper()
	sweep, err := ParseSweep(flags)
	if err != nil {
		t.Fatal(err)
	}
	return sweep
}

func numbers(count int) string {
	words := make([]string, count)
	for i := range words {
		words[i] = fmt.Sprint(i)
	}
	return strings.Join(words, ",")
}

func TestASweepIsAGridInOrder(t *testing.T) {
	sweep := mustSweep(t, `DIMS=64\,64,a=b`, "FLAG=,--fast")
	var got []string
	for rank := range sweep.Size() {
		got = append(got, sweep.Point(rank)["DIMS"]+"|"+sweep.Point(rank)["FLAG"])
	}
	if want := []string{"64,64|", "64,64|--fast", "a=b|", "a=b|--fast"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadSweeps(t *testing.T) {
	for flags, want := range map[string]string{
		"LR": "LR has no values", "LR=": "LR has no values", "0.1,0.2": "takes NAME=VALUE", "A=1 A=2": "A is given twice",
		"A=1,1": "A lists a value twice", "SKYPILOT_JOB_RANK=1": "aloft's own", "A=\xff": "not UTF-8",
		"A=1,2,": "A ends with a comma", "A=1,\t2": "starts or ends with a space", "A=1,2\r": "starts or ends with a space",
		"A=" + numbers(101) + " B=" + numbers(100): "limit of 10000 jobs",
	} {
		if _, err := ParseSweep(strings.Split(flags, " ")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v", flags, err)
		}
	}
}

// Each job of a sweep must be the task that --env would have made with its values.
func TestAVariantWithItsValuesIsWhatEnvWouldMake(t *testing.T) {
	const text = `
name: two
---
{envs: {LR: , KEPT: "3.10"}, workdir: "src/${MODEL}", run: train}
---
{file_mounts: {/data: "s3://sets/${DATA:-none}"}, volumes: {"/v/$MODEL": v}, run: score}`
	file := mustParse(t, text, Options{Sweep: mustSweep(t, "MODEL=a,b", "LR=0.10,true,x: y", "DATA=,c,d")})
	if len(file.Variants) != 2*3-1 {
		t.Fatalf("there are %d further variants", len(file.Variants))
	}
	for rank := range file.Sweep.Size() {
		var options Options
		point, shared := file.Sweep.Point(rank), append([][]Document{file.Tasks}, file.Variants...)[file.Sweep.Variant(rank)]
		for name, value := range point {
			options.Envs = append(options.Envs, name+"="+value)
		}
		for i, want := range mustParse(t, text, options).Tasks {
			got := *shared[i].Task
			got.Envs = maps.Clone(got.Envs)
			maps.Copy(got.Envs, point)
			fromText := mustParse(t, WithEnvs(string(shared[i].Source), point), Options{}).Tasks[0].Task
			if !reflect.DeepEqual(&got, want.Task) || !reflect.DeepEqual(fromText, want.Task) {
				t.Errorf("at %v, got\n%s\nand from its text\n%s\nwant\n%s", point, asJSON(got), asJSON(fromText), asJSON(want.Task))
			}
		}
	}
}

func TestASweepIsRefusedWhereItCannotWork(t *testing.T) {
	for _, test := range []struct {
		text, sweep string
		envs        []string
		want        string
	}{
		{"resources: {image_id: 'docker:a:${TAG}'}", "TAG=1,2", nil, "swept variable TAG cannot be used here"},
		{"resources: {any_of: [{gpus: $GPU}]}", "GPU=L4,T4", nil, "swept variable GPU cannot be used here"},
		{"notify: {url: 'https://host/$KEY'}", "KEY=a,b", nil, "KEY cannot be part of a webhook's URL"},
		{"run: x", "LR=1,2", []string{"LR=3"}, "LR is also set by --env"},
		{"secrets: {LR: hush}", "LR=1,2", nil, "--sweep LR: that is one of the task's secrets"},
		{"credentials: [aws]", "AWS_PROFILE=a,b", nil, "--sweep AWS_PROFILE"},
		{"workdir: $N", "N=" + numbers(1001), nil, "use N, which makes 1001 different tasks"},
		{"file_mounts: {/a: {name: bucket, mode: $M}}", "M=MOUNT,BORROW", nil, "BORROW"},
	} {
		options := Options{Providers: standin.Providers(), Sweep: mustSweep(t, test.sweep), Overrides: Overrides{Envs: test.envs}}
		file, err := Parse("t.yaml", []byte(test.text), options)
		if err == nil {
			err = file.Sweep.CheckTask(file.Tasks[0].Task)
		}
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v", test.text, err)
		}
	}
	file := mustParse(t, "envs: {OUT: 'lr-${LR}'}", Options{Sweep: mustSweep(t, "LR=1,2")})
	if len(file.Warnings) != 1 || !strings.Contains(file.Warnings[0], "LR is not filled in here") {
		t.Errorf("the warnings are %q", file.Warnings)
	}
}

func TestSchedules(t *testing.T) {
	daily := Schedule{Cron: "@daily", TimeZone: "UTC"}
	for text, want := range map[string]Schedule{
		"schedule: '@daily'": daily,
		"{name: p, schedule: '@daily'}\n---\nrun: a\n---\nrun: b":                               daily,
		"{name: g, execution: parallel, schedule: '@daily'}\n---\n{name: a}\n---\n{name: b}":    daily,
		"schedule: {cron: '0 3 * * *', timezone: Asia/Tokyo, if_missed: skip, if_running: run}": {"0 3 * * *", "Asia/Tokyo", true, true},
	} {
		file := mustParse(t, text, Options{})
		again := mustParse(t, string(file.Tasks[0].Source), Options{}).Tasks[0]
		if got := file.Tasks[0].Schedule; got == nil || *got != want || *again.Schedule != want || len(file.Warnings) > 0 {
			t.Errorf("%s: got %+v, with the warnings %q", text, got, file.Warnings)
		}
	}
	for text, want := range map[string]string{
		"schedule: nightly":                            "not a cron expression",
		"schedule: ['@daily']":                         "schedule: expected",
		"schedule: {timezone: UTC}":                    "cron",
		"schedule: {cron: '@daily', timezone: Berlin}": "schedule.timezone",
		"schedule: {cron: '@daily', if_missed: all}":   "schedule.if_missed",
		"run: a\n---\n{run: b, schedule: '@daily'}":    "write it once, in the header",
	} {
		if _, err := Parse("t.yaml", []byte(text), Options{Providers: standin.Providers()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
