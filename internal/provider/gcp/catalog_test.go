package gcp

import (
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

const hostsAndAccelerators = `InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,Region,AvailabilityZone,Price,SpotPrice
n1-standard-1,1,3.75,,,r,r-a,0.05,
n1-highmem-4,4,26,,,r,r-a,0.2,0.1
n1-highmem-4,4,26,,,r,r-b,0.1,0.1
n1-highmem-96,96,624,,,r,r-a,5,
n2-standard-8,8,32,,,r,r-a,0.4,
t2a-standard-8,8,32,,,r,r-a,0.3,
g2-standard-4,4,16,,,r,r-a,0.15,
g2-standard-32,32,128,,,r,r-a,1.2,
g2-standard-24,24,96,,,r,r-a,0.9,
a3-megagpu-8g,208,1872,,,r,r-a,10,
a3-highgpu-8g,208,1872,,,r,r-a,9.5,
a3-edgegpu-8g,208,1872,,,r,r-a,9.5,
a3-ultragpu-8g-nolssd,224,2952,,,r,r-a,12,3
a4-highgpu-8g,224,3968,,,r,r-a,0.0,0.0
g4-standard-48,48,180,,,r,r-a,3,
g1-small,1,1.7,,,r,r-a,0.03,
a2-highgpu-1g,12,85,,,r,r-a,0.0,0.0
,,,A100,1,r,r-a,3,
,,,H100,8,r,r-a,78,
,,,H200,8,r,r-a,74,20
,,,B200,8,r,r-a,90,40
,,,B200,8,r,r-b,,30
,,,T4,1,r,r-a,0.35,
,,,L4,1,r,r-a,0.5,
,,,L4,2,r,r-a,1,
,,,H100-MEGA,8,r,r-a,80,
,,,tpu-v4-8,1,r,r-a,12,
`

func TestCatalogRules(t *testing.T) {
	catalogtest.Expect(t, catalogtest.Of(t, "gcp", hostsAndAccelerators), rules(), map[string]string{
		"":                                       "n2-standard-8 amd64 r/r-a $0.40",
		"gpus: T4":                               "n1-highmem-4 amd64 T4:1 r/r-a $0.55",
		"gpus: T4, use_spot: true":               "sells no such T4:1 machine as spot",
		"gpus: T4, cpus: 64+":                    "it has no T4:1 machine with 64+ vCPUs",
		"gpus: T4, instance_type: n1-standard-1": "n1-standard-1 amd64 T4:1 r/r-a $0.40",
		"gpus: T4, instance_type: n2-standard-8": "comes with no accelerator, not T4:1",
		"instance_type: n1-highmem-4":            "n1-highmem-4 amd64 r/r-b $0.10",
		"instance_type: t2a-standard-8":          "arm64",
		"instance_type: g2-standard-4":           "L4:1 r/r-a $0.65",
		"gpus: L4, cpus: 16+":                    "g2-standard-32",
		"gpus: 'L4:2'":                           "g2-standard-24",
		"gpus: '80GB:8'":                         "a3-highgpu-8g amd64 H100:8 r/r-a $87.50",
		"gpus: 'H100-MEGA:8'":                    "a3-megagpu-8g amd64 H100-MEGA:8 r/r-a $90.00",
		"instance_type: a3-edgegpu-8g":           "H100:8 r/r-a $87.50",
		"instance_type: a3-ultragpu-8g-nolssd, use_spot: true": "H200:8 r/r-a $23.00",
		"instance_type: g4-standard-48":                        "it has no instance type",
		"instance_type: g1-small":                              "$0.03",
		"gpus: 'B200:8', use_spot: true":                       "a4-highgpu-8g amd64 B200:8 r/r-a $40.00",
		"gpus: 'B200:8'":                                       "sells no such B200:8 machine on demand; try use_spot",
		"gpus: A100":                                           "it has no A100",
		"gpus: tpu-v4-8, cpus: 240":                            "TPU-VM amd64 tpu-v4-8:1 r/r-a $12.00",
	})
}

func TestPriceListHasOneHostForAnAttachedGPU(t *testing.T) {
	quotes, _, err := catalogtest.Of(t, "gcp", hostsAndAccelerators).Accelerators(t.Context(), rules())
	var hosts []string
	for _, q := range quotes {
		if q.InstanceType == "a3-edgegpu-8g" || q.Accelerator.Name == "B200" && q.Price > 0 {
			t.Errorf("it quotes %+v, which a launch would not pick", q)
		} else if q.Accelerator.Name == "T4" {
			hosts = append(hosts, q.InstanceType)
		}
	}
	if len(hosts) != 1 || hosts[0] != "n1-highmem-4" {
		t.Errorf("got %v, %v", hosts, err)
	}
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"":                           "n4-standard-16 amd64 us-west1/us-west1-c $0.73",
		"gpus: 'A100:2'":             "a2-highgpu-2g amd64 A100:2 europe-west4/europe-west4-a $4.86",
		"gpus: H100, use_spot: true": "a3-highgpu-1g amd64 H100:1 us-east4/us-east4-a $2.39",
		"gpus: 'T4:4'":               "n1-highmem-64",
		"gpus: 'B200:8'":             "it has no B200:8",
		"gpus: 'A100:16', region: asia-northeast1":                    "but does in us-central1",
		"gpus: tpu-v6e-8, region: asia-east1":                         "but does in southamerica-west1, us-central1",
		"gpus: tpu-v6e-8, use_spot: true":                             "TPU-VM amd64 tpu-v6e-8:1 us-central1/us-central1-a $4.58",
		"gpus: A100-80GB, use_spot: true, region: us-central1":        "a2-ultragpu-1g amd64 A100-80GB:1 us-central1/us-central1-a $2.51",
		"gpus: tpu-v5p-12288":                                         "europe-west4/europe-west4-b $26127.36",
		"gpus: tpu-v6e-8, use_spot: true, region: southamerica-west1": "but does in us-central1",
		"gpus: H100":      "on demand; try use_spot",
		"gpus: tpu-v6e-4": "the nearest are tpu-v6e-1:1, tpu-v6e-8:1, tpu-v6e-16:1",
	})
}

