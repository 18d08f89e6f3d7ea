package gcp_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/gcp"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

func inProcess(t *testing.T, test func(*vmtest.InProcess, *fake)) {
	t.Helper()
	t.Parallel()
	describedAPI(t) // others wait for it, which they must not do in simulated time
	subject().RunInProcess(t, gcp.Describe(), func(in *vmtest.InProcess) { test(in, in.Fake.(*fake)) })
}

// wantCreate holds the latest request for machines to some parts. One that begins with ! must be absent.
func wantCreate(t *testing.T, f *fake, parts ...string) {
	t.Helper()
	create := f.creates[len(f.creates)-1]
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(create, text) == absent {
			t.Errorf("want %s in %s", part, create)
		}
	}
}

func TestQuotasAreAskedFirstAndOnce(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		limits := func(pairs string) (text string) {
			for pair := range slices.Chunk(strings.Fields(pairs), 2) {
				text += fmt.Sprintf(`,{"metric": %q, "limit": %s, "usage": %[2]s}`, pair[0], pair[1])
			}
			return text[1:]
		}
		f.quotas = map[string]string{
			"research": limits("GPUS_ALL_REGIONS 4 CPUS_ALL_REGIONS 32"),
			"us-central1": limits(`N2_CPUS 16 CPUS 100 PREEMPTIBLE_CPUS 0 NVIDIA_T4_GPUS 0 PREEMPTIBLE_NVIDIA_T4_GPUS 1
				NVIDIA_L4_GPUS 1 PREEMPTIBLE_NVIDIA_L4_GPUS 0`),
		}
		aloft := in.Command()
		for task, want := range map[string]struct {
			says  string
			reach provider.FailureScope
		}{
			"num_nodes: 2":                          {},
			"num_nodes: 3":                          {"N2_CPUS is 16, and 24 are needed", provider.ThisTypeInRegion},
			"num_nodes: 5":                          {"CPUS_ALL_REGIONS is 32", provider.ThisTypeAnywhere},
			"resources: {gpus: T4}":                 {"NVIDIA_T4_GPUS is 0", provider.ThisTypeInRegion},
			"resources: {gpus: T4, use_spot: true}": {},
			"resources: {gpus: L4, use_spot: true}": {}, // it may use the ordinary quota
			"resources: {gpus: V100}":               {}, // its quota is not listed
			"resources: {gpus: 'H100:8'}":           {"GPUS_ALL_REGIONS is 4", provider.ThisTypeAnywhere},
			"resources: {gpus: tpu-v6e-1}":          {},
		} {
			spec := aloft.First("dev", task)
			err := aloft.Provider.(provider.StockChecker).CheckStock(in.T.Context(), spec.Offer, spec.Request.NumNodes)
			if (err == nil) != (want.says == "") ||
				err != nil && (!strings.Contains(err.Error(), want.says) || provider.ScopeOf(err) != want.reach) {
				in.T.Errorf("%s gave %v, want %+v", task, err, want)
			}
		}
		if got := f.calls["regions.get"]; got != 1 {
			in.T.Errorf("the region's quotas were read %d times", got)
		}
	})
}

func TestFailoverPreparesOnceAndAsksAllOrNone(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		f.SellOut("us-central1-a")
		aloft := in.Command()
		specs, _ := aloft.Plan("dev", "num_nodes: 3")
		if err := aloft.Launch(in.T.Context(), specs[0]); provider.ScopeOf(err) != provider.ThisOffer || f.calls["instances.bulkInsert"] != 1 {
			in.T.Fatalf("after %v: %v", f.calls, err)
		}
		f.with(func() { clear(f.calls) })
		in.LoseReply(f.IsCreate)
		if err := aloft.Launch(in.T.Context(), specs[1]); err != nil || f.Running() != 3 {
			in.T.Fatalf("%d are on: %v", f.Running(), err)
		}
		if got := slices.Sorted(maps.Keys(f.calls)); !slices.Equal(got, []string{"instances.bulkInsert", "instances.list"}) {
			in.T.Errorf("in the second zone it called %q", got)
		}
		aloft.MustRemove(specs[1], specs[0])
	})
}

func TestGPUDirectNetworksFollowFailover(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		f.SellOut("us-central1")
		aloft := in.Command()
		mega := aloft.First("dev", "resources: {gpus: 'H100-MEGA:8', network_tier: best, image_id: 'docker:trainer'}")
		specs, _ := aloft.Plan("dev", "resources: {gpus: 'H200:8', network_tier: best, use_spot: true}")
		specs = append([]provider.Spec{mega}, specs...)
		for i, spec := range specs {
			if err := aloft.Launch(in.T.Context(), spec); (err == nil) != (i == 2) {
				in.T.Fatalf("in %s: %v", spec.Ref.Zone, err)
			}
		}
		want := append([]string{"GVNIC 8896 . true"}, slices.Repeat([]string{"MRDMA 8896 europe-west4-a-vpc-roce false"}, 8)...)
		if got := f.interfacesOf(f.creates[2]); !slices.Equal(got, want) || strings.Contains(fmt.Sprint(f.Leftovers()), "us-central1/subnet") {
			in.T.Errorf("the interfaces are %q, want %q, and there are %q", got, want, f.Leftovers())
		}
		slices.Reverse(specs)
		aloft.MustRemove(specs...)
	})
}

