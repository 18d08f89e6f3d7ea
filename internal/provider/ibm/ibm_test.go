package ibm

import (
	"encoding/base64"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
		Name: name, New: New, NewFake: newFake, Stops: true, OpensPorts: true, Cheap: "us-east", Dear: "eu-de",
		Prices: "InstanceType,vCPUs,MemoryGiB,Price,Region,AvailabilityZone\n" +
			"bx2-8x32,8,32,0.3,us-east,us-east-1\nbx2-8x32,8,32,0.4,eu-de,eu-de-2\nbx2-8x32,8,32,0.5,eu-de,eu-de-3\n",
	},
	KeyVar: "IBMCLOUD_API_KEY",
	States: map[string]string{
		"pending": "waiting", "starting": "waiting", "stopping": "stopped", "stopped": "stopped", "failed": "dead", "deleting": "gone",
	},
}

// fake keeps each kind of object under its collection's name, but for keys.
type fake struct{ *resttest.Fleet }

func refuse(status int, code string) (int, any) {
	return status, fields{"errors": []fields{{"code": code, "message": "Refused."}}}
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := fake{resttest.NewFleet(t, w, resttest.Dialect{
		On: "running", Off: "stopped", Create: "/instances", NameField: "name", LongestName: 63, Limits: resttest.Limits{Booting: "starting"},
	})}
	f.HandleAnyone("POST /identity/token", func(r resttest.Request) (int, any) {
		key := r.PostFormValue("apikey")
		account := map[string]string{resttest.Key: "ours", resttest.RotatedKey: "ours", resttest.StrangersKey: "theirs"}[key]
		if account == "" || r.PostFormValue("grant_type") != "urn:ibm:params:oauth:grant-type:apikey" {
			return http.StatusBadRequest, fields{"errorCode": "BXNIM0415E", "errorMessage": "The API key " + key + " could not be found."}
		}
		claims := base64.RawURLEncoding.EncodeToString([]byte(`{"account": {"bss": "` + account + `"}}`))
		return http.StatusOK, fields{"access_token": key + "." + claims + ".signature", "expires_in": 3600}
	})
	for pattern, handle := range map[string]func(resttest.Request) (int, any){
		"GET {kind}": f.list, "POST {kind}": f.create, "GET {kind}/{id}": f.get, "DELETE {kind}/{id}": f.remove,
		"POST instances":        f.rent,
		"DELETE instances/{id}": func(r resttest.Request) (int, any) { return f.Act("delete", r.PathValue("id")) },
		"POST instances/{id}/actions": func(r resttest.Request) (int, any) {
			return f.Act(resttest.Text(r.Body, "type"), r.PathValue("id"))
		},
		"PUT instances/{id}/network_interfaces/{nic}/floating_ips/{address}": func(r resttest.Request) (int, any) {
			address := f.Find(floatingIPs, r.PathValue("address"))
			f.Expect(address.Asked, map[string]string{"zone.name": resttest.Text(f.Machines[len(f.Machines)-1].Asked, "zone", "name")})
			address.Asked["target"] = fields{"id": r.PathValue("nic")}
			return http.StatusCreated, fields{}
		},
		"GET security_groups/{id}/rules": func(r resttest.Request) (int, any) {
			return http.StatusOK, fields{"rules": f.Find(vpcs, r.PathValue("id")).Asked["rules"]}
		},
		"POST security_groups/{id}/rules": func(r resttest.Request) (int, any) {
			vpc := f.Find(vpcs, r.PathValue("id")).Asked
			rules, _ := vpc["rules"].([]any)
			vpc["rules"] = append(rules, r.Body)
			return http.StatusCreated, r.Body
		},
	} {
		f.Handle(strings.Replace(pattern, " ", " /{region}/v1/", 1), func(r resttest.Request) (int, any) {
			if r.FormValue("version") == "" || r.FormValue("generation") != "2" {
				return refuse(http.StatusBadRequest, "missing_version")
			}
			return handle(r)
		})
	}
	url := f.Start()
	w.User.Vars["ALOFT_IBM_IAM_URL"], w.User.Vars["ALOFT_IBM_URL"] = url, url+"/{region}/v1"
	w.User.Write("~/.ibm/credentials.yaml", "iam_api_key: "+resttest.Key+"\nresource_group_id: lab\n")
	return f.Fleet
}

func kindOf(r resttest.Request) string {
	return strings.Replace(r.PathValue("kind"), sshKeys, "key", 1)
}

