package azure_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	resources "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
)

// simulation is a provider and its fake in simulated time, with no network. Its machines have no SSH server.
type simulation struct {
	*fake
	*vm.Provider
	env provider.Env
}

func simulate(t *testing.T, group string, cloud config.Cloud, test func(*testing.T, simulation)) {
	t.Helper()
	settings := &config.Config{Clouds: map[string]config.Cloud{"azure": cloud}, Settings: map[string]config.Settings{"azure": azure.In(group)}}
	subject().Simulate(t, func(t *testing.T, w *vmtest.World, f vmtest.Fake) {
		test(t, simulation{fake: f.(*fake), env: w.Env(settings)}.anew())
	})
}

// anew has another provider for the same subscription.
func (s simulation) anew() simulation {
	s.Provider = azure.NewSignedIn(s.env).(*vm.Provider)
	return s
}

// specs has a cluster for each offer.
func (s simulation) specs(want task.Resources, nodes int) (specs []provider.Spec) {
	s.t.Helper()
	req := provider.Request{Resources: want, NumNodes: nodes}
	offers, refusals := s.Offers(s.t.Context(), req)
	for _, listed := range offers {
		offer, err := s.ResolveOffer(s.t.Context(), listed)
		if err != nil {
			s.t.Fatal(err)
		}
		ref := provider.Ref{Place: offer.Place, Name: "dev", CloudName: "dev-1", OwnerID: "1", Launch: "one"}
		specs = append(specs, provider.Spec{Ref: ref, Offer: offer, Request: req})
	}
	if len(specs) == 0 {
		s.t.Fatal(refusals)
	}
	return specs
}

func (s simulation) launch(spec provider.Spec) error {
	return vmtest.UntilLogin(s.t.Context(), s.Provider, spec)
}

func (s simulation) mustLaunch(spec provider.Spec) {
	s.t.Helper()
	if err := s.launch(spec); err != nil {
		s.t.Fatal(err)
	}
}

func (s simulation) wantNothingLeftOf(ref provider.Ref) {
	s.t.Helper()
	if err := s.Terminate(s.t.Context(), ref, nil); err != nil || len(s.Leftovers()) > 0 {
		s.t.Errorf("it left %q: %v", s.Leftovers(), err)
	}
}

func TestOneRegionIsClearedWhileTheClusterRunsInAnother(t *testing.T) {
	for _, group := range []string{"", usersGroup} {
		simulate(t, group, config.Cloud{}, func(t *testing.T, s simulation) {
			specs := s.specs(task.Resources{}, 2)
			s.SellOut("eastus")
			if err := s.launch(specs[0]); provider.ScopeOf(err) != provider.ThisTypeInRegion {
				t.Fatalf("where it is sold out, got %v", err)
			} else if err := s.Withdraw(t.Context(), specs[0].Ref); err != nil {
				t.Fatal(err)
			}
			s.mustLaunch(specs[1])
			if err := s.Terminate(t.Context(), specs[0].Ref, nil); err != nil || s.Running() != 2 ||
				strings.Contains(strings.Join(s.Leftovers(), " "), "eastus") {
				t.Errorf("clearing eastus left %q: %v", s.Leftovers(), err)
			}
			if found, err := s.Discover(t.Context(), "1"); len(found) != 1 || found[0].Ref.Place != specs[1].Ref.Place {
				t.Errorf("discovered %+v, %v; want it in %v", found, err, specs[1].Ref.Place)
			}
			s.wantNothingLeftOf(specs[1].Ref)
		})
	}
}

func TestAClusterOfTheFirstReleaseIsFoundAndRemoved(t *testing.T) {
	for group, scope := range map[string]string{"aloft-dev-1": "sub", usersGroup: "sub/" + usersGroup} {
		simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
			spec := s.specs(task.Resources{}, 1)[0]
			spec.Ref.Scope, spec.Ref.Launch = scope, ""
			s.mustLaunch(spec)
			network := "subscriptions/sub/resourceGroups/" + group + "/providers/Microsoft.Network/"
			for _, name := range []string{
				"networkInterfaces/aloft-dev-1-0", "publicIPAddresses/aloft-dev-1-0",
				"networkSecurityGroups/aloft-dev-1", "virtualNetworks/aloft-dev-1",
			} {
				if !slices.Contains(s.Leftovers(), network+name) {
					t.Errorf("that release made %s, which is not among %q", name, s.Leftovers())
				}
			}
			found, err := s.Discover(t.Context(), "1")
			if len(found) != 1 || found[0].Ref.Scope != scope || found[0].Nodes[0].Problem != "" {
				t.Fatalf("discovered %+v, %v", found, err)
			}
			s.wantNothingLeftOf(found[0].Ref)
		})
	}
}

