package fluidstack

import (
	"cmp"
	"net/http"
	"slices"
	"testing"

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
		Name: name, New: New, NewFake: newFake, Stops: true, OpensPorts: true, Cheap: "GERMANY", Dear: "FINLAND",
		Prices: "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n" +
			"L40_48GB::2,L40,2,8,32,1,GERMANY\nL40_48GB::2,L40,2,8,32,2,FINLAND\n",
	},
	KeyVar: "FLUIDSTACK_API_KEY",
	States: map[string]string{
		"pending": "waiting", "provisioning": "waiting", "starting": "waiting", "stopping": "stopped", "stopped": "stopped", "failed": "dead",
		"terminated": "gone",
	},
}

var dialect = resttest.Dialect{
	On: "running", Off: "stopped", Create: "/instances", Header: "api-key", Limits: resttest.Limits{Booting: "provisioning"},
	Spec: &resttest.APISpec{File: "fluidstack.json"},
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := resttest.NewFleet(t, w, dialect)
	f.Handle("GET /list_available_configurations", func(resttest.Request) (int, any) {
		regions := slices.DeleteFunc([]string{"GERMANY", "FINLAND"}, func(region string) bool { return !f.InStock(region) })
		return http.StatusOK, []fields{{
			"gpu_type": "L40_48GB", "gpu_counts": []int{1, 2}, "regions": regions, "price_per_gpu_hr": "1.25", "stopped_price_per_hour": "0.125",
		}}
	})
	f.Handle("GET /instances", func(r resttest.Request) (int, any) {
		listed := slices.DeleteFunc(slices.Clone(f.Machines), func(m *resttest.Machine) bool {
			return m.Status == "failed" && r.FormValue("include_failed_instances") != "true"
		})
		page, _ := resttest.PageIn(f, listed, r.FormValue("page"), func(m *resttest.Machine) fields {
			public, _ := m.Addresses()
			return fields{
				"id": m.ID, "name": m.Name, "status": m.Status, "ip_address": public, "ssh_port": "22", "username": "fsuser",
				"configuration": fields{"region": cmp.Or(m.Region, "NORWAY")},
			}
		})
		return http.StatusOK, page
	})
	f.Handle("POST /instances", func(r resttest.Request) (int, any) {
		f.Expect(r.Body, map[string]string{"gpu_type": "L40_48GB", "gpu_count": "2", "operating_system_label": "ubuntu_22_04_lts_nvidia"})
		m := f.Rent(resttest.Text(r.Body, "name"), resttest.Text(r.Body, "region"), "fsuser",
			f.PublicKey(resttest.Text(r.Body, "ssh_key")), r.Body)
		return http.StatusAccepted, fields{"id": m.ID}
	})
	f.Handle("PUT /instances/{id}/{action}", func(r resttest.Request) (int, any) {
		status, _ := f.Act(r.PathValue("action"), r.PathValue("id"))
		return status, fields{"id": r.PathValue("id")}
	})
	f.Handle("DELETE /instances/{id}", func(r resttest.Request) (int, any) { return f.Act("delete", r.PathValue("id")) })
	renderKey := func(o *resttest.Object) fields { return fields{"name": o.Name, "public_key": o.Asked["public_key"]} }
	f.Handle("GET /ssh_keys", func(resttest.Request) (int, any) { return http.StatusOK, resttest.All(f.Of("key"), renderKey) })
	f.Handle("POST /ssh_keys", func(r resttest.Request) (int, any) {
		if status, refusal := f.AddKey(r); status != http.StatusCreated {
			return status, refusal
		}
		return http.StatusOK, r.Body
	})
	f.Handle("DELETE /ssh_keys/{name}", func(r resttest.Request) (int, any) { return f.Drop("key", r.PathValue("name")) })
	w.User.Vars["ALOFT_FLUIDSTACK_URL"] = f.Start()
	w.User.Write("~/.fluidstack/api_key", resttest.Key+"\n")
	return f
}

func TestFluidstack(t *testing.T) { resttest.Run(t, subject) }

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"": "A100_PCIE_80GB::1", "gpus: 'A100-80GB:2', region: germany": "GERMANY $3.60", "gpus: L40": "it has no L40:1",
		"gpus: 'H100:8'": "H100_NVLINK_80GB::8 amd64 H100-NVLINK:8 FINLAND $23.92", "gpus: 'RTXA4000:10'": "it has no",
	})
}

func TestOnlySSHPortsAndPeersGetIn(t *testing.T) {
	t.Parallel()
	subject.CheckFirewall(t)
}

func TestTwentyLaunchesAtOnce(t *testing.T) { subject.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { subject.CheckInterruptedBoot(t) }

func TestStockAndPriceAreAskedFirst(t *testing.T) { subject.CheckStock(t, 2.5) }

func TestFailoverWithoutSweeping(t *testing.T) { subject.CheckFailover(t) }

func TestAMachineHasARegionAndAPriceWhenStopped(t *testing.T) {
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		if offer := s.Spec.Offer; offer.StoppedCost != 0.25 || offer.BilledStopped {
			s.T.Errorf("the offer is %+v", offer)
		}
		s.Launch()
		machines, err := s.Provider.(*vm.Provider).Cloud().List(s.T.Context(), s.Spec.Ref.Place, "")
		if err != nil || machines[len(machines)-1].Region != "GERMANY" {
			s.T.Errorf("got %+v, %v", machines, err)
		}
	})
}
