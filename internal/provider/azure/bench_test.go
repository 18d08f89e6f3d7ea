//go:build bench

package azure_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestBenchFailover(t *testing.T) {
	s, descriptor := subject(), azure.Describe()
	descriptor.New, s.Prices = s.New, "InstanceType,vCPUs,MemoryGiB,Price,Region,Generation\nStandard_D8s_v5,8,32,9,eastus,V2\n"
	for i := range vmtest.RefusingPlaces {
		s.Prices += fmt.Sprintf("Standard_D8s_v5,8,32,1.%02d,full%[1]d,V2\n", i)
	}
	s.RunInProcess(t, descriptor, func(in *vmtest.InProcess) {
		in.Fake.SellOut("full*")
		in.BenchFailover("failover on Azure", vmtest.Delays{Read: 200 * time.Millisecond, Change: 3 * time.Second, Create: 15 * time.Second})
	})
}