// in lists the objects that a request is about. The owner's own key is in every region.
func (f fake) in(r resttest.Request) []*resttest.Object {
	return slices.DeleteFunc(f.Of(kindOf(r)), func(o *resttest.Object) bool {
		return o.Asked["region"] != nil && o.Asked["region"] != r.PathValue("region")
	})
}

func (f fake) list(r resttest.Request) (int, any) {
	var all []fields
	switch region := r.PathValue("region"); r.PathValue("kind") {
	case instances:
		elsewhere := func(m *resttest.Machine) bool { return m.Region != "" && m.Region != region }
		all = resttest.All(slices.DeleteFunc(slices.Clone(f.Machines), elsewhere), renderMachine)
	case images:
		for i, image := range [][3]string{{"ibm-ubuntu-24-04-1", "amd64", "available"}, {"ibm-ubuntu-24-04-2", "amd64", "available"},
			{"ibm-ubuntu-24-04-3", "s390x", "available"}, {"ibm-ubuntu-24-04-4", "amd64", "deprecated"},
			{"ibm-ubuntu-22-04-5", "amd64", "available"},
			{"ibm-ubuntu-25-04-1", "amd64", "available"}} {
			all = append(all, fields{"id": image[0], "name": image[0], "status": image[2], "operating_system": fields{"architecture": image[1]},
				"created_at": "202" + strconv.Itoa(i) + "-01-01T00:00:00Z"})
		}
	default:
		all = resttest.All(f.in(r), f.render)
	}
	page, more := resttest.PageIn(f.Fleet, all, r.FormValue("start"), func(item fields) fields { return item })
	reply := fields{r.PathValue("kind"): page}
	n, _ := strconv.Atoi(r.FormValue("start"))
	if more {
		reply["next"] = fields{"href": "http://127.0.0.1/not-to-be-followed?limit=2&start=" + strconv.Itoa(max(n, 1)+1)}
	}
	return http.StatusOK, reply
}

func renderMachine(m *resttest.Machine) fields {
	_, private := m.Addresses()
	return fields{
		"id": m.ID, "name": m.Name, "status": m.Status, "zone": m.Asked["zone"], "status_reasons": m.Asked["status_reasons"],
		"primary_network_interface": fields{"id": "nic-" + m.ID, "primary_ip": fields{"address": private}},
	}
}

func (f fake) render(o *resttest.Object) fields {
	rendered := fields{
		"id": o.ID, "name": o.Name, "status": "available", "default_security_group": fields{"id": o.ID}, "public_key": o.Asked["public_key"],
		"zone": o.Asked["zone"],
	}
	if vpc := f.Find(vpcs, resttest.Text(o.Asked, "vpc", "id")); vpc != nil {
		rendered["vpc"] = fields{"id": vpc.ID, "name": vpc.Name}
	}
	for _, m := range f.Machines {
		if resttest.Text(o.Asked, "target", "id") == "nic-"+m.ID {
			rendered["target"] = o.Asked["target"]
			rendered["address"], _ = m.Addresses()
		}
	}
	return rendered
}

func (f fake) get(r resttest.Request) (int, any) {
	return http.StatusOK, f.render(f.Find(kindOf(r), r.PathValue("id")))
}

func (f fake) create(r resttest.Request) (int, any) {
	r.Body["region"] = r.PathValue("region")
	if slices.ContainsFunc(f.in(r), func(o *resttest.Object) bool { return o.Name == r.Body["name"] }) {
		return refuse(http.StatusBadRequest, "validation_unique_failed")
	}
	f.Expect(r.Body, map[string]string{"resource_group.id": "lab"})
	made := f.render(f.Add(kindOf(r), resttest.Text(r.Body, "name"), r.Body))
	made["status"] = "pending"
	return http.StatusCreated, made
}

// remove refuses what is in use.
func (f fake) remove(r resttest.Request) (int, any) {
	id := r.PathValue("id")
	if slices.ContainsFunc(f.Objects, func(o *resttest.Object) bool { return resttest.Text(o.Asked, "vpc", "id") == id }) ||
		slices.ContainsFunc(f.Machines, func(m *resttest.Machine) bool {
			return resttest.Text(m.Asked, "primary_network_interface", "subnet", "id") == id
		}) {
		return refuse(http.StatusConflict, "in_use")
	}
	return f.Drop(kindOf(r), id)
}

