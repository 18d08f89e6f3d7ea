package vast

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/catalog/catalogtest"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/task"
)

func TestVast(t *testing.T) { resttest.Run(t, subject) }

func TestAManagedJobThatIsOutbid(t *testing.T) {
	t.Parallel()
	subject.CheckPreemption(t, "H100")
}

func TestInSimulatedTime(t *testing.T) {
	t.Parallel()
	subject.CheckRates(t)
	subject.CheckInterruptedBoot(t)
	subject.CheckFailover(t)
}

func withConfig(section string) resttest.Subject {
	var report yamlfile.Report
	configured := subject
	configured.Settings = readSettings(config.SectionValues{Values: report.Parse("config.yaml", []byte(section)), Vars: environ.Vars{}})
	return configured
}

func TestAPlanComesFromTheMarket(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		s.Look(func() {
			addHost(s.Fleet, "RTX 4090", "Ontario, CA", 0.3)["gpu_ram"] = 24564.0
			addHost(s.Fleet, "RTX 4090", "Ontario, CA", 0.1)["verified"] = false
			addHost(s.Fleet, "RTX 4090", "Ontario, CA", 0.1)["inet_up_cost"] = 0.5
			addHost(s.Fleet, "A100 SXM4", ", US", 0.6)["gpu_ram"] = 40960.0
			addHost(s.Fleet, "A100 PCIE", "Bavaria, DE", 0.9)["storage_cost"] = 7.2
		})
		for resources, want := range map[string]string{
			"accelerators: H100":                                "1x-H100_SXM-24-128000 H100:1 FR $2.179",
			"accelerators: H100, use_spot: true":                "1x-H100_SXM-24-128000 H100:1 FR $1.122",
			"accelerators: H100, infra: 'vast/Utah, US, NA'":    "1x-H100_NVL-24-128000 H100:1 Utah, US, NA $3.064",
			"accelerators: H100-NVL, cpus: 8, disk_size: 40":    "1x-H100_NVL-8-128000 H100-NVL:1 US $3.010",
			"accelerators: A100-80GB":                           "1x-A100_PCIE-24-128000 A100-80GB:1 DE $3.460",
			"accelerators: 24GB":                                "1x-RTX_4090-24-128000 RTX4090:1 CA $0.364",
			"instance_type: 1x-A100_SXM4-16-65536, infra: vast": "1x-A100_SXM4-16-65536 A100:1 US $0.664",
			"accelerators: 'H100:8'":                            "no verified host offers H100:8",
			"accelerators: H100, image_id: 'docker:cuda:13.0'":  "no verified host",
			"cpus: 2": "it rents only GPUs",
			"instance_type: 1x-L4-1-1, accelerators: H100": "does not have the accelerators",
			"instance_type: 1x-RTX_4090-16384, cpus: 4":    "1x-RTX_4090-16384 RTX4090:1 CA",
			"instance_type: large":                         "write one as",
		} {
			options := task.Options{Providers: config.Providers{Describe().Provider}}
			file, err := task.Parse("task.yaml", []byte("resources: {"+resources+"}"), options)
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
			offers, refusals := s.Provider.Offers(s.T.Context(), provider.Request{Resources: file.Tasks[0].Resources[0], NumNodes: 1})
			got := fmt.Sprint(refusals)
			for _, o := range offers[:min(1, len(offers))] {
				got = fmt.Sprintf("%s %s %s $%.3f", o.InstanceType, o.Accelerator, o.Region, o.HourlyCost)
			}
			if !strings.Contains(got, want) {
				t.Errorf("{%s}\n got %s\nwant %s", resources, got, want)
			}
		}
	})
}

func TestNoHostIsRentedAboveItsPlannedPrice(t *testing.T) {
	t.Parallel()
	for _, field := range []string{"dph_base", "storage_cost"} {
		subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
			s.Look(func() {
				for _, host := range s.Of("host") {
					host.Asked[field] = host.Asked[field].(float64) + 0.5
				}
			})
			resttest.WantError(t, s.Ensure(), provider.ThisOffer, "the plan said $2.179")
			if len(s.Leftovers()) > 0 {
				t.Errorf("left behind: %q", s.Leftovers())
			}
		})
	}
}

