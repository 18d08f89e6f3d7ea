package nebius

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

var eightGPUs = task.Accelerator{Name: "H100", Count: 8}

func TestNebius(t *testing.T) { resttest.Run(t, subject) }

func TestAManagedJobThatIsPreempted(t *testing.T) {
	t.Parallel()
	subject.CheckPreemption(t, "H100")
}

func TestInSimulatedTime(t *testing.T) {
	t.Parallel()
	subject.CheckRates(t)
	subject.CheckInterruptedBoot(t)
	subject.CheckFailover(t)
}

func settingsOf(section string) config.Settings {
	return readSettings(config.SectionValues{Values: new(yamlfile.Report).Parse("config.yaml", []byte(section))})
}

func TestPublishedPrices(t *testing.T) {
	t.Parallel()
	catalogtest.Expect(t, catalogtest.From(filepath.Dir(testenv.Corpus(t, "catalog/nebius"))), new(cloud).rules(), map[string]string{
		"infra: nebius":          "cpu-d3_8vcpu-32gb amd64 eu-north1 $0.20",
		"cpus: 200+":             "cpu-d3_256vcpu-1024gb amd64 us-central1 $6.35",
		"accelerators: 'H100:8'": h100s + " amd64 H100:8 eu-north1 $23.60",
		"accelerators: 'H200:8', infra: nebius/eu-west1":  "eu-west1 $28.00",
		"accelerators: 'L40S:2'":                          "gpu-l40s-d_2gpu-64vcpu-384gb amd64 L40S:2 eu-north1 $4.57",
		"accelerators: '141GB:1'":                         "gpu-h200-sxm_1gpu-16vcpu-200gb",
		"accelerators: 'H100:1', infra: nebius, cpus: 16": "$2.95",
	})
}

func TestASpotMachineWithEverySetting(t *testing.T) {
	t.Parallel()
	want := task.Resources{
		Accelerator: eightGPUs, UseSpot: new(true), DiskTier: "high", DiskGB: 100, Ports: []task.PortRange{{First: 8000, Last: 8009}},
		Labels: map[string]string{"team": "a"},
	}
	subject.Simulate(t, want, func(s *resttest.Session) {
		s.Reconfigure(settingsOf(`
use_static_ip_address: true
region_configs: {eu-north1: {filesystems: [{filesystem_id: fs-1, attach_mode: READ_ONLY}]}}`))
		s.WantRefusal(task.Resources{DiskTier: "ultra"}, "disk_tier")
		s.WantRefusal(task.Resources{Ports: []task.PortRange{{First: 1, Last: 257}}}, "opens 256")
		s.Expect(s.Launch(), map[string]string{
			"metadata.parentId": "project-eu-north1", "metadata.labels.team": "a", "spec.resources.preset": "8gpu-128vcpu-1600gb",
			"spec.preemptible.onPreemption": "STOP", "spec.recoveryPolicy": "FAIL", "spec.gpuCluster": "", "spec.followsSpotPrice": "",
			"spec.bootDisk.managedDisk.spec.type": "NETWORK_SSD_IO_M3", "spec.bootDisk.managedDisk.spec.sizeGibibytes": "186",
			"spec.bootDisk.managedDisk.spec.sourceImageFamily.imageFamily": "ubuntu24.04-cuda13.0",
			"spec.networkInterfaces.0.publicIpAddress.static":              "true",
			"spec.filesystems.0.existingFilesystem.id":                     "fs-1", "spec.filesystems.0.attachMode": "READ_ONLY",
		})
		s.Expect(s.Of("pricing-policies")[0].Asked, map[string]string{
			"spec.computeInstanceSpec.v1.platform": "gpu-h100-sxm", "spec.pricing.maxPriceV1.maxPrice": "1.25", // the plan's, for one GPU
		})
		listed := catalog.Machine{InstanceType: h100s, Region: "eu-north1", Accelerator: eightGPUs, Spot: true}
		if price, err := s.Provider.(*vm.Provider).Cloud().Facts().Catalog.CurrentPrice(s.T.Context(), listed); price != 24 {
			t.Errorf("at $2.50 a GPU, the limit would be %v: %v", price, err)
		}
		s.Spec.Request.Resources.Ports = append(s.Spec.Request.Resources.Ports, task.PortRange{First: 80, Last: 80})
		s.Launch()
		var open []string
		for _, rule := range s.Of("security-rules") {
			open = append(open, text(rule.Asked, "spec", "ingress", "destinationPorts"))
		}
		slices.Sort(open)
		if got := strings.Join(open, ""); got != "[22 8000 8001 8002 8003 8004 8005 8006][8007 8008 8009][80]" {
			t.Errorf("the open ports are %s", got)
		}
	})
}

