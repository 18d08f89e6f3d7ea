package aws_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func wantFields(in *vmtest.InProcess, runs []url.Values, fields map[string]string) {
	in.T.Helper()
	if len(runs) != 1 {
		in.T.Fatalf("there were %d requests for instances, want 1", len(runs))
	}
	for field, want := range fields {
		if got := runs[0].Get(field) + tagIn(runs[0], field); got != want {
			in.T.Errorf("%s is %q, want %q", field, got, want)
		}
	}
}

func quotaIsAskedFirstAndOnce(in *vmtest.InProcess, p *proxy) {
	p.with(func() {
		p.quotas, p.unsold = map[string]int{"L-1216C47A": 16, "L-34B43A08": 0}, []string{"us-west-2a", "us-west-2b"}
	})
	aloft := in.Command()
	for task, want := range map[string][]string{
		"num_nodes: 2":                {"<nil>", "<nil>", "the zone has no m6i.2xlarge"},
		"num_nodes: 3":                slices.Repeat([]string{"(L-1216C47A) is 16 vCPUs, and 24 are needed"}, 3),
		"resources: {use_spot: true}": slices.Repeat([]string{"(L-34B43A08) is 0 vCPUs"}, 3),
		"resources: {gpus: 'A100:8'}": {"<nil>"}, // the account is not told its quota
	} {
		specs, _ := aloft.Plan("dev", task)
		for i, says := range want {
			err := aloft.Provider.(provider.StockChecker).CheckStock(in.T.Context(), specs[i].Offer, specs[i].Request.NumNodes)
			vmtest.Want(in.T, fmt.Sprint(err), says)
			if isQuota := strings.Contains(says, "vCPUs"); isQuota != (provider.ScopeOf(err) == provider.ThisTypeInRegion) {
				in.T.Errorf("%v has the reach %d", err, provider.ScopeOf(err))
			}
		}
	}
	if got := [2]int{p.calls["GetServiceQuota"], p.calls["DescribeInstanceTypeOfferings"]}; got != [2]int{5, 3} {
		in.T.Errorf("it asked %v times about quotas and zones, want once for each region and quota or type", got)
	}
}

func failoverPreparesOnceAndAsksAllOrNone(in *vmtest.InProcess, p *proxy) {
	p.inject(fault{action: "RunInstances", status: http.StatusInternalServerError, code: "InsufficientInstanceCapacity", times: 1})
	aloft := in.Command()
	specs, _ := aloft.Plan("dev", "{num_nodes: 3, resources: {infra: aws/us-east-1}}")
	if err := aloft.Launch(in.T.Context(), specs[0]); provider.ScopeOf(err) != provider.ThisOffer || p.Running() > 0 {
		in.T.Fatalf("%d are on after %v", p.Running(), err)
	}
	wantFields(in, p.asked(), map[string]string{"MinCount": "3", "MaxCount": "3"})
	p.with(func() { clear(p.calls) })
	if err := aloft.Launch(in.T.Context(), specs[1]); err != nil || p.Running() != 3 {
		in.T.Fatalf("%d are on after %v", p.Running(), err)
	}
	if got := slices.Sorted(maps.Keys(p.calls)); !slices.Equal(got, []string{"DescribeInstances", "RunInstances"}) {
		in.T.Errorf("in the second zone it called %q", got)
	}

	p.Lose("aloft-dev-me-1")
	specs[1].Ref.Launch = ""
	p.asked()
	if err := aloft.Launch(in.T.Context(), specs[1]); err != nil || p.Running() != 3 {
		in.T.Fatalf("%d are on after the repair: %v", p.Running(), err)
	}
	wantFields(in, p.asked(), map[string]string{"MinCount": "1", "aloft-machine": "aloft-dev-me-1"})

	for _, action := range []string{"DescribePlacementGroups", "DescribeAddresses"} { // `down` does without these
		p.inject(fault{action: action, status: http.StatusForbidden, code: "UnauthorizedOperation"})
	}
	p.with(func() { p.shutdown = 8 * time.Minute })
	began := time.Now()
	aloft.MustRemove(specs[1])
	if time.Since(began) > 5*time.Second {
		in.T.Errorf("down took %s of simulated time, so it waited for the instances to shut down", time.Since(began))
	}
}

func efaHasAllItNeeds(in *vmtest.InProcess, p *proxy) {
	aloft := in.Command()
	spec := aloft.MustLaunch("dev", "{num_nodes: 2, resources: {gpus: 'A100:8', network_tier: best}}")
	wantFields(in, p.asked(), map[string]string{
		"Placement.GroupName": "aloft-dev-me-" + spec.Ref.Zone, "NetworkInterface.1.InterfaceType": "efa",
		"NetworkInterface.4.InterfaceType": "efa-only", "NetworkInterface.4.NetworkCardIndex": "3", "NetworkInterface.5.SubnetId": "",
	})
	if got := p.calls["AllocateAddress"]; got != 2 {
		in.T.Errorf("it allocated %d Elastic IPs for 2 instances", got)
	}
	p.with(func() { p.shutdown = 10 * time.Second })
	aloft.MustRemove(spec)

	p.with(func() { p.assignsAddresses, p.shutdown = true, 0 })
	spec = aloft.MustLaunch("one", "resources: {gpus: 'A100:8', network_tier: best}")
	wantFields(in, p.asked(), map[string]string{"Placement.GroupName": ""})
	if p.calls["AllocateAddress"] != 2 {
		in.T.Error("it allocated an Elastic IP where an ordinary address was to be had")
	}
	aloft.MustRemove(spec)
}

