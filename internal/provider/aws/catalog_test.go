package aws

import (
	"testing"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestCatalogRules(t *testing.T) {
	catalogtest.Expect(t, catalogtest.Of(t, "aws", `InstanceType,vCPUs,MemoryGiB,Price,Region,AvailabilityZone,Arch
t3.2xlarge,8,32,0.1,us-east-1,use1-az1,x86_64
m6in.2xlarge,8,32,0.1,us-east-1,use1-az1,x86_64
c7i.2xlarge,8,16,0.3,us-east-1,use1-az1,x86_64
m7i.2xlarge,8,32,0.4,us-east-1,use1-az1,x86_64
`), rules(), map[string]string{"": "m7i.2xlarge", "memory: 16+": "c7i.2xlarge", "instance_type: t3.2xlarge": "t3.2xlarge"})
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"":                               "m6i.2xlarge amd64 us-east-1/use1-az1 $0.38",
		"use_spot: true":                 "us-east-1/use1-az5 $0.12",
		"zone: use2-az2":                 "m6i.2xlarge amd64 us-east-2/use2-az2",
		"gpus: 'h100:8', use_spot: true": "p5.48xlarge amd64 H100:8 us-east-1/use1-az3 $14.58",
		"gpus: 'L4:0.25'":                "g6f.2xlarge",
		"gpus: 'H100:8', use_spot: true, region: eu-north-1": "but does in us-east-1",
		"gpus: 'H100:8', use_spot: true, zone: use1-az1":     "$55.04",
		"gpus: '80GB:8'":                    "p4de.24xlarge",
		"instance_type: m8g.xlarge":         "m8g.xlarge arm64",
		"instance_type: c3.large":           "c3.large amd64",
		"instance_type: mac2.metal":         "it has no instance type",
		"gpus: 'V100:2'":                    "the nearest are V100:1, V100:4, V100:8, V100-32GB:8",
		"gpus: 'A100:8', region: us-west-2": "but does in us-east-2, us-east-1",
	})
}