func TestQuotasAndRestrictionsAreAskedFirstAndOnce(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		const h100 = "Standard_ND96isr_H100_v5"
		for _, c := range []struct {
			want  task.Resources
			nodes int
			says  string
		}{
			{task.Resources{InstanceType: h100}, 2, "<nil>"},
			{task.Resources{InstanceType: h100}, 3, `"gpuFamily" has 196 of 200 vCPUs left, and 288 are needed`},
			{task.Resources{InstanceType: h100, UseSpot: new(true)}, 3, "<nil>"},
			{task.Resources{InstanceType: h100, UseSpot: new(true)}, 4, `"lowPriorityCores"`},
			{task.Resources{InstanceType: "Standard_HB120rs_v3"}, 1, "NotAvailableForSubscription"},
			{task.Resources{InstanceType: "Standard_NV6"}, 1, "does not sell Standard_NV6"},
		} {
			err := s.CheckStock(t.Context(), s.specs(c.want, c.nodes)[0].Offer, c.nodes)
			if !strings.Contains(fmt.Sprint(err), c.says) || err != nil && provider.ScopeOf(err) != provider.ThisTypeInRegion {
				t.Errorf("%+v gave %v", c, err)
			}
		}
		if s.requests != 5 || s.changed() != "" {
			t.Errorf("it made %d requests, want one for the account and two for each region", s.requests)
		}
	})
}

func TestThrottlingIsWaitedOutAndIsNoQuota(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		spec := s.specs(task.Resources{}, 1)[0]
		s.readsFull, s.writesFull = time.Now().Add(2*time.Minute), time.Now().Add(5*time.Minute)
		if err := s.CheckStock(t.Context(), spec.Offer, 1); err != nil {
			t.Errorf("while it throttles, the stock is %v", err)
		} else if _, err := s.anew().ResolveOffer(t.Context(), spec.Offer); err != nil {
			t.Error(err)
		}
		s.mustLaunch(spec)

		s.with(func() { s.writesFull = time.Now().Add(time.Hour) })
		spec.Ref.CloudName = "other-1"
		if err := s.launch(spec); provider.ScopeOf(err) != provider.ThisRegion || !strings.Contains(err.Error(), "still throttles") {
			t.Errorf("endless throttling gave %v", err)
		}
	})
}

func TestTwentyLaunchesAtOnce(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(_ *testing.T, s simulation) {
		s.readsFull, s.writesFull = time.Now().Add(9*time.Second), time.Now().Add(19*time.Second) // both buckets are nearly empty
		subject().CheckCrowd(s.world, s.fake)
	})
}

func TestEachKindOfMachineGetsItsDriverAndItsNetwork(t *testing.T) {
	const h100, set, standard = "Standard_ND96isr_H100_v5", `"availabilitySet":`, `"securityType":"Standard"`
	for _, c := range []struct {
		size       string
		spot       bool
		nodes      int
		has, lacks []string
		setup      string
	}{
		{"Standard_NV6", false, 1, []string{`"driverVersion":"535.161"`, "NvidiaGpuDriverLinux", `"22_04-lts"`, standard}, nil, ""},
		{"Standard_A2_v2", false, 2, nil, []string{set, standard, "enableAcceleratedNetworking", "NvidiaGpu"}, ""},
		{h100, false, 1, []string{"ubuntu-hpc", standard, `"enableAcceleratedNetworking":true`}, []string{set}, ""},
		{h100, false, 2, []string{set, `"Aligned"`, `"platformFaultDomainCount":1`}, nil, "--device=/dev/infiniband"},
		{h100, true, 2, nil, []string{set}, "NCCL_IB_DISABLE=1"},
		{"Standard_HB120rs_v3", false, 2, []string{set, "ubuntu-hpc"}, nil, "--device=/dev/infiniband"},
	} {
		simulate(t, usersGroup, config.Cloud{}, func(t *testing.T, s simulation) {
			spec := s.specs(task.Resources{InstanceType: c.size, UseSpot: &c.spot}, c.nodes)[0]
			s.mustLaunch(spec)
			changed := s.changed()
			vmtest.Want(t, changed, c.has...)
			if slices.ContainsFunc(c.lacks, func(part string) bool { return strings.Contains(changed, part) }) {
				t.Errorf("%+v was made with:\n%s", c, changed)
			}
			setup := s.Cloud().(vm.MachineSetupProvider).ExtraSetup(vm.Order{Spec: spec})
			if got := setup.Script + strings.Join(setup.RunOptions, " "); !strings.Contains(got, c.setup) || c.setup == "" && got != "" {
				t.Errorf("%+v is set up with %+v", c, setup)
			}
			s.wantNothingLeftOf(spec.Ref)
		})
	}
}