func TestReservationsComeFirstAndAreMatchedExactly(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		reservation := func(name, zone, shape, more string) string {
			return fmt.Sprintf(`{"name": %q, "zone": "https://g/zones/%s", "status": "READY" %s,
				"specificReservation": {"count": "3", "inUseCount": "1", "instanceProperties": {%s}}}`, name, zone, more, shape)
		}
		const named = `, "specificReservationRequired": true`
		f.quotas = map[string]string{"research": `{"metric": "GPUS_ALL_REGIONS", "limit": 0}`}
		f.reservations = map[string][]string{
			"research": {
				reservation("theirs", "us-central1-a", `"machineType": "n2-standard-8"`, named),
				reservation("t4", "us-central1-a", `"machineType": "n1-standard-8", "minCpuPlatform": "Intel Skylake",
					"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}], "localSsds": [{"interface": "NVME"}]`, ""),
			},
			"research-host": {reservation("block", "us-central1-b", `"machineType": "a3-ultragpu-8g"`, named+`, "deploymentType": "DENSE"`)},
		}
		const block = "projects/research-host/reservations/block"
		aloft := in.Command("gcp.specific_reservations=[" + block + "]")
		for _, task := range []string{"{}", "resources: {gpus: V100}", "{num_nodes: 3, resources: {gpus: T4}}"} {
			if offer := aloft.First("dev", task).Offer; offer.Reservation != "" {
				in.T.Errorf("%s is offered %s", task, offer.Reservation)
			}
		}

		spec := aloft.MustLaunch("dev", "resources: {gpus: T4}")
		wantCreate(in.T, f, "/n1-standard-8", "Intel Skylake", `"SCRATCH","interface":"NVME"`, "diskTypes/local-ssd", "!reservationAffinity")
		aloft.MustRemove(spec)

		// Without the reservation, this type is sold only as spot.
		spec = aloft.MustLaunch("dev", "{num_nodes: 2, resources: {gpus: 'H200:8', network_tier: best}}")
		wantCreate(in.T, f, "us-central1-b", `"SPECIFIC_RESERVATION"`, block, "RESERVATION_BOUND", "!resourcePolicies", "!SCRATCH")
		if spec.Offer.HourlyCost != 94 || spec.Offer.Spot {
			in.T.Errorf("the offer is %+v, want the on-demand price", spec.Offer)
		}
		aloft.MustRemove(spec)

		_, refused := in.Command("gcp.specific_reservations=[a/b]").Plan("dev", "{}")
		vmtest.Want(in.T, refused, "must read projects/PROJECT/reservations/NAME")
	})
}

func TestFlexStartWaitsForAllMachinesAndLeavesNoRequest(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		const task = "{num_nodes: 2, resources: {gpus: 'H200:8'}}"
		flex := func(seconds int) vmtest.Command {
			return in.Command(fmt.Sprintf("gcp.managed_instance_group={run_duration: 7200, provision_timeout: %d}", seconds))
		}
		aloft := flex(60)
		spec := aloft.First("dev", task)
		err := aloft.Launch(in.T.Context(), spec)
		if provider.ScopeOf(err) != provider.ThisOffer || !strings.Contains(err.Error(), "provision_timeout") || len(f.resizes) > 0 {
			in.T.Fatalf("after its time, %d requests are left: %v", len(f.resizes), err)
		}

		ctx, interrupt := context.WithTimeout(in.T.Context(), 20*time.Second)
		defer interrupt()
		if err := flex(60).Launch(ctx, spec); !errors.Is(err, context.DeadlineExceeded) || len(f.resizes) != 1 {
			in.T.Fatalf("the launch was not interrupted in the queue: %v", err)
		}
		in.Command().MustRemove(spec) // by a command that has no such config

		f.with(func() { f.queueFor = 41 * time.Minute }) // longer than any machine may take to boot
		aloft = flex(3600)
		spec = aloft.MustLaunch("dev", task)
		wantCreate(in.T, f, `"FLEX_START"`, `"maxRunDuration":{"seconds":"7200"}`, `"DELETE"`, `"NO_RESERVATION"`, "!Types/", "on-active=20m")
		if f.Running() != 2 || aloft.Provider.(provider.Stopper).CanStop(spec.Offer) == nil {
			in.T.Errorf("%d are on, or they may be stopped", f.Running())
		}
		aloft.MustRemove(spec)

		_, refused := aloft.Plan("dev", "resources: {gpus: L4, use_spot: true}")
		vmtest.Want(in.T, refused, "cannot honour both use_spot and gcp.managed_instance_group")
	})
}

