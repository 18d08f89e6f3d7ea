package vmtest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// Subject is a cloud with a fake API.
type Subject struct {
	// Name is as `infra` spells it.
	Name string
	// Prices is a vms.csv in which Resources, or else the default machine, is sold in Cheap and, for more, in Dear.
	// A cloud with one region has no Dear.
	Prices      string
	Cheap, Dear string
	// GPUs is the value of --gpus, for a cloud that sells nothing without.
	GPUs task.Accelerator
	// Config is YAML to add to the user's config, and Settings the same as the provider sees it.
	Config   string
	Settings config.Settings
	// These say what the cloud can do.
	OneNode, Stops, OpensPorts bool
	// NoArbiter means that the cloud keeps neither labels nor SSH keys, and so cannot decide between two launches of one name.
	NoArbiter bool

	// New makes the provider for the tests that run it in this process.
	New provider.Factory
	// NewFake serves the API with w.Serve, and gives w.User its credentials and endpoint.
	NewFake func(t *testing.T, w *World) Fake
}

// Fake is a cloud's API, as its tests look behind it.
type Fake interface {
	// Leftovers lists every object that exists and that is not the account's own, by a text that includes its name.
	Leftovers() []string
	// Running counts the machines that are on.
	Running() int
	// Lose removes the machine of that name, as if someone else had.
	Lose(name string)
	// SellOut makes creates in a region fail for lack of capacity.
	SellOut(region string)
	// IsCreate reports whether a request asks for a machine. It must leave the body readable.
	IsCreate(*http.Request) bool
}

// Setup makes a world with the subject's fake in it.
func (s Subject) Setup(t *testing.T) (*World, Fake) {
	t.Helper()
	w := NewWorld(t, s.Name, s.Prices)
	w.User.Write("~/.aloft/config.yaml", "tools: {supply: false}\n"+s.Config)
	return w, s.NewFake(t, w)
}

// Loaded is the config of a user who has a section for the cloud.
func (s Subject) Loaded() *config.Config {
	return &config.Config{Clouds: map[string]config.Cloud{s.Name: {}}, Settings: map[string]config.Settings{s.Name: s.Settings}}
}

// Launch is the arguments of a launch on the subject, to which a test adds its own.
func (s Subject) Launch(cluster string, more ...string) []string {
	args := []string{"launch", "-y", "-c", cluster}
	if !slices.Contains(more, "--infra") {
		args = append(args, "--infra", s.Name)
	}
	if s.GPUs.Count > 0 {
		args = append(args, "--gpus", s.GPUs.String())
	}
	return append(args, more...)
}

// Run runs the conformance suite in this process, and the scenarios with the real command.
func Run(t *testing.T, s Subject) {
	t.Run("Conformance", func(t *testing.T) {
		t.Parallel()
		providertest.Run(t, s.conformance)
	})
	for name, test := range map[string]func(*scenario){
		"Life":   (*scenario).life,
		"Faults": (*scenario).faults,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, fake := s.Setup(t)
			test(&scenario{Subject: s, t: t, w: w, user: w.User, fake: fake})
		})
	}
}

func (s Subject) conformance(t *testing.T) providertest.Subject {
	w, fake := s.Setup(t)
	env := w.Env(s.Loaded())
	var rival provider.Provider
	if !s.NoArbiter {
		other, seed := env, wire.NewKey()
		other.LoginSeed = func(context.Context) ([]byte, error) { return seed, nil }
		rival = s.New(other)
	}
	return providertest.Subject{
		Provider: s.New(env), Rival: rival,
		Resources: task.Resources{Accelerator: s.GPUs}, OneNode: s.OneNode,
		LoseNode: func(_ *testing.T, ref provider.Ref, node provider.Node) { fake.Lose(vm.MachineName(ref, node.Index)) },
		Leftovers: func(_ *testing.T, ref provider.Ref) []string {
			return slices.DeleteFunc(fake.Leftovers(), func(object string) bool { return !strings.Contains(object, ref.CloudName) })
		},
	}
}

// Cluster is what `status -o json` says of a cluster.
type Cluster struct {
	Name, Status, Region string
	Autostop             int
	HourlyCost           float64 `json:"hourly_cost"`
	TotalCost            float64 `json:"total_cost"`
}

// Status refreshes the user's clusters, of which there may be one, and returns it.
func (w *World) Status() Cluster {
	w.t.Helper()
	var clusters []Cluster
	if err := json.Unmarshal([]byte(w.User.Must("status", "-r", "-o", "json")), &clusters); err != nil || len(clusters) > 1 {
		w.t.Fatalf("status gave %+v, %v", clusters, err)
	}
	return append(clusters, Cluster{Status: "gone"})[0]
}

// Want fails the test unless some output has all the parts.
func Want(t testing.TB, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Fatalf("want %q in:\n%s", part, output)
		}
	}
}

// AwaitRunning waits until a fake has that many machines on.
func AwaitRunning(t testing.TB, fake Fake, count int) {
	t.Helper()
	testenv.Eventually(t, 2*time.Minute, func() error {
		if got := fake.Running(); got != count {
			return fmt.Errorf("%d machines are on, want %d", got, count)
		}
		return nil
	})
}

