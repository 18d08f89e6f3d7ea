//go:build bench

package aws_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/aws"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestBenchFailover(t *testing.T) {
	emulator := startMoto(t)
	subject := vmtest.Subject{
		Name: "aws", Prices: "InstanceType,vCPUs,MemoryGiB,Price,Region,AvailabilityZone\nm6i.2xlarge,8,32,9,us-east-1,use1-az1\n",
		NewFake: func(t *testing.T, w *vmtest.World) vmtest.Fake { return newProxy(t, w, emulator) },
	}
	regions := strings.Fields(`us-east-2/use2 us-west-2/usw2 eu-west-1/euw1 eu-west-2/euw2 eu-central-1/euc1 eu-north-1/eun1 ap-south-1/aps1`)
	for i := range vmtest.RefusingPlaces {
		region, short, _ := strings.Cut(regions[i/3], "/")
		subject.Prices += fmt.Sprintf("m6i.2xlarge,8,32,1.%d,%s,%s-az%d\n", i/3, region, short, i%3+1)
	}
	subject.RunInProcess(t, aws.Describe(), func(in *vmtest.InProcess) {
		for _, region := range regions {
			in.Fake.SellOut(region[:strings.IndexByte(region, '/')])
		}
		in.BenchFailover("failover on AWS", vmtest.Delays{
			Read: 200 * time.Millisecond, Change: 500 * time.Millisecond, Create: 2 * time.Second,
			IsRead: func(req *http.Request) bool {
				action := formOf(req).Get("Action")
				return action == "" || strings.HasPrefix(action, "Describe") || strings.HasPrefix(action, "Get")
			},
		})
	})
}
