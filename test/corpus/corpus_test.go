// Package corpus_test takes real task files, which are not in the repository, as far as a plan.
package corpus_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/testenv"
)

// entry is a line of the corpus's expected.jsonl.
type entry struct {
	File    string
	OK      bool
	Envs    []string `json:"needs_env"`
	Secrets []string `json:"needs_secret"`
	Tasks   []struct {
		Service   bool
		Resources []struct {
			Cloud, Region, Zone string
			InstanceType        string `json:"instance_type"`
			Accelerators        map[string]float64
		}
	}
}

// notSupported is all that a real file may be refused for. docs/migrating.md lists the same.
var notSupported = map[string]*regexp.Regexp{
	"another cloud": regexp.MustCompile(
		`does not support (oci|seeweb|shadeform|paperspace|scp|vsphere|primeintellect|verda|mithril|yotta)`),
	"skypilot: image":  regexp.MustCompile(`one of SkyPilot's own images`),
	"TCPX on the host": regexp.MustCompile(`GPUDirect-TCPX needs Container-Optimized OS`),
	"legacy GCP":       regexp.MustCompile(`cannot honour (resources\.volumes|tpu_vm)`),
	"managed_secrets":  regexp.MustCompile(`cannot honour managed_secrets`),
}

// lacking is what a file leaves for its user to fill in, or what only real hardware has.
var lacking = regexp.MustCompile(`the bucket needs a name|"/tmp/llama/.*does not exist|no node is on a fast network`)

func TestEveryRealFileReachesAPlan(t *testing.T) {
	lines, err := os.ReadFile(testenv.Corpus(t, "expected.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	var entries []entry
	for line := range bytes.Lines(lines) {
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		} else if e.OK {
			entries = append(entries, e)
		}
	}
	user := userOfEverything(t, entries)

	var mu sync.Mutex
	outcomes := map[string]int{}
	var runs errgroup.Group
	runs.SetLimit(3)
	for _, e := range entries {
		runs.Go(func() error {
			outcome := plan(t, user, e)
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
			return nil
		})
	}
	_ = runs.Wait() // none fails
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		t.Logf("%3d of %d: %s", outcomes[outcome], len(entries), outcome)
	}
}

var (
	missingPath   = regexp.MustCompile(`"([^"]+)" does not exist`)
	missingVolume = regexp.MustCompile(`there is no volume "([^"]+)"`)
)

