package runpod

import (
	"errors"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestRunPod(t *testing.T) { resttest.Run(t, subject) }

func TestATrialSkipsThePortOfAnImageWithoutPython(t *testing.T) {
	t.Parallel()
	w, fake := subject.Setup(t)
	vmtest.Want(t, subject.CheckTrial(t, w, fake, []string{"--gpus", "H100-SXM"}, "GPU driver"), "has no python3")
}

func TestInSimulatedTime(t *testing.T) {
	t.Parallel()
	subject.CheckRates(t)
	subject.CheckInterruptedBoot(t)
	subject.CheckFailover(t)
}

func TestPublishedPrices(t *testing.T) {
	t.Parallel()
	prices, rules := catalogtest.From(filepath.Dir(testenv.Corpus(t, "catalog/runpod"))), new(cloud).rules()
	catalogtest.Expect(t, prices, rules, map[string]string{
		"accelerators: 'A100-80GB:3'":                        "3x_A100-80GB_SECURE amd64 A100-80GB:3 NL/EU-NL-1 $4.92",
		"accelerators: A100-80GB, infra: runpod/NO":          "NO/EU-SE-1 $1.64",
		"accelerators: A100-80GB, infra: runpod/SE/EU-SE-1":  "SE/EU-SE-1 $1.64",
		"accelerators: 'H200-SXM:5'":                         "US/US-CA-1 $17.95",
		"accelerators: '100GB+:2'":                           "2x_H200-SXM_SECURE",
		"infra: runpod":                                      "cpu5m-4-32 amd64 NL/EU-NL-1 $0.26",
		"instance_type: cpu5g-8-32, infra: runpod/*/US-WA-1": "US/US-WA-1 $0.37",
	})
}

func TestGPUsHaveRunPodsNames(t *testing.T) {
	t.Parallel()
	for listed, want := range map[string]string{
		"L40S": "NVIDIA L40S", "H100-NVL": "NVIDIA H100 NVL", "RTX3080Ti": "NVIDIA GeForce RTX 3080 Ti", "RTXA4500": "NVIDIA RTX A4500",
		"RTX6000-Ada": "NVIDIA RTX 6000 Ada Generation", "V100-16GB-PCIe": "Tesla V100-PCIE-16GB", "H200-SXM": "NVIDIA H200",
	} {
		if got := sizeOf("2x_" + listed + "_SECURE"); got != (size{want, 2, true}) {
			t.Errorf("%s is %+v, want %s", listed, got, want)
		}
	}
	for file, want := range map[string]string{"apikey = 'a'\napiurl = 'b'": "a", "[work]\napi_key = 'b'": ""} {
		if got := parseConfig(file).Secret; got != want {
			t.Errorf("the key in %q is %q", file, got)
		}
	}
}

func TestWhatItCannotHonourIsRefusedByName(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{UseSpot: new(true)}, "use_spot")
		s.WantRefusal(task.Resources{DiskGB: 41}, "can have 40 GB")
		s.WantRefusal(task.Resources{Ports: []task.PortRange{{First: 1, Last: 64}}}, "can have 63")
		s.WantRefusal(task.Resources{Ports: []task.PortRange{{First: wire.DoorPort, Last: wire.DoorPort}}}, "use another")
		claim := provider.Volume{VolumeSpec: task.VolumeSpec{Type: task.VolumeClaim}}
		for says, req := range map[string]provider.Request{
			"mode: COPY": {NumNodes: 1, FUSE: true}, "num_nodes": {NumNodes: 2}, "add --down": {NumNodes: 1, Autostop: &task.Autostop{}},
			"the volume at /data": {NumNodes: 1, Volumes: []provider.Attachment{{Path: "/data", Volume: claim}}},
		} {
			if offers, refusals := s.Provider.Offers(s.T.Context(), req); len(offers) > 0 || !strings.Contains(refusals[0].Reason, says) {
				t.Errorf("got %v and %v, want a refusal that says %q", offers, refusals, says)
			}
		}
	})
}

