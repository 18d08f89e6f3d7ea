package digitalocean

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

type fields = resttest.Fields

var subject = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, Stops: true, OpensPorts: true, Cheap: "nyc1", Dear: "sfo3",
		Prices: `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
s-4vcpu-8gb,,,4,8,0.1,nyc1
s-4vcpu-8gb,,,4,8,0.2,sfo3
gpu-h100x8-640gb,H100,8,160,1920,47.6,tor1
`,
	},
	KeyVar: "DIGITALOCEAN_ACCESS_TOKEN",
	States: map[string]string{"new": "waiting", "archive": "waiting", "off": "stopped"},
}

func paged[T any](f *resttest.Fleet, r resttest.Request, field string, items []T, render func(T) fields) (int, any) {
	page, more := resttest.PageIn(f, items, r.FormValue("page"), render)
	links := fields{}
	if more {
		links["pages"] = fields{"next": "http://127.0.0.1/not-to-be-followed"}
	}
	return http.StatusOK, fields{field: page, "links": links}
}

var dialect = resttest.Dialect{
	On: "active", Off: "off", Create: "/droplets",
	Spec:  &resttest.APISpec{File: "digitalocean.tar.gz", Root: "specification/DigitalOcean-public.v2.yaml", Prefix: "/v2"},
	Error: func(_ int, message string) any { return fields{"id": "refused", "message": message} },
	Limits: resttest.Limits{
		Rates: []resttest.Rate{
			{Count: 250, Per: time.Minute}, {Count: 5000, Per: time.Hour}, {Of: "GET /keys", Count: 10, Per: time.Minute},
		},
		RetryAfter: true, Booting: "new", Boot: 5 * time.Second,
	},
}

// as gives a reply that is no refusal another status and, unless that has no content, puts it under a field.
func as(success int, field string) func(int, any) (int, any) {
	return func(status int, reply any) (int, any) {
		if status >= http.StatusBadRequest {
			return status, reply
		}
		return success, fields{field: reply}
	}
}

func serveSizes(f *resttest.Fleet) {
	f.Handle("GET /sizes", func(r resttest.Request) (int, any) {
		regions := slices.DeleteFunc([]string{"nyc1", "sfo3"}, func(region string) bool { return !f.InStock(region) })
		gpu := func(slug, model string, count int, regions ...string) fields {
			return fields{"slug": slug, "regions": append([]string{}, regions...), "gpu_info": fields{"count": count, "model": model}}
		}
		return paged(f, r, "sizes", []fields{
			{"slug": "s-4vcpu-8gb", "regions": regions},
			{"slug": "s-1vcpu-512mb-10gb", "regions": regions, "vcpus": 1, "memory": 512, "price_hourly": 0.006},
			gpu("gpu-h100x8-640gb", "nvidia_h100", 8, "tor1"), gpu("gpu-mi300x1-192gb", "amd_mi300x", 1, "atl1"),
			gpu("gpu-l40sx1-48gb", "nvidia_l40s", 1),
		}, func(size fields) fields {
			rendered := fields{"available": true, "vcpus": 4, "memory": 8192, "price_hourly": 0.15}
			maps.Copy(rendered, size)
			return rendered
		})
	})
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f, gone := resttest.NewFleet(t, w, dialect), as(http.StatusNoContent, "")
	serveSizes(f)
	f.Handle("GET /account", func(resttest.Request) (int, any) {
		team := map[bool]string{true: "ours", false: "theirs"}[len(f.Machines) > 0]
		return http.StatusOK, fields{"account": fields{"uuid": "me", "team": fields{"uuid": team, "name": team}}}
	})
	f.Handle("GET /droplets", func(r resttest.Request) (int, any) {
		ofType := slices.DeleteFunc(slices.Clone(f.Machines), func(m *resttest.Machine) bool {
			return strings.HasPrefix(resttest.Text(m.Asked, "size"), "gpu-") != (r.FormValue("type") == "gpus")
		})
		return paged(f, r, "droplets", ofType, func(m *resttest.Machine) fields {
			public, private := m.Addresses()
			addresses := []fields{{"type": "private", "ip_address": private}, {"type": "public", "ip_address": public}}
			return fields{
				"id": json.Number(m.ID), "name": m.Name, "status": m.Status, "region": fields{"slug": m.Region}, "networks": fields{"v4": addresses},
			}
		})
	})
	f.Handle("POST /droplets", func(r resttest.Request) (int, any) {
		region := resttest.Text(r.Body, "region")
		if !f.InStock(region) {
			return http.StatusUnprocessableEntity, fields{"id": "unprocessable_entity", "message": "Size is not available in this region."}
		}
		for _, tag := range r.Body["tags"].([]any) {
			if tag := tag.(string); strings.HasPrefix(tag, "aloft-cluster:") && f.Find("tag", tag) == nil {
				f.Add("tag", tag, nil)
			}
		}
		m := f.Rent(resttest.Text(r.Body, "name"), region, "root", f.PublicKey(resttest.Text(r.Body, "ssh_keys", "0")), r.Body)
		return http.StatusAccepted, fields{"droplet": fields{"id": json.Number(m.ID)}}
	})
	f.Handle("POST /droplets/{id}/actions", func(r resttest.Request) (int, any) {
		action := map[string]string{"shutdown": "stop", "power_off": "stop", "power_on": "start"}[resttest.Text(r.Body, "type")]
		return as(http.StatusCreated, "action")(f.Act(action, r.PathValue("id")))
	})
	f.Handle("DELETE /droplets/{id}", func(r resttest.Request) (int, any) { return gone(f.Act("delete", r.PathValue("id"))) })
	f.Handle("DELETE /tags/{name}", func(r resttest.Request) (int, any) { return gone(f.Drop("tag", r.PathValue("name"))) })
	f.Handle("GET /account/keys", func(r resttest.Request) (int, any) { return paged(f, r, "ssh_keys", f.Of("key"), resttest.RenderKey) })
	f.Handle("POST /account/keys", func(r resttest.Request) (int, any) { // names may repeat, but keys may not
		if slices.ContainsFunc(f.Of("key"), func(o *resttest.Object) bool { return o.Asked["public_key"] == r.Body["public_key"] }) {
			return f.Refuse(http.StatusUnprocessableEntity, "SSH Key is already in use on your account")
		}
		return http.StatusCreated, fields{"ssh_key": resttest.RenderKey(f.Add("key", resttest.Text(r.Body, "name"), r.Body))}
	})
	f.Handle("PUT /account/keys/{id}", func(r resttest.Request) (int, any) {
		return as(http.StatusOK, "ssh_key")(f.RenameKey(r.PathValue("id"), r))
	})
	f.Handle("DELETE /account/keys/{id}", func(r resttest.Request) (int, any) { return gone(f.Drop("key", r.PathValue("id"))) })
	w.User.Vars["ALOFT_DO_URL"] = f.Start()
	w.User.Write("~/Library/Application Support/doctl/config.yaml",
		"access-token: stale\ncontext: work\nauth-contexts: {work: "+resttest.Key+"}\n")
	return f
}