func TestOnlyRegionsWithAProjectAreOffered(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		if place := s.Spec.Offer.Place; place.Region != "eu-north1" || place.Scope != "project-eu-north1" {
			t.Errorf("got %+v, want the oldest project of the cheapest region that has one", place)
		}
		s.Launch()
		s.Reconfigure(settingsOf("region_configs: {eu-north1: {project_id: project-newer}, eu-north2: {project_id: project-private}}"))
		if inventory, err := s.Provider.Inspect(s.T.Context(), s.Spec.Ref); len(inventory.Nodes) != 1 {
			t.Errorf("a change to the config has hidden the cluster: %v", err)
		}
		if offers, _ := s.Provider.Offers(s.T.Context(), s.Spec.Request); offers[0].Region != "eu-north2" {
			t.Errorf("got %+v, want the region whose project the config names", offers)
		}
	})
}

func TestRefusalsHaveTheirTrueReach(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{Accelerator: eightGPUs}, func(s *resttest.Session) {
		ctx, stock := s.T.Context(), s.Provider.(provider.StockChecker)
		if err := stock.CheckStock(ctx, s.Spec.Offer, 4); err != nil {
			t.Error(err)
		}
		resttest.WantError(t, stock.CheckStock(ctx, s.Spec.Offer, 5), provider.ThisOffer, "room for 4")
		s.Look(func() { accountOf(s)["overQuota"] = true })
		time.Sleep(time.Minute)
		began := time.Now()
		resttest.WantError(t, stock.CheckStock(ctx, s.Spec.Offer, 1), provider.ThisTypeInRegion, "quota")
		resttest.WantError(t, s.Ensure(), provider.ThisTypeInRegion, "Quota limit exceeded")
		if time.Since(began) > 10*time.Second {
			t.Errorf("a quota was taken for throttling, for %s", time.Since(began))
		}

		s.Look(func() { accountOf(s)["overQuota"] = false })
		s.Launch()
		if err := s.Provider.(provider.Stopper).Stop(ctx, s.Spec.Ref, nil); err != nil {
			t.Fatal(err)
		}
		s.SellOut(subject.Cheap)
		resttest.WantError(t, s.Ensure(), provider.ThisOffer, "not enough resources")
	})
}

func TestMachinesWithInfiniBandShareAGPUCluster(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{Accelerator: eightGPUs, NetworkTier: "best"}, func(s *resttest.Session) {
		s.Spec.Request.NumNodes = 2
		s.Launch()
		s.Lose(vm.MachineName(s.Spec.Ref, 1))
		s.Reconfigure(settingsOf("region_configs: {eu-north1: {fabric: fabric-6}}"))
		replacement, made := s.Launch(), s.Of("gpu-clusters")
		if len(made) != 1 {
			t.Fatalf("there are %d GPU clusters", len(made))
		}
		s.Expect(made[0].Asked, map[string]string{"spec.infinibandFabric": "fabric-3"}) // it has the most room
		s.Expect(replacement, map[string]string{"spec.gpuCluster.id": made[0].ID})
		setup := s.Provider.(*vm.Provider).Cloud().(*cloud).ExtraSetup(vm.Order{Spec: s.Spec, FastNetwork: true})
		if !slices.Contains(setup.RunOptions, "--device=/dev/infiniband") {
			t.Errorf("a container would get %q", setup.RunOptions)
		}
		if err := s.Provider.Terminate(s.T.Context(), s.Spec.Ref, nil); err != nil || len(s.Leftovers()) > 0 {
			t.Errorf("Terminate left %q: %v", s.Leftovers(), err)
		}
	})
}