// plan dry-runs a file with the command meant for it, supplying the files and volumes that it names.
func plan(t *testing.T, user *testenv.User, e entry) (outcome string) {
	path := testenv.Corpus(t, filepath.Join("tasks", e.File))
	text, _ := os.ReadFile(path)
	args := []string{"launch"}
	switch has := func(pattern string) bool { return regexp.MustCompile("(?m)" + pattern).Match(text) }; {
	case has(`^pool:`):
		args = []string{"jobs", "pool", "apply"}
	case has(`^service:`):
		args = []string{"serve", "up"}
	case len(e.Tasks) > 1 || has(`^ +job_recovery:|^event_callback:|^execution:`):
		args = []string{"jobs", "launch"}
	}
	args = append(args, "--dryrun", path)
	for flag, names := range map[string][]string{"--env": e.Envs, "--secret": e.Secrets} {
		for _, name := range names {
			args = append(args, flag, name+"=some-value")
		}
	}
	var result testenv.Result
	for range 6 {
		if result = user.Run(args...); result.Code == 0 {
			return "planned"
		}
		volume, paths := missingVolume.FindStringSubmatch(result.Stderr), missingPath.FindAllStringSubmatch(result.Stderr, -1)
		if volume != nil {
			user.Run("volumes", "apply", "-y", user.Write(volume[1]+".yaml",
				"{name: "+volume[1]+", type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
		} else if paths == nil {
			break
		}
		for _, missing := range paths {
			if !filepath.IsAbs(missing[1]) && filepath.IsLocal(missing[1]) {
				user.Write(missing[1]+"/file", "")
			}
		}
	}
	for kind, pattern := range notSupported {
		if pattern.MatchString(result.Stderr) {
			return "not supported: " + kind
		}
	}
	if !lacking.MatchString(result.Stderr) {
		t.Errorf("%s, with %q:\n%s", e.File, args[0], result.Stderr)
	}
	return "supported, but lacks a name, a file or a fast network"
}

// userOfEverything has credentials for every cloud, which sells all that the files name, and a Kubernetes that can grow to fit.
// Their commands run on the lab's network, which has no way out.
func userOfEverything(t *testing.T, entries []entry) *testenv.User {
	sh, _, _ := testenv.Images()
	cluster := testenv.Kubernetes(t)
	user := cluster.NewUser(sh)
	cluster.OnLabNetwork(user)
	t.Cleanup(func() { user.Run("volumes", "delete", "--all", "--yes") })
	// Nebius would be asked about any region whose project the config does not name.
	projects := map[string]bool{}
	for _, row := range strings.Split(strings.TrimSpace(priceList("nebius", entries)), "\n")[1:] {
		projects[strings.Split(row, ",")[5]+": {project_id: none}"] = true
	}
	user.Write(".sky.yaml", "kubernetes: {autoscaler: generic}\nnebius: {region_configs: {"+
		strings.Join(slices.Sorted(maps.Keys(projects)), ", ")+"}}")
	user.Vars = user.Vars.With(map[string]string{
		"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ENDPOINT_URL":      "http://127.0.0.1:1",
		"AZURE_SUBSCRIPTION_ID": "none", "AZURE_STORAGE_ACCOUNT": "none", "AZURE_STORAGE_KEY": "bm9uZQ==", "LAMBDA_API_KEY": "none",
		"DIGITALOCEAN_ACCESS_TOKEN": "none",
		"NEBIUS_IAM_TOKEN":          "none", "ALOFT_NEBIUS_URL": "http://127.0.0.1:1",
		"NEBIUS_ENDPOINT_URL": "http://127.0.0.1:1",
		"GOOGLE_APPLICATION_CREDENTIALS": user.Write("~/gcp.json",
			`{"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}`),
	})
	user.Write("~/.ibm/credentials.yaml", "iam_api_key: none\nresource_group_id: none\n")
	for _, cloud := range []string{"aws", "gcp", "azure", "lambda", "ibm", "do", "nebius"} {
		user.Write("~/catalog/"+cloud+"/vms.csv", priceList(cloud, entries))
	}
	return user
}

func priceList(cloud string, entries []entry) string {
	family := map[string]string{"aws": "m6i.%dx", "gcp": "n2-standard-%d", "azure": "Standard_D%ds_v5", "ibm": "bx2-%d"}
	places, types := map[string]bool{"us-central1,us-central1-a": true}, map[string]bool{}
	for _, cpus := range []int{1, 2, 4, 8, 16, 32, 64, 128} {
		types[fmt.Sprintf(cmp.Or(family[cloud], "cpu-%d")+",,,%d,%d", cpus, cpus, 4*cpus)] = true
	}
	for _, e := range entries {
		for _, task := range e.Tasks {
			for _, r := range task.Resources {
				if r.Cloud != "" && r.Cloud != cloud {
					continue
				}
				if r.Region+r.Zone != "" {
					region := cmp.Or(r.Region, r.Zone[:max(0, len(r.Zone)-2)])
					places[region+","+cmp.Or(r.Zone, region+"-a")] = true
				}
				for name, count := range r.Accelerators {
					if cloud == "gcp" && name == "H100" && count == 8 { // GPUDirect needs the real type, whose GPUs have a row of their own
						types["a3-highgpu-8g,,,208,1872"], types[",H100,8,,"] = true, true
						continue
					}
					types[fmt.Sprintf("%s,%s,%v,192,2048", cmp.Or(r.InstanceType, fmt.Sprint(name, "x", count)), name, count)] = true
					types[fmt.Sprintf("%s-small,%[1]s,%v,4,16", name, count)] = true
				}
				if r.InstanceType != "" && r.Accelerators == nil {
					types[r.InstanceType+",,,8,32"] = true
				}
			}
		}
	}
	var list strings.Builder
	list.WriteString("InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Region,AvailabilityZone,Price,SpotPrice,GpuInfo\n")
	for kind := range types {
		for place := range places {
			fmt.Fprintf(&list, "%s,%s,0.5,0.2,\n", kind, place)
		}
	}
	return list.String()
}
