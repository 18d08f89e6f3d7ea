package catalog_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/task"
)

const list = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,` +
	`Arch,LocalDiskType,NVMeSupported,LocalDiskSize,LocalDiskCount
std.small,,,2,8,,0.1,0.03,east,east-a,x86_64,,,,
std.big,,0,8.0,32.0,,0.4,0.2,east,east-a,x86_64,,,,
std.big,,0,8.0,32.0,,0.4,0.1,east,east-b,x86_64,,,,
std.big,,0,8.0,32.0,,0.3,,west,west-a,x86_64,,,,
std.lean,,,8,16,,0.2,,east,east-a,x86_64,,,,
std.disk,,,8,32,,0.5,,east,east-a,x86_64,ssd,True,475,2
std.sata,,,8,32,,0.45,,east,east-a,x86_64,ssd,False,300,1
std.arm,,,8,32,,0.01,,east,east-a,arm64,,,,
std.mac,,,8,32,,0.01,,east,east-a,arm64_mac,,,,
std.unpriced,,,8,32,,,,east,east-a,x86_64,,,,
odd.big,,,8,32,,0.02,,east,east-a,x86_64,,,,
gpu.third,L4,0.333,2,8,"{'Gpus': [{'Count': 0, 'MemoryInfo': {'SizeInMiB': 7629}}]}",0.3,,east,east-a,x86_64,,,,
gpu.l4,L4,1,4,16,L4,0.8,,east,east-a,x86_64,,,,
gpu.a6000,RTXA6000,2,4,32,,2,,east,east-a,x86_64,,,,
gpu.l40s,L40S,1,4,32,"{'Gpus': [{'Manufacturer': 'NVIDIA', 'MemoryInfo': {'SizeInMiB': 45776}}]}",2,,east,east-a,x86_64,,,,
gpu.a100,A100,1,4,32,"{'Gpus': [{'MemoryInfo': {'SizeInMiB': 81920}}]}",3,,west,west-a,x86_64,,,,
gpu.h100,H100,8,192,2048,H100,55,20,east,east-b,x86_64,,,,
gpu.new,Z900,1,8,64,"{'Gpus': [{'Manufacturer': 'AMD', 'MemoryInfo': {'SizeInMiB': 524288}}]}",9,,west,west-a,x86_64,,,,
`

var rules = catalog.Rules{
	Cloud: "cloud", General: catalog.Families("std."),
	Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryPerCPU: 4}),
}

func TestMatch(t *testing.T) {
	catalogtest.Expect(t, catalogtest.Of(t, "cloud", list), rules, map[string]string{
		"":                         "std.big amd64 west/west-a $0.30",
		"use_spot: true":           "std.big amd64 east/east-b $0.10",
		"region: EAST":             "std.big amd64 east/east-a $0.40",
		"zone: east-b":             "east/east-b $0.40",
		"cpus: 2+":                 "std.small",
		"cpus: 8":                  "std.big",
		"cpus: 8, memory: 2x":      "std.lean",
		"memory: 16":               "std.lean",
		"instance_type: STD.ARM":   "std.arm arm64",
		"instance_type: gpu.h100":  "H100:8",
		"gpus: l4":                 "gpu.l4 amd64 L4:1",
		"gpus: 'L4:0.33'":          "gpu.third",
		"gpus: 24GB":               "gpu.l4",
		"gpus: 48GB":               "gpu.l40s",
		"gpus: 80GB+":              "gpu.a100",
		"gpus: 'nvidia:80GB:8'":    "gpu.h100",
		"gpus: 'amd:16GB+'":        "gpu.new",
		"local_disk: nvme":         "std.disk",
		"local_disk: 'ssd:100+'":   "std.sata",
		"local_disk: 'nvme:950'":   "std.disk",
		"local_disk: 'nvme:1000+'": "with local_disk nvme:1000+; there are nvme:950, ssd:300",

		"gpus: H100":                             "it has no H100:1; the nearest are H100:8",
		"gpus: A100-80GB":                        "the nearest are A100:1",
		"gpus: H1000":                            "it has no H1000:1; the nearest are H100:8",
		"gpus: 'a6000:2'":                        "gpu.a6000",
		"gpus: '80GB+:4'":                        "it has no 80GB+:4; the nearest are H100:8",
		"gpus: L4, use_spot: true":               "it sells no such L4:1 machine as spot; try it without use_spot",
		"gpus: 'H100:8', region: west":           "on demand in west, but does in east",
		"gpus: 'H100:8', infra: '*/east/east-a'": "in east-a, but does in east-b",
		"gpus: L4, cpus: 16+":                    "it has no L4:1 machine with 16+ vCPUs; the nearest is gpu.l4, with 4 vCPUs and 16 GB",
		"cpus: 3":                                "with 3 vCPUs and 4+ GB per vCPU; the nearest is std.small",
		"region: eats":                           `it has no region eats; did you mean "east"?`,
		"region: west, zone: east-a":             "west has no zone east-a",
		"instance_type: std.bgi":                 `did you mean "std.big"?`,
		"instance_type: std.mac":                 "it has no instance type std.mac",
		"instance_type: std.unpriced":            "it has no instance type std.unpriced",
		"instance_type: std.big, gpus: L4":       "std.big comes with no accelerator, not L4:1",
		"instance_type: std.big, cpus: 16+":      "it has no std.big machine with 16+ vCPUs",
	})
}

func TestMatchNamesTheRegionsThatLackTheHardware(t *testing.T) {
	c := catalogtest.Of(t, "cloud", list)
	matches, err := c.Match(t.Context(), rules, task.Resources{Accelerator: task.Accelerator{Name: "H100", Count: 8}})
	if err != nil || len(matches.Machines) != 1 || !slices.Equal(matches.Lacking, []string{"west"}) {
		t.Errorf("got %+v, %v", matches, err)
	}
	if regions, err := c.Regions(t.Context(), rules); !slices.Equal(regions, []string{"east", "west"}) {
		t.Errorf("got %v, %v", regions, err)
	}
}

func TestAcceleratorsQuotesEachRegionOnce(t *testing.T) {
	c := catalogtest.Of(t, "cloud", `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone
