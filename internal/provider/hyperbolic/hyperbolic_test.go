package hyperbolic

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

type fields = resttest.Fields

const prices = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
1x-H100-20-240,H100,1,20,240,2,us-east-1
1x-H100-20-240,H100,1,20,240,3,ca-east-3
1x-H100-20-240,H100,1,20,240,1,default
`

var current = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, Prices: prices, OneNode: true, OpensPorts: true, Cheap: "us-east-1", Dear: "ca-east-3",
	},
	KeyVar: "HYPERBOLIC_API_KEY",
	States: map[string]string{
		"Pending": "waiting", "Rebooting": "waiting", "Unknown": "waiting", "Failed": "dead", "Terminating": "gone", "Terminated": "gone",
	},
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := resttest.NewFleet(t, w, resttest.Dialect{
		On: "Running", Create: "/rentals", NameField: "label", LongestName: 40, Limits: resttest.Limits{Booting: "Pending"},
	})
	f.Handle("GET /v2/customer/balance", func(resttest.Request) (int, any) { return http.StatusOK, fields{"balanceCents": 500} })
	f.Handle("GET /v2/on-demand/rental-options", func(resttest.Request) (int, any) {
		return http.StatusOK, resttest.All([]string{"us-east-1", "ca-east-3"}, func(region string) fields {
			return fields{
				"machineType": "virtual-machine", "enabled": f.InStock(region), "gpuType": "h100", "gpuCount": 1, "region": region,
				"supportsCustomPorts": region == "us-east-1", "costPerHourCents": 349, "nodes": []fields{{"vcpuCount": 16, "ramGb": 240}},
			}
		})
	})
	f.Handle("GET /v2/on-demand/rentals/active", func(r resttest.Request) (int, any) {
		page, more := resttest.PageIn(f, f.Machines, r.FormValue("page"), func(m *resttest.Machine) fields {
			public, private := m.Addresses()
			return fields{
				"rentalId": m.ID, "label": m.Name, "status": m.Status, "region": m.Region, "exposedPorts": m.Asked["customPorts"],
				"sshEndpoints":      []fields{{"host": public, "port": 22, "user": "renter"}},
				"networkInterfaces": []fields{{"publicIp": public, "privateIp": private}},
			}
		})
		pages, _ := strconv.Atoi(r.FormValue("page"))
		if more {
			pages++
		}
		return http.StatusOK, fields{"items": page, "totalPages": pages}
	})
	f.Handle("POST /v2/on-demand/rentals", func(r resttest.Request) (int, any) {
		f.Expect(r.Body, map[string]string{"rentalType": "virtual-machine", "gpuType": "h100", "gpuCount": "1"})
		m := f.Rent(resttest.Text(r.Body, "label"), resttest.Text(r.Body, "region"), "renter",
			f.PublicKey(resttest.Text(r.Body, "sshPublicKeyId")), r.Body)
		return http.StatusOK, fields{"rentalId": m.ID}
	})
	f.Handle("POST /v2/on-demand/rentals/terminate", func(r resttest.Request) (int, any) {
		return f.Act("delete", resttest.Text(r.Body, "rentalId"))
	})
	f.Handle("GET /v2/ssh-keys", func(resttest.Request) (int, any) {
		return http.StatusOK, resttest.All(f.Of("key"), func(o *resttest.Object) fields {
			return fields{"id": json.Number(o.ID), "name": o.Name, "publicKey": o.Asked["public_key"]}
		})
	})
	f.Handle("POST /v2/ssh-keys", func(r resttest.Request) (int, any) {
		r.Body["public_key"] = r.Body["publicKey"]
		return f.AddKey(r)
	})
	f.Handle("POST /v2/ssh-keys/update", func(r resttest.Request) (int, any) { return f.RenameKey(resttest.Text(r.Body, "id"), r) })
	f.Handle("POST /v2/ssh-keys/delete", func(r resttest.Request) (int, any) {
		if key := f.Find("key", resttest.Text(r.Body, "id")); key != nil && key.Asked["held"] != nil {
			delete(key.Asked, "held")
			return http.StatusConflict, fields{"code": "CONFLICT", "message": "SSH_PUBLIC_KEY_IN_USE"}
		}
		return f.Drop("key", resttest.Text(r.Body, "id"))
	})
	w.User.Vars["ALOFT_HYPERBOLIC_URL"] = f.Start()
	w.User.Write("~/.hyperbolic/config.json", "{\n\t\"api_key\": \""+resttest.Key+"\"\n}\n")
	return f
}

func TestCurrentAPI(t *testing.T) { resttest.Run(t, current) }

func TestARentalIsHeldToTheTask(t *testing.T) {
	current.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{Ports: []task.PortRange{{First: 8000, Last: 8020}}}, "a machine can have 20")
		for says, want := range map[string]task.Resources{"now costs $3.49": {MaxHourlyCost: 2.5}, "16 vCPUs": {CPUs: task.Amount{Value: 20}}} {
			s.Spec.Request.Resources = want
			if err := s.Ensure(); provider.ScopeOf(err) != provider.ThisOffer || !strings.Contains(err.Error(), says) {
				s.T.Errorf("got %v, want %q", err, says)
			}
		}
		s.Spec.Request.Resources = task.Resources{Ports: []task.PortRange{{First: 8000, Last: 8001}}}
		s.Expect(s.Launch(), map[string]string{"region": "us-east-1", "customPorts": "[8000 8001]"})
		s.Launch()
		s.Spec.Request.Resources.Ports[0].Last++
		if err := s.Ensure(); err == nil || !strings.Contains(err.Error(), "cannot open port 8002") {
			s.T.Errorf("got %v", err)
		}
		s.WantTeardownWithANewKey()
	})
}

var older = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newMarketplace, Prices: prices, OneNode: true, NoArbiter: true, Cheap: marketplaceRegion,
		Config: "hyperbolic: {api: marketplace}\n", Settings: settings{marketplace: true},
	},
	KeyVar: "HYPERBOLIC_API_KEY",
	States: map[string]string{
		"creating": "waiting", "busy": "waiting", "offline": "waiting", "Online": "waiting", "ERROR": "dead", "terminated": "gone",
	},
}

func newMarketplace(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := resttest.NewFleet(t, w, resttest.Dialect{On: "ONLINE", Create: "/create-cheapest"})
	f.Handle("GET /v1/marketplace/instances", func(resttest.Request) (int, any) {
		return http.StatusOK, fields{"instances": resttest.All(f.Machines, func(m *resttest.Machine) fields {
			listed := fields{"id": m.ID, "instance": fields{"status": m.Status}, "userMetadata": fields{"skypilot": fields{"cluster_name": m.Name}}}
			if public, _ := m.Addresses(); public != "" {
				listed["sshCommand"] = "ssh renter@" + public + " -p 22"
			} else if m.Name == "own-0" {
				listed["userMetadata"] = "notes of another program"
			}
			return listed
		})}
	})
	f.Handle("POST /v2/marketplace/instances/create-cheapest", func(r resttest.Request) (int, any) {
		if r.Body["gpuModel"] != "H100" || r.Body["gpuCount"] != "1" || !f.InStock(marketplaceRegion) {
			return http.StatusBadRequest, fields{"error": "No available instances"}
		}
		m := f.Rent(resttest.Text(r.Body, "userMetadata", "skypilot", "cluster_name"), "", "renter", resttest.Text(r.Body, "publicKey"), r.Body)
		return http.StatusOK, fields{"instanceName": m.ID}
	})
	f.Handle("POST /v1/marketplace/instances/terminate", func(r resttest.Request) (int, any) {
		return f.Act("delete", resttest.Text(r.Body, "id"))
	})
	w.User.Vars["ALOFT_HYPERBOLIC_URL"] = f.Start()
	w.User.Write("~/.hyperbolic/api_key", resttest.Key)
	return f
}

func TestMarketplaceAPI(t *testing.T) { resttest.Run(t, older) }

func TestTheMarketplaceRefusesWhatItCannotBeTold(t *testing.T) {
	older.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{CPUs: task.Amount{Value: 20}}, "takes only the GPUs")
		s.WantRefusal(task.Resources{Region: "us-east-1"}, "it has no region us-east-1")
		if host := parseSSHCommand("ssh -p 31180 ubuntu@node.example"); host.Port != 31180 || host.User != "ubuntu" ||
			host.PublicIP != "node.example" {
			s.T.Errorf("got %+v", host)
		}
	})
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	dir := testenv.Corpus(t, "catalog")
	catalogtest.Expect(t, catalogtest.From(dir), onDemand{}.Facts().Catalog, map[string]string{
		"gpus: H100": "us-east-1 $3.49", "gpus: T4": "it has no T4:1", "gpus: H100, region: ca-east-3": "$4.85",
		"gpus: 'H100:8'": "eu-north-9 $27.92",
	})
	catalogtest.Expect(t, catalogtest.From(dir), marketplace{}.Facts().Catalog, map[string]string{
		"gpus: H100": "default $1.29", "gpus: H200": "default $4.92",
	})
}

func TestAJobReleasesItsMachineAndKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	w, fake := current.Setup(t)
	current.LeaveJob(t, w, fake).WantRelease(`"FAILED"`, "exited with code 3")
}

func TestTwentyLaunchesAtOnce(t *testing.T) { current.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { current.CheckInterruptedBoot(t) }

func TestStockAndPriceAreAskedFirst(t *testing.T) { current.CheckStock(t, 3.49) }

func TestFailoverWithoutSweeping(t *testing.T) { current.CheckFailover(t) }

func TestTheLongestNameLaunchesAndItsKeyIsWaitedFor(t *testing.T) {
	current.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Spec.Ref.CloudName = strings.Repeat("a", s.Provider.Traits().LongestCloudName+1)
		if err := s.Ensure(); err == nil {
			s.T.Error("the limit on names is lower than it need be")
		}
		s.WantTeardownWithANewKey()
		s.Spec.Ref.CloudName = s.Spec.Ref.CloudName[1:]
		s.Launch()
		s.Look(func() { s.Find("key", "aloft-"+s.Spec.Ref.CloudName).Asked["held"] = true })
		s.WantTeardownWithANewKey()
	})
}

func TestPortsAreRefusedWhereARegionHasNone(t *testing.T) {
	current.Simulate(t, task.Resources{Region: "ca-east-3", Ports: []task.PortRange{{First: 80, Last: 80}}}, func(s *resttest.Session) {
		if err := s.Ensure(); provider.ScopeOf(err) != provider.ThisOffer || len(s.Leftovers()) > 0 {
			s.T.Errorf("got %v, and it left %q", err, s.Leftovers())
		}
	})
}