func TestDigitalOcean(t *testing.T) { resttest.Run(t, subject) }

func TestAGPUDropletIsMadeAsAskedAndFoundAgain(t *testing.T) {
	want := task.Resources{Accelerator: task.Accelerator{Name: "H100", Count: 8}, Labels: map[string]string{"a-team": "vision"}}
	subject.Simulate(t, want, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{Labels: map[string]string{"team": "a b"}}, "cannot honour the label team")
		s.Expect(s.Launch(), map[string]string{
			"size": "gpu-h100x8-640gb", "image": "gpu-h100x8-base", "region": "tor1", "tags.0": "a-team:vision",
		})
		s.WantTeardownWithANewKey()
	})
}

func TestEachSizeGetsItsOwnImage(t *testing.T) {
	for size, want := range map[string]string{
		"s-4vcpu-8gb": "ubuntu-24-04-x64", "g-8vcpu-32gb": "ubuntu-24-04-x64", "gpu-h100x1-80gb": "gpu-h100x1-base",
		"gpu-mi300x8-1536gb": "gpu-amd-base",
	} {
		if got := imageFor(size); got != want {
			t.Errorf("%s gets %s", size, got)
		}
	}
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"": "s-4vcpu-8gb", "gpus: 80GB": "gpu-h100x1-80gb amd64 H100:1 tor1", "cpus: 100+": "it has no general-purpose machine",
	})
}

func TestAJobReleasesItsMachineAndKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	w, fake := subject.Setup(t)
	subject.LeaveJob(t, w, fake).WantRelease(`"FAILED"`, "exited with code 3")
}

func TestOnlySSHPortsAndPeersGetIn(t *testing.T) {
	t.Parallel()
	subject.CheckFirewall(t)
}

func TestTheTasksOfAGroupPassEachOthersFirewalls(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "nft", "python3")
	w, _ := subject.Setup(t)
	t.Cleanup(func() { w.User.Run("api", "stop") })
	group := w.User.Write("group.yaml", `
{name: pair, execution: parallel, primary_tasks: [client]}
---
{name: server, resources: {infra: do}, run: python3 -m http.server 8000}
---
name: client
resources: {infra: do}
run: |
  server=$(awk '$2 == "server-0.pair" {print $1}' ~/.sky/jobgroup_hosts)
  for try in $(seq 30); do python3 -c "import socket; socket.create_connection(('$server', 8000), 1)" && exit; sleep 1; done; exit 1`)
	w.User.Must("jobs", "launch", "-y", group)
}

func TestTwentyLaunchesAtOnce(t *testing.T) { subject.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { subject.CheckInterruptedBoot(t) }

func TestStockAndPriceAreAskedFirst(t *testing.T) { subject.CheckStock(t, 0.15) }

func TestFailoverWithoutSweeping(t *testing.T) { subject.CheckFailover(t) }

func TestThePriceListIsTheAccountsOwn(t *testing.T) {
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		prices := catalog.New(environ.Vars{"HOME": s.T.TempDir()})
		catalogtest.Expect(s.T, prices, s.Provider.(*vm.Provider).Cloud().Facts().Catalog, map[string]string{
			"": "s-4vcpu-8gb amd64 nyc1 $0.15", "cpus: 1, memory: 0.5": "s-1vcpu-512mb-10gb",
			"gpus: MI300X":      "gpu-mi300x1-192gb amd64 MI300X:1 atl1",
			"gpus: 'amd:192GB'": "gpu-mi300x1-192gb", "gpus: L40S, region: tor1": "gpu-l40sx1-48gb",
		})
	})
}