type scenario struct {
	Subject
	t    *testing.T
	w    *World
	user *testenv.User
	fake Fake
}

func (s *scenario) wantStatus(status string) Cluster {
	s.t.Helper()
	c := s.w.Status()
	if c.Status != status {
		s.t.Fatalf("the cluster is %s, want %s:\n%s", c.Status, status, s.user.Run("status").Output())
	}
	return c
}

func (s *scenario) wantNothingLeft() {
	s.t.Helper()
	if left := s.fake.Leftovers(); len(left) > 0 {
		s.t.Fatalf("left behind: %q", left)
	}
}

// life takes a cluster from its launch to the end that its own agents give it.
func (s *scenario) life() {
	nodes := 2
	if s.OneNode {
		nodes = 1
	}
	Want(s.t, s.user.Must("check", s.Name), "enabled")
	args := s.Launch("dev", "--num-nodes", fmt.Sprint(nodes))
	if s.OpensPorts {
		args = append(args, "--ports", "8080")
	}
	Want(s.t, s.user.Must(append(args, "echo kept >~/file; echo rank $SKYPILOT_NODE_RANK")...), "rank 0", fmt.Sprint("rank ", nodes-1))
	if uploads := s.w.uploads(); uploads != 1 {
		s.t.Errorf("the launch sent as much as %d agents", uploads)
	}
	if c := s.wantStatus("UP"); c.Region != s.Cheap || c.HourlyCost <= 0 || c.TotalCost <= 0 {
		s.t.Fatalf("got %+v, want it in %s and with a cost", c, s.Cheap)
	}
	Want(s.t, s.user.Run("status", "-r", "--debug").Stderr, " http://", "< 200 OK", "> ssh ")
	if s.OpensPorts {
		Want(s.t, s.user.Must("status", "dev", "--endpoint", "8080"), strings.TrimSpace(s.user.Must("status", "dev", "--ip"))+":")
	}
	if s.Stops {
		s.stopAndStart(nodes)
	} else {
		Want(s.t, s.user.Run("stop", "-y", "dev").Stderr, "not stopped", "aloft down dev")
		Want(s.t, s.user.Must("exec", "dev", "cat ~/file"), "kept")
	}

	s.user.Must("autostop", "-y", "dev", "-i", "0", "--down")
	AwaitRunning(s.t, s.fake, 0)
	s.wantStatus("gone")
	s.wantNothingLeft()
	Want(s.t, s.user.Must("cost-report"), "dev", "TERMINATED")
}

func (s *scenario) stopAndStart(nodes int) {
	s.user.Must("stop", "-y", "dev")
	if on := s.fake.Running(); on != 0 {
		s.t.Fatalf("stop returned with %d machines on", on)
	}
	Want(s.t, s.user.Run("exec", "dev", "true").Stderr, "aloft start dev")
	s.user.Must("start", "-y", "dev")

	s.user.Must("autostop", "-y", "dev", "-i", "0")
	AwaitRunning(s.t, s.fake, 0)
	s.wantStatus("STOPPED")
	s.user.Must("start", "-y", "dev")
	if out := s.user.Must("exec", "dev", "--num-nodes", fmt.Sprint(nodes), "cat ~/file"); strings.Count(out, "kept") != nodes {
		s.t.Fatalf("not every node kept its disk:\n%s", out)
	}
	if c := s.wantStatus("UP"); c.Autostop != -1 {
		s.t.Fatalf("it would stop again at once: %+v", c)
	}
}

func (s *scenario) sellOut() {
	s.fake.SellOut(s.Cheap)
	Want(s.t, s.user.Run(s.Launch("dev", "--infra", s.Name+"/"+s.Cheap)...).Stderr, "left nothing behind", s.Cheap)
	s.wantNothingLeft()
}

// faults meets a sold-out region, a lost reply and an API that is down, and must end with nothing left.
func (s *scenario) faults() {
	if s.Dear == "" {
		s.Dear = s.Cheap
		defer s.sellOut()
	} else {
		s.sellOut()
	}
	s.user.Must(s.Launch("dev")...)
	if c := s.wantStatus("UP"); c.Region != s.Dear {
		s.t.Fatalf("it is in %s, want %s", c.Region, s.Dear)
	}

	s.w.SetDown(true)
	if down := s.user.Run("down", "-y", "dev"); down.Code == 0 {
		s.t.Fatalf("down succeeded without an answer:\n%s", down.Output())
	}
	s.wantStatus("INIT")
	s.w.SetDown(false)
	s.user.Must("down", "-y", "dev")
	s.wantNothingLeft()

	s.w.LoseReply(s.fake.IsCreate)
	s.user.Must(s.Launch("dev", "--infra", s.Name+"/"+s.Dear)...)
	if on := s.fake.Running(); on != 1 || s.w.loseReply.Load() != nil {
		s.t.Fatalf("after a lost reply %d machines are on, want 1; or no request was taken for a create", on)
	}
	s.user.Must("down", "-y", "dev")
	s.wantNothingLeft()
}
