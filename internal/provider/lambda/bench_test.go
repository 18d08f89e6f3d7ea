//go:build bench

package lambda

import (
	"fmt"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestBenchFailover(t *testing.T) {
	s := subject.Subject
	s.Prices = "InstanceType,vCPUs,MemoryGiB,Price,Region\ncpu_32x,32,128,9," + s.Cheap + "\n"
	for i := range vmtest.RefusingPlaces {
		s.Prices += fmt.Sprintf("cpu_32x,32,128,1.%02d,full-%[1]d\n", i)
	}
	s.RunInProcess(t, Describe(), func(in *vmtest.InProcess) {
		in.BenchFailover("failover on Lambda", vmtest.Delays{Read: 200 * time.Millisecond, Change: 500 * time.Millisecond, Create: 2 * time.Second})
	})
}