func TestNoPodIsKeptAboveItsPlannedPrice(t *testing.T) {
	t.Parallel()
	stale := subject
	stale.Prices = strings.ReplaceAll(subject.Prices, ",2.5,", ",1.5,")
	stale.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		resttest.WantError(t, s.Ensure(), provider.ThisOffer, "costs $2.50 an hour, and the plan said $1.54")
		if left := s.Leftovers(); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
		s.LoseReply(s.IsCreate)
		resttest.WantError(t, s.Ensure(), provider.ThisOffer, "costs $2.50 an hour")
	})
}

func TestStockAndPricesComeFromRunPod(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		ctx, c := s.T.Context(), s.Provider.(withVolumes).cloud
		if price := s.Spec.Offer.HourlyCost; math.Abs(price-2.5356) > 0.0001 {
			t.Errorf("with its disk, the pod is planned at %v", price)
		}
		if price, err := c.rules().CurrentPrice(ctx, catalog.Machine{InstanceType: "8x_H100-SXM_SECURE"}); price != 8*gpuPrice {
			t.Errorf("8 GPUs cost %v: %v", price, err)
		}
		s.SellOut("CA")
		resttest.WantError(t, c.CheckStock(ctx, s.Spec.Offer, 1), provider.ThisOffer, "in stock")
		s.Spec.Offer.Zone = "US-TX-3"
		if err := c.CheckStock(ctx, s.Spec.Offer, 1); err != nil {
			t.Error(err)
		}
	})
}

func TestAPrivateImageWithoutAGPU(t *testing.T) {
	t.Parallel()
	cpuOnly := subject
	cpuOnly.GPUs = task.Accelerator{}
	cpuOnly.Simulate(t, task.Resources{Image: task.Image{Container: "team/app"}}, func(s *resttest.Session) {
		s.Spec.Login = &provider.RegistryLogin{Server: "https://registry.test", Username: "me", Password: "hunter3"}
		asked := s.Launch()
		login := s.Of("registry")[0]
		s.Expect(asked, map[string]string{"image": "registry.test/team/app", "registry": login.ID, "cpu.id": "cpu3g", "disk": "40"})
		s.Expect(login.Asked, map[string]string{"password": "hunter3"})
		if strings.Contains(text(asked), "hunter") {
			t.Errorf("the pod has a secret: %v", asked)
		}
		if err := s.Provider.Terminate(s.T.Context(), s.Spec.Ref, nil); err != nil || len(s.Leftovers()) > 0 {
			t.Errorf("Terminate left %q: %v", s.Leftovers(), err)
		}
	})
}

func TestAnImageThatCannotStartEndsTheLaunchSoon(t *testing.T) {
	t.Parallel()
	for image, says := range map[string]string{"absent": "manifest unknown", "noshell": "it has no /bin/sh"} {
		subject.Simulate(t, task.Resources{Image: task.Image{Container: image}}, func(s *resttest.Session) {
			began := time.Now()
			resttest.WantError(t, s.Ensure(), provider.TheRequest, says)
			if time.Since(began) > time.Minute {
				t.Errorf("it took %s", time.Since(began))
			}
		})
	}
}