func TestAMachineHasARoleOnlyWhileItsTimerIsSet(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Launch()
		id := s.Machines[len(s.Machines)-1].ID
		for _, step := range []struct {
			timer *task.Autostop
			want  string
		}{{nil, ""}, {&task.Autostop{Down: true}, "editor on " + id}, {&task.Autostop{}, "compute.instance-power-operator on " + id}, {nil, ""}} {
			recipes, err := s.Provider.(provider.AutostopPreparer).PrepareAutostop(s.T.Context(), s.Spec.Ref, step.timer)
			held := ""
			for _, permit := range s.Of("access-permits") {
				held += text(permit.Asked, "spec", "role") + " on " + text(permit.Asked, "spec", "resourceId")
			}
			if err != nil || held != step.want || strings.Contains(fmt.Sprint(recipes), "hunter2") {
				t.Errorf("for %+v it holds %q, want %q, with the recipes %v: %v", step.timer, held, step.want, recipes, err)
			}
		}
	})
}

func TestAnEditorCanLaunchButNotGrant(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		notes := func() string { return strings.Join(s.Provider.Check(s.T.Context())[0].Notes, "\n") }
		if strings.Contains(notes(), "Missing") || strings.Contains(notes(), "could not") {
			t.Errorf("an admin is told: %s", notes())
		}
		s.Look(func() { accountOf(s)["role"] = "editor" })
		vmtest.Want(t, notes(), "Missing for autostop", "admin on project-eu-north1")
		s.Spec.Request.Autostop = &task.Autostop{Down: true}
		resttest.WantError(t, s.Ensure(), provider.ThisRegion, "nebius.remote_identity")
		if s.Running() > 0 {
			t.Error("a machine was billed before that was found out")
		}
		s.Spec.Request.Autostop = nil
		s.Launch()
	})
}

func TestTheUsersOwnSecurityGroupIsNeverChanged(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{Ports: []task.PortRange{{First: 80, Last: 80}}}, func(s *resttest.Session) {
		s.Reconfigure(settingsOf("security_group_name: own-group"))
		resttest.WantError(t, s.Ensure(), provider.ThisRegion, "no security group own-group")
		group := s.Add("security-groups", "own-group", fields{"metadata": fields{"parentId": s.Spec.Ref.Scope, "name": "own-group"}})
		resttest.WantError(t, s.Ensure(), provider.ThisRegion, "does not open 80")
		rule := fields{"access": "ALLOW", "protocol": "ANY", "ingress": fields{}}
		s.Add("security-rules", "own-rule", fields{"metadata": fields{"parentId": group.ID}, "spec": rule})
		s.Expect(s.Launch(), map[string]string{"spec.networkInterfaces.0.securityGroups.0.id": group.ID})
		err := s.Provider.Terminate(s.T.Context(), s.Spec.Ref, nil)
		if err != nil || len(s.Leftovers()) > 0 || len(s.Of("security-groups")) != 1 || len(s.Of("security-rules")) != 1 {
			t.Errorf("Terminate left %q, or removed the user's own: %v", s.Leftovers(), err)
		}
	})
}

func TestFilesystemsAreMountedOnce(t *testing.T) {
	t.Parallel()
	const section = "region_configs: {r: {filesystems: [{filesystem_id: a}, {filesystem_id: b, mount_path: /mounted}]}}"
	c := cloud{settings: settingsOf(section).(settings)}
	const standIns = `sudo=record; record() { echo "$*" >&2; }; mountpoint() { [ "$2" = /mounted ]; }` + "\n"
	output, err := exec.CommandContext(t.Context(), "sh", "-c", standIns+c.mountFilesystems("r").Script).CombinedOutput()
	vmtest.Want(t, string(output), "mount -t virtiofs -o rw "+c.attachedFilesystems("r")[0].Tag+" /mnt/filesystem-skypilot-1",
		"tee -a /etc/fstab")
	if err != nil || strings.Count(string(output), "virtiofs") != 1 {
		t.Errorf("got %v:\n%s", err, output)
	}
}