g,T4,1,4,16,1,0.5,east,a
g,T4,1,4,16,1.1,0.4,east,b
g,T4,1,4,16,2,,west,a
c,,,4,16,0.1,,west,a
`)
	quotes, _, err := c.Accelerators(t.Context(), rules)
	var got []string
	for _, q := range quotes {
		got = append(got, fmt.Sprint(q.Region, " ", q.Price, " ", q.SpotPrice, " ", q.Device.MemoryGB))
	}
	if !slices.Equal(got, []string{"east 1 0.4 16", "west 2 0 16"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAListAsASpreadsheetSavesIt(t *testing.T) {
	saved := "\ufeffregion, price ,VCPUS,memorygib,instancetype,Remark\r\neast,0.4, 8 ,32,std.big,ours\r\n\r\n"
	catalogtest.Expect(t, catalogtest.Of(t, "cloud", saved), rules, map[string]string{
		"": "std.big amd64 east $0.40", "zone: a": "it has no zones",
	})
}

func TestABadListIsRefusedWithItsPlace(t *testing.T) {
	const header = "InstanceType,vCPUs,MemoryGiB,Price,Region\n"
	for text, want := range map[string]string{
		"":                                 "does not begin with a CSV header",
		"<html>":                           "no column InstanceType",
		header:                             "no row with a price",
		header + "a,1,1,1,r\nb,1,1,free,r": `line 3: Price is "free"`,
		header + "a,1,1,-1,r":              `line 2: Price is "-1"`,
		header + "a,1,1,1,r\nb,1,":         "line 3: wrong number of fields",
	} {
		_, err := catalogtest.Of(t, "cloud", text).Regions(t.Context(), rules)
		if !errors.Is(err, catalog.ErrUnavailable) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "vms.csv") {
			t.Errorf("%q: %v", text, err)
		}
	}
	if _, err := catalogtest.From(t.TempDir()).Regions(t.Context(), rules); err == nil ||
		!strings.Contains(err.Error(), "ALOFT_CATALOG_DIR has no cloud/vms.csv") {
		t.Error(err)
	}
}