func TestAPodThatRestartsIsANewNode(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		asked := s.Launch()
		before, _ := s.Provider.Inspect(s.T.Context(), s.Spec.Ref)
		s.Look(func() { asked["startedAt"] = "2030-01-01T00:00:00Z" })
		if after, err := s.Provider.Inspect(s.T.Context(), s.Spec.Ref); err != nil || after.Loss(before.Nodes) == nil {
			t.Errorf("its disk is gone, but %+v became %+v: %v", before, after, err)
		}
	})
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		ctx, volumes := s.T.Context(), s.Provider.(provider.VolumeManager)
		spec := task.VolumeSpec{Name: strings.Repeat("data", 15), Type: task.VolumeRunPod, Region: "US", SizeGB: 9}
		_, err := volumes.PlanVolume(ctx, spec)
		resttest.WantError(t, err, provider.TheRequest, "runpod/CA/CA-MTL-1")
		spec.Zone = "US-TX-3"
		_, err = volumes.PlanVolume(ctx, spec)
		resttest.WantError(t, err, provider.TheRequest, "from 10 to 4096 GB")
		spec.SizeGB = 10
		v, err := volumes.PlanVolume(ctx, spec)
		if err := errors.Join(err, volumes.CreateVolume(ctx, v), volumes.CreateVolume(ctx, v)); err != nil || len(s.Of("volume")) != 1 {
			t.Fatalf("the account has %d volumes: %v", len(s.Of("volume")), err)
		}

		s.Spec.Request.Volumes = []provider.Attachment{{Path: "/data", Volume: v}}
		offers, _ := s.Provider.Offers(ctx, s.Spec.Request)
		if len(offers) != 1 || offers[0].Zone != spec.Zone {
			t.Fatalf("got %+v, want only the volume's data centre", offers)
		}
		s.Spec.Ref.Place = offers[0].Place
		s.Expect(s.Launch(), map[string]string{"mounts.network.0.volumeId": s.Of("volume")[0].ID, "mounts.network.0.path": "/data"})
		if state := volumes.InspectVolumes(ctx, []provider.Volume{v})[0]; !slices.Equal(state.Users, []string{"dev"}) {
			t.Errorf("got %+v, want the cluster as its user", state)
		}

		adopted, err := volumes.PlanVolume(ctx, task.VolumeSpec{Name: v.CloudName, Region: "US", Zone: "US-TX-3", UseExisting: true})
		err = errors.Join(err, s.Provider.Terminate(ctx, s.Spec.Ref, nil), volumes.DeleteVolume(ctx, adopted, nil))
		if err != nil || adopted.SizeGB != 10 || len(s.Of("volume")) != 1 {
			t.Fatalf("adopting gave %+v, and left %q: %v", adopted, s.Leftovers(), err)
		}
		if err := errors.Join(volumes.DeleteVolume(ctx, v, nil), volumes.DeleteVolume(ctx, v, nil)); err != nil || len(s.Leftovers()) > 0 {
			t.Errorf("left behind: %q: %v", s.Leftovers(), err)
		}
		v.Place.Identity = "key of another account"
		resttest.WantError(t, volumes.DeleteVolume(ctx, v, nil), provider.TheRequest, "other credentials")
	})
}

// This is the path of both clouds that rent containers.
func TestABareImageWithAUserWhoIsNotRoot(t *testing.T) {
	t.Parallel()
	w, _ := subject.Setup(t)
	user := w.User
	user.Must("volumes", "apply", "-y", "--name", "data", "--type", task.VolumeRunPod, "--infra", "runpod/US/US-TX-3", "--size", "10")
	file := user.Write("task.yaml", `
resources: {image_id: nonroot, accelerators: H100-SXM, ports: 8080}
volumes: {/data: data}
run: echo "user $(id -u) has GPU $CUDA_VISIBLE_DEVICES"`)
	vmtest.Want(t, user.Must("launch", "-y", "-c", "dev", "--infra", name, file), "user 4321 has GPU 0")
	vmtest.Want(t, user.Must("volumes", "ls"), "US-TX-3", "dev")
	vmtest.Want(t, user.Run("launch", "-y", "-c", "dev", "--ports", "9090", "true").Stderr, "no public port for 9090")

	vmtest.Want(t, user.Must("ssh", "dev", "--", "echo in as $(id -u)"), "in as 4321")
	user.Must("exec", "-d", "dev", "nc -l -p 8080 -e echo served")
	endpoint := strings.TrimSpace(user.Must("status", "dev", "--endpoint", "8080"))
	testenv.Eventually(t, time.Minute, func() error {
		conn, err := w.Dial(t.Context(), "tcp", endpoint)
		if err == nil {
			defer conn.Close()
			_, err = fmt.Fscanf(conn, "served")
		}
		return err
	})

	// A stranger can reach the port too.
	door := net.JoinHostPort(w.Booted()[0].PrivateIP(), strconv.Itoa(wire.DoorPort))
	conn, err := w.Dial(t.Context(), "tcp", door)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	signer, _ := wire.NewKey().Signer()
	_, _, _, err = ssh.NewClientConn(conn, door, &ssh.ClientConfig{
		Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: func(string, net.Addr, ssh.PublicKey) error { return nil },
	})
	resttest.WantError(t, err, provider.TheRequest, "unable to authenticate")
	user.Must("down", "-y", "dev")

	t.Cleanup(func() { user.Run("api", "stop") })
	user.Must("volumes", "cp", user.Write("note", "kept"), "data:in/")
	vmtest.Want(t, w.Booted()[1].Read("root/volume/in/note"), "kept")
}