func TestADiscountedRateIsNotTakenForTheOnDemandPrice(t *testing.T) {
	const list = `InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,Region,AvailabilityZone,Price,SpotPrice
a3-highgpu-8g,208,1872,,,cheap,cheap-a,10,3
a3-highgpu-8g,208,1872,,,dear,dear-a,13,3
a3-highgpu-8g,208,1872,,,mixed,mixed-a,11,3
a3-highgpu-8g,208,1872,,,odd,odd-a,2,3
n1-highmem-4,4,26,,,cheap,cheap-a,1,
n1-highmem-4,4,26,,,dear,dear-a,1,
,,,H100,8,cheap,cheap-a,80,20
,,,H100,8,dear,dear-a,104,20
,,,H100,8,mixed,mixed-a,34,20
,,,H100,8,odd,odd-a,34,20
,,,T4,1,cheap,cheap-a,1,
,,,T4,1,dear,dear-a,2,
`
	home := t.TempDir()
	vars := environ.Vars{"HOME": home, "ALOFT_CATALOG_URL": "none"}
	testenv.UserAt(t, home, vars).Write("~/.sky/catalogs/v8/gcp/vms.csv", list)
	catalogtest.Expect(t, catalog.New(vars), rules(), map[string]string{
		"gpus: 'H100:8', region: cheap":                 "$90.00",
		"gpus: 'H100:8', region: dear":                  "$117.00",
		"gpus: 'H100:8', region: mixed":                 "$99.00",
		"gpus: 'H100:8', region: odd":                   "$82.00",
		"gpus: 'H100:8', region: mixed, use_spot: true": "$23.00",
		"gpus: T4": "cheap-a $2.00",
	})
	catalogtest.Expect(t, catalogtest.Of(t, "gcp", list), rules(), map[string]string{"gpus: 'H100:8', region: mixed": "$45.00"})
}
