package lambda

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

type fields = resttest.Fields

var subject = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, OpensPorts: true, Cheap: "us-east-1", Dear: "us-west-1",
		Prices: "InstanceType,vCPUs,MemoryGiB,Price,Region\n" +
			"cpu_32x,32,128,1,us-east-1\ncpu_32x,32,128,2,us-west-1\ncpu_32x,32,128,3,us-south-1\n",
	},
	KeyVar: "LAMBDA_API_KEY",
	States: map[string]string{"booting": "waiting", "unhealthy": "waiting", "terminating": "gone", "terminated": "gone"},
}

var dialect = resttest.Dialect{
	On: "active", Create: "/launch",
	Spec: &resttest.APISpec{File: "lambda.json", Prefix: "/api/v1", Exceptions: map[string]string{
		"page_token": "only some of Lambda's lists have pages so far, and aloft reads every list as if it had",
	}},
	Error: func(status int, message string) any {
		codes := map[int]string{400: "invalid-parameters", 401: "invalid-api-key", 404: "object-does-not-exist"}
		return fields{"error": fields{"code": "global/" + codes[status], "message": message}}
	},
	Limits: resttest.Limits{
		Rates:   []resttest.Rate{{Count: 1, Per: time.Second}, {Of: "POST /launch", Count: 1, Per: 12 * time.Second}},
		Booting: "booting", Boot: 20 * time.Second,
	},
}

// inData puts a reply that is no refusal in the API's envelope.
func inData(status int, reply any) (int, any) {
	if status >= http.StatusBadRequest {
		return status, reply
	}
	return http.StatusOK, fields{"data": reply}
}

func renderKey(o *resttest.Object) fields {
	key := resttest.RenderKey(o)
	key["id"] = o.ID
	return key
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := resttest.NewFleet(t, w, dialect)
	f.Handle("GET /instance-types", func(resttest.Request) (int, any) {
		regions := slices.DeleteFunc([]string{"us-east-1", "us-west-1", "us-south-1"}, func(region string) bool { return !f.InStock(region) })
		return inData(http.StatusOK, fields{"cpu_32x": fields{
			"instance_type":                   fields{"price_cents_per_hour": 150},
			"regions_with_capacity_available": resttest.All(regions, func(region string) fields { return fields{"name": region} }),
		}})
	})
	f.Add("rule", "own-ping", fields{"protocol": "icmp", "source_network": "10.0.0.0/8", "description": "own-ping"})
	f.Handle("GET /instances", func(r resttest.Request) (int, any) {
		token := r.FormValue("page_token")
		page, more := resttest.PageIn(f, f.Machines, token, func(m *resttest.Machine) fields {
			public, private := m.Addresses()
			return fields{"id": m.ID, "name": m.Name, "status": m.Status, "ip": public, "private_ip": private, "region": fields{"name": m.Region}}
		})
		reply := fields{"data": page, "page_token": nil}
		n, _ := strconv.Atoi(token)
		if more {
			reply["page_token"] = strconv.Itoa(max(n, 1) + 1)
		}
		return http.StatusOK, reply
	})
	f.Handle("POST /instance-operations/launch", func(r resttest.Request) (int, any) {
		region := resttest.Text(r.Body, "region_name")
		if !f.InStock(region) {
			return http.StatusBadRequest, fields{
				"error": fields{"code": "instance-operations/launch/insufficient-capacity", "message": "Not enough capacity."},
			}
		}
		f.Expect(r.Body, map[string]string{"instance_type_name": "cpu_32x"})
		m := f.Rent(resttest.Text(r.Body, "name"), region, "ubuntu", f.PublicKey(resttest.Text(r.Body, "ssh_key_names", "0")), r.Body)
		return http.StatusOK, fields{"data": fields{"instance_ids": []string{m.ID}}}
	})
	f.Handle("POST /instance-operations/terminate", func(r resttest.Request) (int, any) {
		return inData(f.Act("delete", resttest.Text(r.Body, "instance_ids", "0")))
	})
	f.Handle("GET /ssh-keys", func(resttest.Request) (int, any) {
		return http.StatusOK, fields{"data": resttest.All(f.Of("key"), renderKey)}
	})
	f.Handle("POST /ssh-keys", func(r resttest.Request) (int, any) {
		if status, refusal := f.AddKey(r); status != http.StatusCreated {
			return status, refusal
		}
		return inData(http.StatusOK, renderKey(f.Find("key", resttest.Text(r.Body, "name"))))
	})
	f.Handle("DELETE /ssh-keys/{id}", func(r resttest.Request) (int, any) { return inData(f.Drop("key", r.PathValue("id"))) })
	f.Handle("GET /firewall-rules", func(resttest.Request) (int, any) {
		return http.StatusOK, fields{"data": resttest.All(f.Of("rule"), func(o *resttest.Object) fields { return o.Asked })}
	})
	f.Handle("PUT /firewall-rules", func(r resttest.Request) (int, any) {
		f.Expect(r.Body, map[string]string{"data.0.description": "own-ping", "data.0.source_network": "10.0.0.0/8", "data.0.port_range": ""})
		f.Objects = slices.DeleteFunc(f.Objects, func(o *resttest.Object) bool { return o.Kind == "rule" })
		for _, rule := range r.Body["data"].([]any) {
			f.Add("rule", resttest.Text(rule, "description"), rule.(fields))
		}
		return http.StatusOK, r.Body
	})
	serveRulesets(f)
	w.User.Vars["ALOFT_LAMBDA_URL"] = f.Start()
	w.User.Write("~/.lambda_cloud/lambda_keys", "# mine\r\nAPI_KEY = "+resttest.Key+"\r\n")
	return f
}