// rent accepts a machine for which there is no room, as IBM does.
func (f fake) rent(r resttest.Request) (int, any) {
	name, region := resttest.Text(r.Body, "name"), r.PathValue("region")
	if slices.ContainsFunc(f.Machines, func(m *resttest.Machine) bool { return m.Name == name }) {
		return refuse(http.StatusBadRequest, "validation_unique_failed")
	}
	f.Expect(r.Body, map[string]string{"profile.name": "bx2-8x32", "boot_volume_attachment.delete_volume_on_instance_delete": "true"})
	f.Expect(f.Find(vpcs, resttest.Text(r.Body, "vpc", "id")).Asked, map[string]string{
		"rules.0.port_min": "22", "rules.0.direction": "inbound",
	})
	f.Expect(f.Find(subnets, resttest.Text(r.Body, "primary_network_interface", "subnet", "id")).Asked, map[string]string{
		"zone.name": resttest.Text(r.Body, "zone", "name"),
	})
	if f.InStock(region) && f.InStock(resttest.Text(r.Body, "zone", "name")) {
		return http.StatusCreated, renderMachine(f.Rent(name, region, "ubuntu", f.PublicKey(resttest.Text(r.Body, "keys", "0", "id")), r.Body))
	}
	m := f.Plant(name, region, "failed")
	m.Asked = fields{"zone": r.Body["zone"], "status_reasons": []fields{{"code": "cannot_start_capacity", "message": "There is no capacity."}}}
	return http.StatusCreated, renderMachine(m)
}

func TestIBM(t *testing.T) { resttest.Run(t, subject) }

func TestAMachineIsMadeAsAsked(t *testing.T) {
	subject.Simulate(t, task.Resources{Zone: "eu-de-2", Ports: []task.PortRange{{First: 8000, Last: 8010}}}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{DiskGB: 32001}, "at most 32000 GB")
		s.Launch()
		s.Expect(s.Launch(), map[string]string{
			"zone.name": "eu-de-2", "image.id": "ibm-ubuntu-24-04-2", "boot_volume_attachment.volume.capacity": "250",
		})
		s.Look(func() { s.Expect(s.Of(vpcs)[0].Asked, map[string]string{"rules.1.port_max": "8010", "rules.2": ""}) })
		s.WantTeardownWithANewKey()
		s.Spec.Request.Resources.DiskGB = 500
		s.Expect(s.Launch(), map[string]string{
			"boot_volume_attachment.volume.capacity": "500", "boot_volume_attachment.volume.profile.name": "sdp",
		})
	})
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"": "bx2-8x32 amd64 us-east/us-east-1 $0.38", "gpus: v100, region: eu-de": "gx2-8x64x1v100 amd64 V100:1 eu-de/eu-de-1",
	})
}

func TestTwentyLaunchesAtOnce(t *testing.T) { subject.CheckRates(t) }

func TestAMachineIsRemovedOnceItHasBooted(t *testing.T) { subject.CheckInterruptedBoot(t) }

func TestFailoverWithoutSweeping(t *testing.T) { subject.CheckFailover(t) }

func TestAMachineReleasesItsAddressFirstAndSoUsesPrivateEndpoints(t *testing.T) {
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Launch()
		c := s.Provider.(*vm.Provider).Cloud().(*cloud)
		delete(c.env.Vars, "ALOFT_IBM_IAM_URL") // the client has its token already, and only writes this address down
		recipe, err := c.Recipe(s.T.Context(), s.Spec.Ref, vm.Machine{ID: "1", Name: "aloft-dev-1-0"}, false)
		if err != nil || len(recipe.Calls) != 2 || !strings.Contains(recipe.Calls[0].URL, floatingIPs) ||
			!strings.HasPrefix(recipe.Calls[1].TokenFrom.URL, privateIAM) {
			s.T.Errorf("got %+v, %v", recipe, err)
		}
	})
}

// Nothing real is on the script's PATH. Its apt and sudo only print what they are asked.
func TestAStockImageIsGivenTheDriverOfItsGPU(t *testing.T) {
	dir := t.TempDir()
	const failsOnce = "#!/bin/sh\n" + `[ -e "$0.ran" ] && exit; : >"$0.ran"; exit 9`
	if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte(failsOnce), 0o755); err != nil {
		t.Fatal(err)
	}
	for gpu, want := range map[string]string{"V100": `580-server nvidia`, "H100": `server-open nvidia`, "Gaudi3": `^$`, "": `^$`} {
		var order vm.Order
		order.Offer.Accelerator.Name = gpu
		_ = os.Remove(filepath.Join(dir, "nvidia-smi.ran"))
		for _, want := range []string{want, `^$`} { // the second time, it has the driver
			cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", "apt=echo sudo=echo\n"+(&cloud{}).ExtraSetup(order).Script)
			cmd.Env = []string{"PATH=" + dir}
			if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(want).Match(out) {
				t.Errorf("for %q: %v\n%s", gpu, err, out)
			}
		}
	}
}
