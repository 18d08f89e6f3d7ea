// Package trial proves a cloud with one short launch, through the same operations as any other launch.
package trial

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	port = 8642
	// tokenFile holds a random text, which shows that what the node has or serves came from this trial.
	tokenFile  = "token"
	bucketPath = "~/bucket"
	// idleMinutes is how long the machine outlives a trial that is killed.
	idleMinutes = 10
)

// Trial is one launch, and the checks on it. Plan comes first, then Run, and Close whatever happens.
type Trial struct {
	API     *api.Client
	Call    api.Call
	Files   api.Files
	Options task.Options
	// HTTP reaches the node's open port.
	HTTP *http.Client
	// Infra is as in a task. GPUs is too, and is empty for the cheapest machine of any kind.
	Infra, GPUs string
	Events      event.Sink

	name, folder, token string
	wanted              document
	planned             api.Plan
	ceiling             *float64
	// skipped has the reason for each check that the cloud cannot take.
	skipped map[Check]string
}

// document is a task file. JSON is YAML.
type document struct {
	Workdir   string           `json:"workdir,omitempty"`
	Resources resources        `json:"resources"`
	Mounts    map[string]mount `json:"file_mounts,omitempty"`
	Run       string           `json:"run,omitempty"`
}

type resources struct {
	Infra    string    `json:"infra"`
	CPUs     string    `json:"cpus,omitempty"`
	Memory   string    `json:"memory,omitempty"`
	GPUs     string    `json:"accelerators,omitempty"`
	Port     int       `json:"ports,omitempty"`
	Autostop *autostop `json:"autostop,omitempty"`
}

type autostop struct {
	IdleMinutes int  `json:"idle_minutes"`
	Down        bool `json:"down"`
}

type mount struct {
	Name       string `json:"name"`
	Source     string `json:"source"`
	Store      string `json:"store"`
	Persistent bool   `json:"persistent"`
}

func (t *Trial) request(d document) (api.LaunchRequest, error) {
	text, _ := json.Marshal(d) // plain structs always encode
	file, err := task.Parse("the trial's task", text, t.Options)
	if err != nil {
		return api.LaunchRequest{}, err
	}
	only := file.Tasks[0]
	only.PriceCeiling = t.ceiling // also for the bucket's launch, which makes a machine if the first is gone
	return api.LaunchRequest{Cluster: t.name, Task: only.Task, Source: only.Source, YAML: only.YAML}, nil
}

func (t *Trial) plan(ctx context.Context, d document) (api.Plan, error) {
	req, err := t.request(d)
	if err != nil {
		return api.Plan{}, err
	}
	return t.API.Plan(ctx, t.Call, req, t.Files, t.Events)
}

// Plan finds the cheapest machine, and which of the checks it can take. It creates nothing on the cloud.
func (t *Trial) Plan(ctx context.Context) (_ api.Plan, err error) {
	t.name, t.token, t.skipped = "check-"+strings.ToLower(rand.Text()[:8]), rand.Text(), map[Check]string{}
	if t.folder, err = os.MkdirTemp("", "aloft-check-"); err != nil {
		return api.Plan{}, fmt.Errorf("making a folder to sync: %w", err)
	}
	if err := os.WriteFile(filepath.Join(t.folder, tokenFile), []byte(t.token+"\n"), 0o600); err != nil {
		return api.Plan{}, fmt.Errorf("making a file to sync: %w", err)
	}
	if err := t.planMachine(ctx); err != nil {
		return api.Plan{}, err
	}
	t.addIfHonoured(ctx, Autodown, func(r *resources) { r.Autostop = &autostop{idleMinutes, true} })
	t.addIfHonoured(ctx, Port, func(r *resources) { r.Port = port })
	if best := t.planned.Options[0]; best.Offer.Accelerator.Count == 0 {
		t.skipped[Driver] = "the machine has no GPU; --gpus asks for one"
	}
	if t.store() == "" {
		t.skipped[Bucket] = "it has no object store that aloft uses"
	} else if _, err := t.plan(ctx, t.withBucket()); err != nil {
		t.skipped[Bucket] = err.Error()
	}
	return t.planned, context.Cause(ctx)
}

func (t *Trial) planMachine(ctx context.Context) (err error) {
	t.wanted.Resources = resources{Infra: t.Infra, GPUs: t.GPUs, CPUs: "1+", Memory: "2+"}
	if t.planned, err = t.plan(ctx, t.wanted); err == nil || t.GPUs != "" {
		return err
	}
	// Some clouds sell nothing without a GPU.
	req, parseErr := t.request(t.wanted)
	if parseErr != nil {
		return parseErr
	}
	asked := req.Task.Resources[0]
	list, _ := t.API.GPUPrices(ctx, t.Call, api.GPURequest{Cloud: asked.Cloud, Region: asked.Region}, nil) // without it, the refusal stands
	onDemand := slices.DeleteFunc(list.Prices, func(p api.GPUPrice) bool { return p.HourlyCost == 0 })
	if len(onDemand) == 0 {
		return err
	}
	cheapest := slices.MinFunc(onDemand, func(a, b api.GPUPrice) int { return cmp.Compare(a.HourlyCost, b.HourlyCost) })
	t.wanted.Resources.GPUs = cheapest.Accelerator.String()
	t.planned, err = t.plan(ctx, t.wanted)
	return err
}

// addIfHonoured adds the setting that a check needs, or notes the cloud's reason for refusing it.
func (t *Trial) addIfHonoured(ctx context.Context, check Check, set func(*resources)) {
	with := t.wanted
	set(&with.Resources)
	if planned, err := t.plan(ctx, with); err != nil {
		t.skipped[check] = strings.TrimSpace(err.Error()[strings.LastIndexByte(err.Error(), '\n')+1:])
	} else {
		t.wanted, t.planned = with, planned
	}
}

func (t *Trial) store() string { return bucket.OwnStore(t.planned.Options[0].Offer.Provider) }

func (t *Trial) bucketName() string { return "aloft-" + t.name }

func (t *Trial) withBucket() document {
	d := t.wanted
	d.Mounts = map[string]mount{bucketPath: {Name: t.bucketName(), Source: t.folder, Store: t.store()}}
	return d
}

// Close removes the trial's files from this machine.
func (t *Trial) Close() { _ = os.RemoveAll(t.folder) }
