package azure_test

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

func subject() vmtest.Subject {
	return vmtest.Subject{Name: "azure", Cheap: "eastus", Dear: "westus2", Stops: true, OpensPorts: true, New: azure.NewSignedIn,
		NewFake: newFake, Prices: `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,Generation
Standard_D8s_v5,,,8,32,,0.38,0.1,eastus,"V1,V2"
Standard_D8s_v5,,,8,32,,0.4,0.1,westus2,"V1,V2"
Standard_D8ps_v5,,,8,32,,0.3,0.1,eastus,V2
Standard_A2_v2,,,2,4,,0.09,0.01,eastus,V1
Standard_NC24ads_A100_v4,A100-80GB,1,24,220,A100-80GB,3.67,1,eastus,V2
Standard_NC6s_v3,V100,1,6,112,V100,3.06,1,eastus,"V1,V2"
Standard_NV16as_v4,Radeon MI25,1,16,56,Radeon MI25,0.9,0.2,eastus,"V1,V2"
Standard_NV18ads_A10_v5,A10,1,18,220,A10,1.6,0.3,westus2,"V1,V2"
Standard_NV6,M60,1,6,56,M60,1.1,0.2,eastus,V1
Standard_ND96isr_H100_v5,H100,12,96,1900,H100,98,30,eastus,V2
Standard_HB120rs_v3,,,120,448,,3.6,0.4,westus2,"V1,V2"
`}
}

func TestSuite(t *testing.T) {
	t.Parallel()
	vmtest.Run(t, subject())
}

func TestLive(t *testing.T) { vmtest.Live(t, "azure", azure.New) }

func (f *fake) changed() (all string) {
	f.with(func() { all, f.changes = strings.Join(f.changes, "\n"), nil })
	return all
}

func TestRequestsSayAllOfTheTask(t *testing.T) {
	t.Parallel()
	w, f := subject().Setup(t)
	f.SellOut("*")
	for flags, parts := range map[string][]string{
		"--gpus A100-80GB --use-spot --ports 20-30": {"ubuntu-hpc", `"Spot"`, `"maxPrice":-1`, "Premium_LRS", `["20-30"]`},
		"--gpus V100 --disk-size 40":                {`"2204-v100"`, `"diskSizeGB":64`},
		"-t Standard_NV16as_v4":                     {`"22_04-lts-gen2"`},
		"-t Standard_D8ps_v5 --disk-tier low":       {"22_04-lts-arm64", "Standard_LRS"},
		"-t Standard_A2_v2 --disk-size 40":          {`"22_04-lts"`, "StandardSSD_LRS", `"diskSizeGB":40`},
		"--image-id a:b:c --config azure.labels.team=ml --config azure.remote_identity=/subscriptions/x": {
			`"publisher":"a"`, `"version":"latest"`, `"team":"ml"`, `"/subscriptions/x":{}`,
		},
	} {
		vmtest.Want(t, w.User.Run(subject().Launch("dev", strings.Fields(flags)...)...).Stderr, "AllocationFailed", "left nothing behind")
		vmtest.Want(t, f.(*fake).changed(), parts...)
	}
	vmtest.Want(t, w.User.Run(subject().Launch("dev", "--disk-tier", "ultra")...).Stderr, "cannot honour disk_tier: ultra")
	vmtest.Want(t, w.User.Run(subject().Launch("dev", "-t", "Standard_A2_v2", "--disk-tier", "high")...).Stderr, "takes no premium disk")
	if left := f.Leftovers(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestAMachineHasRightsOnlyOverItself(t *testing.T) {
	t.Parallel()
	w, untyped := subject().Setup(t)
	f := untyped.(*fake)
	w.User.Must(subject().Launch("dev", "-i", "60")...)
	f.with(func() {
		for _, m := range f.machines {
			own, principal := *m.listed.ID, *m.listed.Identity.PrincipalID
			if !f.mayEnd(principal, own) || f.mayEnd(principal, path.Dir(own)+"/new") {
				t.Errorf("the grants are among %q", slices.Collect(maps.Keys(f.objects)))
			}
		}
	})
}

func TestInTheUsersOwnGroup(t *testing.T) {
	t.Parallel()
	w, untyped := subject().Setup(t)
	f := untyped.(*fake)
	flags := "--gpus A10:0.5 --disk-tier high --config azure.resource_group_vm=theirs --config azure.vpc_name=corp"
	vmtest.Want(t, w.User.Must(subject().Launch("dev", append(strings.Fields(flags), "echo devices=$CUDA_VISIBLE_DEVICES")...)...),
		"devices=0")
	vmtest.Want(t, f.changed(), `"tier":"P50"`, "NvidiaGpuDriverLinux", `"/corp-a"`)

	f.with(func() {
		for _, m := range f.machines {
			m.Off()
			m.power = "stopped" // as after a poweroff, which is still billed
		}
	})
	w.User.Must("stop", "-y", "dev")
	if f.Running() > 0 {
		t.Fatal("stop left a machine that was off but not deallocated")
	}
	// The config no longer names the group, and the cluster is found all the same.
	w.User.Must("start", "-y", "dev")
	w.User.Must("autostop", "-y", "dev", "-i", "0", "--down")
	vmtest.AwaitRunning(t, f, 0)
	if c := w.Status(); c.Status != "gone" || len(f.Leftovers()) > 0 {
		t.Fatalf("it is %s, and has left %q", c.Status, f.Leftovers())
	}
	f.with(func() {
		if _, kept := f.objects[usersNetwork]; !kept || len(f.groups) != 1 {
			t.Error("the user's own group or network was deleted")
		}
	})
}

func TestASpotJobReleasesItsMachineAndKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	w, fake := subject().Setup(t)
	subject().LeaveJob(t, w, fake, "--use-spot").WantRelease(`"FAILED"`, "exited with code 3")
}

func TestASpotJobRecoversFromAnEviction(t *testing.T) {
	t.Parallel()
	w, f := subject().Setup(t)
	w.User.Vars["SKYPILOT_USER_ID"] = "me"
	t.Cleanup(func() { w.User.Run("api", "stop") })
	w.User.Must("jobs", "launch", "-dy", "-n", "spot", "--infra", "azure", "--use-spot",
		`echo attempt $ALOFT_JOB_ATTEMPT; [ $ALOFT_JOB_ATTEMPT = 2 ] || sleep 600`)
	testenv.Eventually(t, time.Minute, func() error {
		if log := w.User.Run("jobs", "logs", "--no-follow").Output(); !strings.Contains(log, "attempt 1") {
			return errors.New(log)
		}
		return nil
	})
	f.Lose("aloft-spot-1-me-0")
	vmtest.Want(t, w.User.Must("jobs", "logs"), "attempt 2")
	vmtest.AwaitRunning(t, f, 0)
}