func TestABidThatIsBeatenLeavesNothing(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{UseSpot: new(true)}, func(s *resttest.Session) {
		s.Look(func() { s.Of("host")[0].Asked["outbid"] = true })
		if bid := s.Launch()["price"].(float64); bid <= 1 || bid > 1.058 || len(s.Leftovers()) != 1 {
			t.Errorf("it bid %v, and has %q", bid, s.Leftovers())
		}
		resttest.WantError(t, s.Provider.(provider.Stopper).CanStop(s.Spec.Offer), provider.TheRequest, "outbid")
	})
}

func TestAStartThatMustWaitIsWithdrawn(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		asked := s.Launch()
		if err := s.Provider.(provider.Stopper).Stop(s.T.Context(), s.Spec.Ref, nil); err != nil {
			t.Fatal(err)
		}
		s.SellOut(subject.Cheap)
		resttest.WantError(t, s.Ensure(), provider.ThisOffer, "its disk is kept")
		if asked["queued"] != nil {
			t.Error("the instance would start, and be billed, once the host has room")
		}
	})
}

func TestAnImageThatCannotStartEndsTheLaunch(t *testing.T) {
	t.Parallel()
	subject.Simulate(t, task.Resources{Image: task.Image{Container: "absent"}}, func(s *resttest.Session) {
		resttest.WantError(t, s.Ensure(), provider.TheRequest, "manifest unknown")
	})
	s := subject.Open(t, task.Resources{Image: task.Image{Container: "readonly"}})
	resttest.WantError(t, s.Ensure(), provider.TheRequest, "can write and run a program in none of")
}

func TestSettingsAndAPrivateImage(t *testing.T) {
	t.Parallel()
	const section = "create_instance_kwargs: {price: 1.5, user: root, env: -e A=b -e C=d, python_utf8: true}"
	withConfig(section).Simulate(t, task.Resources{UseSpot: new(true), Image: task.Image{Container: "team/app"}}, func(s *resttest.Session) {
		s.WantRefusal(task.Resources{Accelerator: subject.GPUs}, "without use_spot")
		s.Spec.Login = &provider.RegistryLogin{Server: "registry.test", Username: "me", Password: "two words"}
		resttest.WantError(t, s.Ensure(), provider.ThisProvider, "use a token")
		s.Spec.Login.Password = "hunter3"
		asked := s.Launch()
		s.Expect(asked, map[string]string{
			"price": "1.5", "user": "root", "env.C": "d", "python_utf8": "true",
			"image": "registry.test/team/app", "image_login": "-u me -p hunter3 registry.test",
		})
		recipes, err := s.Provider.(provider.AutostopPreparer).PrepareAutostop(s.T.Context(), s.Spec.Ref, &task.Autostop{Down: true})
		if sent := fmt.Sprint(asked, recipes, recipes[0].Proof); err != nil || strings.Contains(sent, resttest.Key) {
			t.Errorf("the host gets the account's key: %s: %v", sent, err)
		}
	})
	for section, says := range map[string]string{
		"create_instance_kwargs: {onstart_cmd: ls}": "vast.create_instance_kwargs.onstart_cmd",
		"create_instance_kwargs: {env: -p 80:80}":   "the task's ports",
		"create_instance_kwargs: {price: free}":     "a bid is from",
		"datacenter_only: true":                     "no verified host",
	} {
		subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
			s.Reconfigure(withConfig(section).Settings)
			s.WantRefusal(task.Resources{Accelerator: subject.GPUs}, says)
		})
	}
}

func TestCardsHaveSkyPilotsNames(t *testing.T) {
	t.Parallel()
	for card, want := range map[string]string{
		"H100 SXM": "H100", "A100 SXM4": "A100", "A100 PCIE": "A100", "RTX 5060 Ti": "RTX5060", "RTX 4080S": "RTX4080", "L40S": "L40S",
		"RTX 6000Ada": "RTX6000-Ada", "RTX A5000": "RTXA5000", "Tesla V100": "V100", "Q RTX 6000": "RTX6000", "RTX PRO 6000 WS": "RTXPRO6000WS",
	} {
		if cards, _ := cardsCalled(want); acceleratorOf(card) != want || !slices.Contains(cards, card) {
			t.Errorf("%s is called %s, and %s may be %q", card, acceleratorOf(card), want, cards)
		}
	}
	catalogtest.Expect(t, catalogtest.Of(t, name, subject.Prices), rules(), map[string]string{"accelerators: '24GB:2'": "RTX4090:2 FR"})
}