func TestRequestsForImagesDriversAndSpot(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		const image = "infra: gcp, image_id: projects/research/global/machineImages/m"
		f.machineImage = `{"disks": [{"autoDelete": true}]}`
		aloft := in.Command()
		const ownImage = "resources: {infra: gcp, gpus: V100, image_id: global/images/my-own}"
		for task, parts := range map[string][]string{
			"{num_nodes: 2, resources: {" + image + "}}":          {`"sourceMachineImage":"projects/research/`, "!disks", `"STANDARD"`},
			"resources: {use_spot: true}":                         {`"instanceTerminationAction":"STOP"`},
			"resources: {use_spot: true, autostop: {down: true}}": {`"instanceTerminationAction":"DELETE"`},
			"resources: {gpus: V100}":                             {"ubuntu-2204-lts", "!with-nvidia"},
			ownImage:                                              {"my-own"},
			"resources: {gpus: T4}":                               {"with-nvidia"},
		} {
			spec := aloft.MustLaunch("dev", task)
			wantCreate(in.T, f, parts...)
			order := vm.Order{Spec: spec, Image: spec.Request.Resources.Image.In(spec.Ref.Region)}
			script := aloft.Provider.(*vm.Provider).Cloud().(vm.MachineSetupProvider).ExtraSetup(order).Script
			if installs := script == gcp.InstallClosedDriver; installs != (task == "resources: {gpus: V100}") {
				in.T.Errorf("%s is set up by %q", task, script)
			}
			aloft.MustRemove(spec)
		}

		_, refused := aloft.Plan("dev", "resources: {disk_size: 100, "+image+"}")
		vmtest.Want(in.T, refused, "cannot honour disk_size")
		f.with(func() { f.machineImage = `{"disks": [{"autoDelete": true}, {"autoDelete": false}]}` })
		aloft = in.Command()
		err := aloft.Launch(in.T.Context(), aloft.First("dev", "resources: {"+image+"}"))
		vmtest.Want(in.T, fmt.Sprint(err), "billed after the cluster is gone")
	})
}

func TestOnlyAloftsOwnAccountIsGrantedABucket(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		const others = `{"role":"roles/storage.admin","members":["user:ada"],"condition":{"expression":"true"}}`
		f.bucketPolicy = `{"version": 3, "etag": "CAE=", "bindings": [` + others + "]}"
		grant := func(aloft vmtest.Command, cluster string) error {
			ref := aloft.MustLaunch(cluster, "{}").Ref
			_, err := aloft.Provider.(provider.BucketGranter).GrantBuckets(in.T.Context(), ref, []provider.BucketGrant{{Name: "data", Write: true}})
			return err
		}
		if err := grant(in.Command("gcp.remote_identity=SERVICE_ACCOUNT"), "a"); !errors.Is(err, provider.ErrNoGrants) {
			in.T.Errorf("for the default account: %v", err)
		}
		if err := errors.Join(grant(in.Command(), "b"), grant(in.Command(), "c")); err != nil || f.calls["storage.buckets.setIamPolicy"] != 1 {
			in.T.Errorf("after %v: %v", f.calls, err)
		}
		vmtest.Want(in.T, f.bucketPolicy, `"version":3,"etag":"CAE="`, others, `"roles/storage.objectUser","members":["serviceAccount:aloft-`)
	})
}

func TestCheckNamesWhatIsMissingOfTheDocumentedRole(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "clouds", "gcp.md"))
	_, role, _ := strings.Cut(string(page), "includedPermissions: [\n")
	role, _, _ = strings.Cut(role, "]")
	var want []string
	for _, need := range gcp.Needs() {
		want = append(want, "# For "+need.For+" "+strings.Join(need.Permissions, ", ")+",")
	}
	if got := strings.Join(strings.Fields(role), " "); got != strings.Join(want, " ") {
		t.Errorf("the docs have\n%s\nand the code\n%s\n%v", got, want, err)
	}
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		f.denied = []string{"compute.instances.stop", "compute.reservations.list"}
		want := []string{"Missing for every launch: compute.instances.stop", "Missing for reservations: compute.reservations.list"}
		if notes := in.Command().Check(in.T.Context())[0].Notes[1:]; !slices.Equal(notes, want) {
			in.T.Errorf("check says %q, want %q", notes, want)
		}
	})
}

func TestTwentyLaunchesAtOnce(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		// That is 1,500 a minute, with no credit for a quiet start, and for all kinds of request together.
		f.rate, f.listedAfter, f.wholePages = &vmtest.TokenBucket{Size: 25, PerSecond: 25}, 5*time.Second, true
		in.CheckCrowd()
		if f.calls["throttled"] == 0 {
			in.T.Error("no request was throttled, so the limit was not met")
		}
	})
}

func TestAnInterruptedLaunchLeavesNoMachineThatIsListedLate(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		f.listedAfter = time.Minute
		aloft := in.Command()
		spec := aloft.First("dev", "num_nodes: 2")
		ctx, interrupt := context.WithTimeout(in.T.Context(), 10*time.Second)
		defer interrupt()
		if err := aloft.Launch(ctx, spec); err == nil || f.Running() != 2 {
			in.T.Fatalf("%d are on after %v", f.Running(), err)
		}
		aloft.MustRemove(spec)
	})
}