func reservationsComeFirst(in *vmtest.InProcess, p *proxy) {
	reservation := func(id, zone, instanceType, match, more string) string {
		return fmt.Sprintf(`<capacityReservationId>%s</capacityReservationId><availabilityZoneId>%s</availabilityZoneId><tenancy>default</tenancy>
			<instanceType>%s</instanceType><instanceMatchCriteria>%s</instanceMatchCriteria><instancePlatform>Linux/UNIX</instancePlatform>
			<availableInstanceCount>2</availableInstanceCount>%s`, id, zone, instanceType, match, more)
	}
	block := "<reservationType>capacity-block</reservationType><endDate>2000-01-02T11:30:00Z</endDate>"
	p.with(func() {
		p.quotas = map[string]int{"L-417A185B": 0}
		p.reservations = map[string][]string{"us-west-2": {
			reservation("cr-gpus", "usw2-az2", "p4d.24xlarge", "open", ""), reservation("cr-small", "usw2-az1", "m6g.large", "open", ""),
			reservation("cr-open", "usw2-az1", "m6i.2xlarge", "open", ""), reservation("cr-theirs", "usw2-az1", "m6i.2xlarge", "targeted", ""),
			reservation("cr-block", "usw2-az1", "p4d.24xlarge", "targeted", block),
		}}
	})
	aloft := in.Command("aws.specific_reservations=[cr-block]")
	for task, want := range map[string]string{
		"{}": "cr-open $0.40,", "num_nodes: 3": "", "resources: {use_spot: true}": "", "resources: {infra: aws/us-east-1}": "",
		"resources: {gpus: 'A100:8'}": "cr-gpus $32.77,cr-block $32.77,",
	} {
		var got string
		specs, _ := aloft.Plan("dev", task)
		for _, spec := range specs {
			if spec.Offer.Reservation != "" {
				got += fmt.Sprintf("%s $%.2f,", spec.Offer.Reservation, spec.Offer.HourlyCost)
			}
		}
		if got != want {
			in.T.Errorf("%s is offered %q, want %q", task, got, want)
		}
	}
	vmtest.Want(in.T, fmt.Sprint(aloft.First("dev", "num_nodes: 3").Offer.Notes), "No reservation has room")
	if offer := in.Command().First("dev", "{}").Offer; offer.Reservation != "" {
		in.T.Errorf("a reservation is offered unasked: %+v", offer)
	}

	specs, _ := aloft.Plan("dev", "{num_nodes: 2, resources: {gpus: 'A100:8', network_tier: best}}")
	vmtest.Want(in.T, fmt.Sprint(specs[1].Offer.Notes), "terminates the instances at 2000-01-02 11:00 UTC")
	p.inject(fault{action: "RunInstances", status: http.StatusBadRequest, code: "ReservationCapacityExceeded"})
	vmtest.Want(in.T, fmt.Sprint(aloft.Launch(in.T.Context(), specs[1])), "ReservationCapacityExceeded") // and not the quota of 0
	wantFields(in, p.asked(), map[string]string{
		"CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId": "cr-block",
		"InstanceMarketOptions.MarketType":                                                 "capacity-block", "Placement.GroupName": "",
	})
	aloft.MustRemove(specs[1])
}

func aRoleOpensOnlyTheTasksBuckets(in *vmtest.InProcess, p *proxy) {
	const role = "aloft-dev-me-us-east-1"
	aloft := in.Command()
	spec := aloft.MustLaunch("dev", "num_nodes: 2")
	inventory, _ := aloft.Inspect(in.T.Context(), spec.Ref)
	// This gives the head the role of a managed job, which the cluster's own must replace.
	if _, _, err := aloft.Provider.(provider.OutcomeRecorder).PrepareOutcome(in.T.Context(), spec.Ref, inventory.Nodes); err != nil {
		in.T.Fatal(err)
	}
	for _, grant := range []provider.BucketGrant{{Name: "data"}, {Name: "checkpoints", Write: true}} {
		if _, err := aloft.Provider.(provider.BucketGranter).GrantBuckets(in.T.Context(), spec.Ref, []provider.BucketGrant{grant}); err != nil {
			in.T.Fatal(err)
		}
	}
	if got := strings.Count(p.ec2("us-east-1", "DescribeIamInstanceProfileAssociations"), "/"+role+"<"); got != 2 {
		in.T.Errorf("%d of 2 instances have the role", got)
	}
	for name, mayWrite := range map[string]bool{"read-data": false, "write-checkpoints": true} {
		_, bucket, _ := strings.Cut(name, "-")
		policy, _ := url.QueryUnescape(p.iam("GetRolePolicy", "RoleName", role, "PolicyName", name))
		if strings.Contains(policy, "s3:PutObject") != mayWrite || strings.Count(policy, "s3:::") != strings.Count(policy, "s3:::"+bucket) {
			in.T.Errorf("the policy %s is %s", name, policy)
		}
	}

	p.Lose("aloft-dev-me-0") // moto goes on listing the profile that the head had first
	p.asked()
	if err := aloft.Launch(in.T.Context(), spec); err != nil {
		in.T.Fatal(err)
	}
	wantFields(in, p.asked(), map[string]string{"IamInstanceProfile.Name": role})
	aloft.MustRemove(spec)
}

func twentyLaunchesAtOnce(in *vmtest.InProcess, p *proxy) {
	p.with(func() { p.rates = map[string]*vmtest.TokenBucket{} })
	in.CheckCrowd()
	if p.throttled == 0 {
		in.T.Error("no request was throttled, so the limits were not met")
	}
}
