//go:build bench

package gcp_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/gcp"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestBenchFailover(t *testing.T) {
	s := subject()
	s.Prices = "InstanceType,vCPUs,MemoryGiB,Region,AvailabilityZone,Price\nn2-standard-8,8,32,us-central1,us-central1-a,9\n"
	for i := range vmtest.RefusingPlaces {
		s.Prices += fmt.Sprintf("n2-standard-8,8,32,europe-west%d,europe-west%[1]d-%c,1.%[1]d\n", i/3+1, 'a'+i%3)
	}
	s.RunInProcess(t, gcp.Describe(), func(in *vmtest.InProcess) {
		in.Fake.SellOut("europe")
		in.BenchFailover("failover on GCP", vmtest.Delays{Read: 200 * time.Millisecond, Change: 3 * time.Second, Create: 8 * time.Second})
	})
}