func serveRulesets(f *resttest.Fleet) {
	users := func(id string) []string {
		ids := []string{}
		for _, m := range f.Machines {
			if resttest.Text(m.Asked, "firewall_rulesets", "0", "id") == id {
				ids = append(ids, m.ID)
			}
		}
		return ids
	}
	render := func(o *resttest.Object) fields {
		return fields{"id": o.ID, "name": o.Name, "region": fields{"name": o.Asked["region"]}, "instance_ids": users(o.ID),
			"rules": o.Asked["rules"]}
	}
	f.Handle("GET /firewall-rulesets", func(resttest.Request) (int, any) {
		return http.StatusOK, fields{"data": resttest.All(f.Of("ruleset"), render)}
	})
	f.Handle("POST /firewall-rulesets", func(r resttest.Request) (int, any) {
		return http.StatusOK, fields{"data": render(f.Add("ruleset", resttest.Text(r.Body, "name"), r.Body))}
	})
	f.Handle("PATCH /firewall-rulesets/{id}", func(r resttest.Request) (int, any) {
		changed := f.Find("ruleset", r.PathValue("id"))
		changed.Asked["rules"] = r.Body["rules"]
		return http.StatusOK, fields{"data": render(changed)}
	})
	f.Handle("DELETE /firewall-rulesets/{id}", func(r resttest.Request) (int, any) {
		if len(users(r.PathValue("id"))) > 0 {
			return http.StatusBadRequest, fields{"error": fields{"code": "firewall-rulesets/firewall-ruleset-in-use", "message": "In use."}}
		}
		return inData(f.Drop("ruleset", r.PathValue("id")))
	})
}

func TestLambda(t *testing.T) { resttest.Run(t, subject) }