func TestWhatItCannotDoIsRefusedByName(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		for says, want := range map[string]task.Resources{
			"resources.local_disk":    {LocalDisk: task.LocalDisk{Mode: "nvme"}},
			"has no InfiniBand":       {NetworkTier: "best"},
			"cannot share InfiniBand": {NetworkTier: "best", InstanceType: "Standard_ND96isr_H100_v5", UseSpot: new(true)},
		} {
			offers, refusals := s.Offers(t.Context(), provider.Request{Resources: want, NumNodes: 2})
			if len(offers) > 0 || !strings.Contains(fmt.Sprint(refusals), says) {
				t.Errorf("got %v and %v, want %q", offers, refusals, says)
			}
		}
	})
}

func TestPricesAreThoseOfTheRetailAPI(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		s.world.User.Write("~/.sky/catalogs/v8/azure/vms.csv", subject().Prices)
		s.env.Vars = s.env.Vars.With(map[string]string{"ALOFT_CATALOG_DIR": "", "ALOFT_CATALOG_URL": "none"})
		for spot, want := range map[bool]string{false: "westus2 0.4 eastus 0.5 ", true: "westus2 0.1 eastus 0.2 "} {
			got := ""
			for _, spec := range s.anew().specs(task.Resources{UseSpot: &spot}, 1) {
				got += fmt.Sprint(spec.Offer.Region, " ", spec.Offer.HourlyCost, " ")
			}
			if got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestTheRoleInTheDocsIsWhatTheCheckAsksFor(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		missing := func(permissions ...map[string][]string) (actions []string) {
			s.permissions = append([]map[string][]string{}, permissions...)
			needs, err := s.Cloud().(vm.PermissionChecker).MissingPermissions(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			for _, need := range needs {
				actions = append(actions, need.Permissions...)
			}
			return slices.Compact(slices.Sorted(slices.Values(actions)))
		}
		if all := missing(); !slices.Equal(all, slices.Sorted(slices.Values(documentedRole()))) {
			t.Errorf("the docs should have:\n%s", strings.Join(all, "\n"))
		}
		contributor := map[string][]string{
			"actions": {"*"}, "notActions": {"Microsoft.Authorization/*/Write", "Microsoft.Authorization/*/Delete"},
		}
		const assignments = "Microsoft.Authorization/roleAssignments/"
		if got := missing(contributor); !slices.Equal(got, []string{assignments + "delete", assignments + "write"}) {
			t.Errorf("a Contributor lacks %s", got)
		}
		if got := missing(contributor, map[string][]string{"actions": {assignments + "*"}}); len(got) > 0 {
			t.Errorf("with a second role, it lacks %s", got)
		}
	})
}

func TestAnAddressThatWentWithAnEarlierMachineIsMadeAgain(t *testing.T) {
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		create, err := s.Cloud().Prepare(t.Context(), vm.Order{Spec: s.specs(task.Resources{}, 1)[0]})
		if err != nil {
			t.Fatal(err)
		}
		maps.DeleteFunc(s.objects, func(id string, _ resources.GenericResource) bool { return strings.Contains(id, "/publicIPAddresses/") })
		if err := create(t.Context(), "aloft-dev-1-0"); err != nil || s.Running() != 1 {
			t.Errorf("got %v", err)
		}
	})
}

func TestAClustersOwnIdentityMayUseItsContainersAlone(t *testing.T) {
	grantOn := func(account, container string, write bool) []provider.BucketGrant {
		return []provider.BucketGrant{{Name: container, URI: "https://" + account + ".blob.core.windows.net/" + container + "/a", Write: write}}
	}
	identity := config.ByCluster{{Glob: "*", Value: config.ServiceAccount}}
	simulate(t, "", config.Cloud{RemoteIdentity: identity}, func(t *testing.T, s simulation) {
		spec := s.specs(task.Resources{}, 1)[0]
		s.mustLaunch(spec)
		s.changed()
		for _, write := range []bool{false, true} {
			const contributor = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
			if delay, err := s.GrantBuckets(t.Context(), spec.Ref, grantOn("data", "sets", write)); err != nil || delay == 0 {
				t.Fatalf("got %s, %v", delay, err)
			} else if changed := s.changed(); strings.Contains(changed, contributor) != write {
				t.Errorf("to write is %t, and it made %s", write, changed)
			}
		}
		principal := *s.machines["aloft-dev-1_eastus/aloft-dev-1-0"].listed.Identity.PrincipalID
		containers := "/" + usersStorage + "/blobServices/default/containers/"
		if !s.mayEnd(principal, containers+"sets") || s.mayEnd(principal, containers+"other") {
			t.Errorf("the roles are among %q", s.Leftovers())
		}
		_, err := s.GrantBuckets(t.Context(), spec.Ref, grantOn("far", "b", false))
		vmtest.Want(t, fmt.Sprint(err), "has no storage account far")
		s.wantNothingLeftOf(spec.Ref)
	})
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		spec := s.specs(task.Resources{}, 1)[0]
		if _, err := s.GrantBuckets(t.Context(), spec.Ref, grantOn("data", "sets", false)); !errors.Is(err, provider.ErrNoGrants) {
			t.Errorf("with no identity of its own, got %v", err)
		}
	})
}
