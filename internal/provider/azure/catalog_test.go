package azure

import (
	"testing"

	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestCatalogRules(t *testing.T) {
	catalogtest.Expect(t, catalogtest.Of(t, "azure", `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
Standard_D8ps_v5,,,8,32,0.1,eastus
Standard_D8_v5,,,8,32,0.2,eastus
Standard_DS13_v2_Promo,,,8,56,0.2,eastus
Standard_E8s_v5,,,8,64,0.5,eastus
Standard_NV12ads_A10_v5,A10,1,12,110,1,eastus
Standard_NV36ads_A10_v5,A10,1,36,440,3,eastus
Standard_ND96isr_H100_v5,H100,12,96,1900,98,eastus
`), rules(), map[string]string{
		"":                                      "Standard_E8s_v5",
		"instance_type: Standard_D8ps_v5":       "arm64",
		"instance_type: Standard_DS13_v2_Promo": "amd64",
		"gpus: A10":                             "Standard_NV36ads_A10_v5",
		"gpus: 'A10:0.333'":                     "Standard_NV12ads_A10_v5",
		"gpus: 'H100:8'":                        "Standard_ND96isr_H100_v5 amd64 H100:8",
	})
}

func TestCatalogRulesOnRealRows(t *testing.T) {
	catalogtest.Expect(t, catalogtest.From(testenv.Corpus(t, "catalog")), rules(), map[string]string{
		"":                                         "Standard_D8s_v5 amd64 eastus $0.38",
		"gpus: radeon mi25":                        "Standard_NV16as_v4",
		"gpus: 'amd:16GB+'":                        "Standard_NV16as_v4",
		"gpus: A100-80GB, use_spot: true":          "westus3 $0.40",
		"instance_type: Standard_NC16ads_A10_v4":   "it has no instance type",
		"gpus: 'H100:8', use_spot: true":           "Standard_ND96isr_H100_v5 amd64 H100:8 eastus $98.32",
		"instance_type: Standard_NCC40ads_H100_v5": "it has no instance type",
		"gpus: 'V100-32GB:8'":                      "Standard_ND40rs_v2",
		"zone: '1'":                                "it has no zones",
	})
}