func TestPortsOpenOnlyOnTheClustersInstances(t *testing.T) {
	ports := []task.PortRange{{First: 8000, Last: 8010}}
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{Ports: ports, Region: regionWithoutFirewall}, "firewall rules have no effect")
		asked := s.Launch()
		s.Spec.Request.Resources.Ports = ports
		s.Launch()
		s.Look(func() {
			if len(s.Of("rule")) != 1 || len(s.Of("ruleset")) != 1 {
				s.T.Fatalf("the account has %d rules and %d rulesets, want one of each", len(s.Of("rule")), len(s.Of("ruleset")))
			}
			own := s.Of("ruleset")[0]
			s.Expect(asked, map[string]string{"firewall_rulesets.0.id": own.ID})
			s.Expect(own.Asked, map[string]string{"rules.0.protocol": "tcp", "rules.0.port_range": "[8000 8010]", "rules.1": ""})
		})
		s.WantTeardownWithANewKey()
	})
}

func TestAClusterWithRulesInTheAccountKeepsThemUntilItGoes(t *testing.T) {
	want := task.Resources{Ports: []task.PortRange{{First: 8000, Last: 8000}}}
	subject.Simulate(t, want, func(s *resttest.Session) {
		s.Launch()
		s.Look(func() { // as the first release left it
			s.Drop("ruleset", "aloft-dev-1")
			s.Add("rule", "aloft-dev-1", fields{
				"protocol": "tcp", "port_range": []int{8000, 8000}, "source_network": "0.0.0.0/0", "description": "aloft-dev-1",
			})
		})
		s.Launch()
		s.Spec.Request.Resources.Ports = []task.PortRange{{First: 8000, Last: 8000}, {First: 9000, Last: 9000}}
		if err := s.Ensure(); err == nil || !strings.Contains(err.Error(), "cannot open port 9000") {
			s.T.Errorf("adding a port gave %v", err)
		}
		s.WantTeardownWithANewKey()
	})
}

func TestANodeHasTheAPIKeyOnlyWhileAutodownIsSet(t *testing.T) {
	t.Parallel()
	w, _ := subject.Setup(t)
	var said strings.Builder
	holders := func(args ...string) string {
		said.WriteString(w.User.Run(args...).Output())
		return w.User.Must("ssh", "dev", "--", `grep -rls 'hunter2-[f]irst' ~ | xargs -r stat -c %a`)
	}
	before := holders(subject.Launch("dev")...)
	during := holders("autostop", "-y", "dev", "-i", "60", "--down")
	after := holders("autostop", "-y", "dev", "--cancel")
	if before != "" || during != "600\n" || after != "" {
		t.Errorf("the modes of the files with the key are %q, then %q, then %q", before, during, after)
	}
	kept := testenv.Capture(t, w.User.Program("grep", "-rl", resttest.Key, w.User.Vars.StateDir())).Stdout
	if kept != "" || strings.Contains(said.String(), resttest.Key) {
		t.Errorf("the key is in %q, or in:\n%s", kept, &said)
	}
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"": "gpu_4x_a6000", "cpus: 4": "cpu_4x_general", "gpus: gh200": "gpu_1x_gh200 arm64", "gpus: 'H100:8'": "$23.92",
		"gpus: 'B200:2'": "gpu_2x_b200_sxm6 amd64 B200:2 us-east-1 $10.38",
	})
}

func TestAJobReleasesItsMachineAndKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	w, fake := subject.Setup(t)
	subject.LeaveJob(t, w, fake).WantRelease(`"FAILED"`, "exited with code 3")
}

func TestTwentyLaunchesAtOnce(t *testing.T) { subject.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { subject.CheckInterruptedBoot(t) }

func TestStockAndPriceAreAskedFirst(t *testing.T) { subject.CheckStock(t, 1.5) }

func TestFailoverWithoutSweeping(t *testing.T) { subject.CheckFailover(t) }

func TestATypeThatIsNoLongerSoldIsRefusedEverywhere(t *testing.T) {
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Spec.Offer.InstanceType = "gpu_8x_k80"
		err := s.Provider.(provider.StockChecker).CheckStock(s.T.Context(), s.Spec.Offer, 1)
		if provider.ScopeOf(err) != provider.ThisTypeAnywhere {
			s.T.Errorf("got %v", err)
		}
	})
}
