package aws

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

// recordedType is a part of what AWS has said of an instance type, as moto keeps it.
type recordedType struct {
	NetworkInfo struct {
		EfaSupported        bool
		MaximumNetworkCards *int32
		EfaInfo             *types.EfaInfo
	}
	ProcessorInfo       struct{ SupportedArchitectures []string }
	InstanceStorageInfo struct {
		NvmeSupport string
		Disks       []struct{ Type string }
	}
	GpuInfo struct {
		Gpus []struct {
			Manufacturer string
			Count        int
		}
	}
}

func recordedTypes(t *testing.T) (all map[string]recordedType) {
	root := filepath.Dir(filepath.Dir(testenv.Server(t, "moto", "moto_server")))
	paths, _ := filepath.Glob(root + "/lib/python*/site-packages/moto/ec2/resources/instance_types.json.gz")
	if len(paths) == 0 {
		t.Fatal("moto has no list of instance types")
	}
	file, err := os.Open(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil || json.NewDecoder(text).Decode(&all) != nil || len(all) < 1000 {
		t.Fatalf("%s has %d types: %v", paths[0], len(all), err)
	}
	return all
}

func TestAgainstWhatAWSSaysOfEachType(t *testing.T) {
	recorded := recordedTypes(t)
	for name, known := range recorded {
		if storage := known.InstanceStorageInfo; len(storage.Disks) > 0 && storage.Disks[0].Type == "ssd" &&
			hasOldLocalDisks(name) != (storage.NvmeSupport == "unsupported") {
			t.Errorf("%s has local disks on which NVMe is %s", name, storage.NvmeSupport)
		}
		if len(known.GpuInfo.Gpus) > 0 && quotaCodes(name, false) == nil {
			t.Errorf("%s has GPUs, and no known quota", name)
		}
		if network := known.NetworkInfo; network.EfaSupported {
			var efas int32
			cards := efaCardsOf(&types.NetworkInfo{MaximumNetworkCards: network.MaximumNetworkCards, EfaInfo: network.EfaInfo})
			all := cards.interfaces("subnet", "group", true)
			for i := range all {
				if all[i].InterfaceType != nil {
					efas++
				}
			}
			if efas != *network.EfaInfo.MaximumEfaInterfaces || len(all) > int(*network.MaximumNetworkCards) ||
				(all[0].InterfaceType == nil) != (name == "p6-b300.48xlarge") {
				t.Errorf("%s gets %d EFAs on %d cards, and the first is %q", name, efas, len(all), aws.ToString(all[0].InterfaceType))
			}
		}
	}

	prices, checked := catalogtest.From(testenv.Corpus(t, "catalog")), 0
	for name, known := range recorded {
		matches, err := prices.Match(t.Context(), rules(), task.Resources{InstanceType: name})
		if err != nil {
			continue
		}
		checked++
		m := matches.Machines[0]
		if arch := strings.Replace(m.Arch, "amd64", "x86_64", 1); !slices.Contains(known.ProcessorInfo.SupportedArchitectures, arch) {
			t.Errorf("%s is planned as %s, and is %q", name, arch, known.ProcessorInfo.SupportedArchitectures)
		}
		gpus, wantsDriver := 0, false
		for _, kind := range known.GpuInfo.Gpus { // a part of a GPU counts as none
			gpus, wantsDriver = gpus+kind.Count, kind.Manufacturer == "NVIDIA" && kind.Count > 0
		}
		order := vm.Order{Arch: m.Arch, Spec: provider.Spec{Offer: provider.Offer{Accelerator: m.Accelerator}}}
		if _, image := defaultImage(order); int(m.Accelerator.Count) != gpus || strings.Contains(image, "Nvidia") != wantsDriver {
			t.Errorf("%s has %d GPUs, and is planned with %s on %q", name, gpus, m.Accelerator, image)
		}
	}
	if checked < 15 {
		t.Errorf("only %d types of the price list were checked", checked)
	}
}

func TestOneCodeCanHaveTwoReaches(t *testing.T) {
	for answer, want := range map[[2]string]provider.FailureScope{
		{"InvalidParameterCombination", "The specified instance type is not eligible for Free Tier."}: provider.ThisProvider,
		{"InvalidParameterCombination", "The architecture of the image does not match."}:              provider.ThisOffer,
		{"InvalidParameterValue", "Value (x) for parameter iamInstanceProfile.name is invalid."}:      provider.ThisProvider,
		{"InvalidParameterValue", "Invalid availability zone."}:                                       provider.ThisOffer,
	} {
		if err := classify("creating", &smithy.GenericAPIError{Code: answer[0], Message: answer[1]}); provider.ScopeOf(err) != want {
			t.Errorf("%v has the reach %d, want %d", err, provider.ScopeOf(err), want)
		}
	}
}

func TestAContainerGetsEFAAndTheLocalDisk(t *testing.T) {
	var order vm.Order
	order.Request.Resources = task.Resources{NetworkTier: "best", LocalDisk: task.LocalDisk{Mode: "nvme"}}
	for gpus, installs := range map[task.Accelerator]bool{{}: true, {Name: "H100", Count: 8}: false} {
		order.Offer.Accelerator = gpus
		setup := new(cloud).ExtraSetup(order)
		options := strings.Join(setup.RunOptions, " ")
		if !strings.Contains(options, "/local_disk:rslave --device=/dev/infiniband --cap-add=IPC_LOCK --ulimit=memlock=-1") ||
			!strings.Contains(setup.Script, "NVMe_Instance_Storage") || strings.Contains(setup.Script, "efa_installer") != installs {
			t.Errorf("with %v, the set-up is %+v", gpus, setup)
		}
	}
}
