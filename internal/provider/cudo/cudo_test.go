package cudo

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

type fields = resttest.Fields

var subject = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, Stops: true, OpensPorts: true, Cheap: "se-1", Dear: "no-1",
		Prices: "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n" +
			"ice-a40_1x8v16gb,A40,1,8,16,1,se-1\nice-a40_1x8v16gb,A40,1,8,16,2,no-1\n",
	},
	KeyVar: "CUDO_API_KEY",
	States: map[string]string{
		"STARTING": "waiting", "STOPPING": "stopped", "SUSPENDED": "stopped", "FAILED": "dead", "DELETING": "gone", "DELETED": "gone",
	},
}

var dialect = resttest.Dialect{
	On: "ACTIVE", Off: "STOPPED", Create: "/vm", Limits: resttest.Limits{Booting: "STARTING"},
	Spec: &resttest.APISpec{File: "cudo.json", Prefix: "/v1", Exceptions: map[string]string{
		"request /bootDisk: missing property 'id'": "a disk that is yet to be made has no id, and SkyPilot sends none",
	}},
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := resttest.NewFleet(t, w, dialect)
	f.Handle("GET /vms/machine-types-2", func(resttest.Request) (int, any) {
		return http.StatusOK, fields{"machineTypes": resttest.All([]string{"se-1", "no-1"}, func(center string) fields {
			free := map[bool]int{true: 8}[f.InStock(center)]
			return fields{
				"dataCenterId": center, "machineType": "ice-a40", "totalGpuFree": free, "totalVcpuFree": 64, "totalMemoryGibFree": 128,
				"maxGpuFree": free, "maxVcpuFree": 8, "maxMemoryGibFree": 16,
				"gpuPriceHr": fields{"value": "1"}, "vcpuPriceHr": fields{"value": "0.125"}, "memoryGibPriceHr": fields{"value": "0.0625"},
				"ipv4PriceHr": fields{"value": "0.5"},
			}
		})}
	})
	f.Handle("GET /projects/lab/vms", func(resttest.Request) (int, any) {
		if len(f.Machines) == 0 {
			return http.StatusForbidden, fields{"code": 7, "message": "this is not your project"}
		}
		return http.StatusOK, fields{"VMs": resttest.All(f.Machines, func(m *resttest.Machine) fields {
			public, private := m.Addresses()
			metadata, _ := m.Asked["metadata"].(fields)
			if metadata == nil {
				metadata = fields{}
			}
			return fields{
				"id": m.Name, "state": m.Status, "datacenterId": m.Region, "createTime": "2026-01-01T00:00:00." + m.ID + "Z",
				"externalIpAddress": public, "internalIpAddress": private, "metadata": metadata,
			}
		})}
	})
	f.Handle("POST /projects/lab/vm", func(r resttest.Request) (int, any) {
		id := resttest.Text(r.Body, "vmId")
		if slices.ContainsFunc(f.Machines, func(m *resttest.Machine) bool { return m.Name == id }) {
			return http.StatusConflict, fields{"code": 6, "message": "VM already exists"}
		}
		f.Expect(r.Body, map[string]string{
			"machineType": "ice-a40", "gpus": "1", "vcpus": "8", "memoryGib": "16", "sshKeySource": "SSH_KEY_SOURCE_NONE",
		})
		f.Rent(id, resttest.Text(r.Body, "dataCenterId"), "root", resttest.Text(r.Body, "customSshKeys", "0"), r.Body)
		return http.StatusOK, fields{"id": id}
	})
	f.Handle("POST /projects/lab/vms/{id}/{action}", func(r resttest.Request) (int, any) {
		return f.Act(strings.Replace(r.PathValue("action"), "terminate", "delete", 1), r.PathValue("id"))
	})
	w.User.Vars["ALOFT_CUDO_URL"], w.User.Vars["CUDO_PROJECT_ID"] = f.Start(), "lab"
	w.User.Write("~/.config/cudo/cudo.yml", `current-context: work
contexts: [{name: home, key: old, project: toys}, {name: work, key: new, project: lab}]
keys: [{name: new, key: `+resttest.Key+`}, {name: old, key: stale}]
`)
	return f
}

func TestCudo(t *testing.T) { resttest.Run(t, subject) }

func TestEachWorkerIsMadeAsAsked(t *testing.T) {
	want := task.Resources{
		DiskGB: 77, Labels: map[string]string{"team": "vision"}, Image: task.Image{Machine: map[string]string{"": "debian-12"}},
	}
	subject.Simulate(t, want, func(s *resttest.Session) {
		s.Spec.Request.NumNodes = 9
		if err := s.Ensure(); provider.ScopeOf(err) != provider.ThisOffer || s.Running() > 0 {
			s.T.Fatalf("with 8 GPUs free, 9 nodes gave %v", err)
		}
		s.Spec.Request.NumNodes = 3
		s.Expect(s.Launch(), map[string]string{"bootDisk.sizeGib": "77", "metadata.team": "vision", "bootDiskImageId": "debian-12"})
		if s.Running() != 3 {
			s.T.Errorf("the machines are %v", s.Leftovers())
		}
		s.WantTeardownWithANewKey()
	})
}

func TestShortStates(t *testing.T) {
	for short, want := range map[string]vm.State{"runn": vm.Running, "poff": vm.Stopped, "fail": vm.Failed, "prol": vm.Pending} {
		if got := (machine{ShortState: short}).state(); got != want {
			t.Errorf("%s is %v", short, got)
		}
	}
}

func TestTheContextNamesTheProject(t *testing.T) {
	if key := parseConfig("current-context: a\ncontexts: [{name: a, key: k, project: p}]\nkeys: [{name: k, key: s}]"); key.Scope != "p" ||
		key.Secret != "s" {
		t.Errorf("got %+v", key)
	}
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"": "intel-broadwell-v100_2x8v16gb", "gpus: 80GB": "intel-ice-lake-a800-pci_1x2v4gb",
		"gpus: A100, cpus: 4+": "epyc-genoa-a100-pcie_1x4v8gb", "gpus: 'H100:8'": "H100-SXM:8 no-kristiansand-1 $15.32",
		"gpus: A40": "$0.37",
	})
}

func TestOnlySSHPortsAndPeersGetIn(t *testing.T) {
	t.Parallel()
	subject.CheckFirewall(t)
}

func TestTwentyLaunchesAtOnce(t *testing.T) { subject.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { subject.CheckInterruptedBoot(t) }

func TestStockAndPriceAreAskedFirst(t *testing.T) { subject.CheckStock(t, 3.5) }

func TestFailoverWithoutSweeping(t *testing.T) { subject.CheckFailover(t) }

func TestAMachineMustFitOnOneHost(t *testing.T) {
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Spec.Offer.InstanceType = "ice-a40_2x16v32gb"
		if err := s.Provider.(provider.StockChecker).CheckStock(s.T.Context(), s.Spec.Offer, 1); provider.ScopeOf(err) != provider.ThisOffer {
			s.T.Errorf("got %v", err)
		}
	})
}
