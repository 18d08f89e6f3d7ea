package slurm_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

func specIn(t *testing.T, p provider.Provider, partition, name string) provider.Spec {
	req := provider.Request{Resources: task.Resources{Zone: partition}, NumNodes: 1}
	offers, refusals := p.Offers(t.Context(), req)
	if len(offers) != 1 {
		t.Fatalf("got %+v and %+v", offers, refusals)
	}
	ref := provider.Ref{Place: offers[0].Place, Name: name, CloudName: name, Launch: "launch"}
	t.Cleanup(func() {
		if err := p.Terminate(context.Background(), ref, nil); err != nil {
			t.Error(err)
		}
	})
	return provider.Spec{Ref: ref, Offer: offers[0], Request: req, KeepsPlace: true}
}

func TestWaitingInTheQueue(t *testing.T) {
	account := newAccount(t)
	spare := account.Spare()
	user := account.NewUser()
	account.Write(".profile", "export ALOFT_SLURM_PATIENCE=1\n")
	descriptor := slurm.Describe()
	newProvider := func() provider.Provider { return descriptor.New(user.ProviderEnv(&config.Config{})) }
	spare.Fill()

	const jobs = 12
	var specs []provider.Spec
	var queued atomic.Int32
	var places sync.Map
	var waiting sync.WaitGroup
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	for i := range jobs {
		spec := specIn(t, newProvider(), spare.Name, fmt.Sprint("job", i))
		spec.Queued = func() { queued.Add(1) }
		specs = append(specs, spec)
		waiting.Go(func() { _, _ = newProvider().Ensure(ctx, spec, func(e event.Event) { places.Store(e.Text, nil) }) })
	}
	told := func() string {
		said := fmt.Sprint(queued.Load(), " ")
		places.Range(func(text, _ any) bool {
			said += text.(string) + "; "
			return true
		})
		return said
	}
	await(t, fmt.Sprintf(`^%d .*pending \(\w+\), %d ahead`, jobs, jobs-1), told)
	before := account.Calls()
	time.Sleep(5 * time.Second)
	if calls := account.Calls() - before; calls > 4 {
		t.Errorf("%d waiting jobs made %d calls to Slurm in five seconds", jobs, calls)
	}
	await(t, `pending \(Resources\), 0 ahead, expected to start at \d\d:\d\d`, told)
	leave()
	waiting.Wait()
	for _, spec := range specs[2:] {
		waiting.Go(func() { _ = newProvider().Terminate(t.Context(), spec.Ref, nil) })
	}
	waiting.Wait()

	// A launch that may not wait that long says why, and goes on to the next partition under the same name.
	// Other tests use that partition, so it may not start a job at once either.
	failover := user.Run("launch", "-y", "-c", "dev", "--config", "slurm.provision_timeout=10", user.Write("task.yaml",
		"{resources: {ordered: [{infra: "+spare.Infra+"}, {infra: slurm/lab/short}]}, run: echo in $SLURM_JOB_PARTITION}"))
	testenv.Match(t, failover.Output(), `still pending \(\w+\) after 10s`, `\) in short$`)
	user.Must("down", "-y", "dev")

	// Another process takes the place of one job up. Nobody comes for the other, which gives its node back.
	kept := strings.Join(account.Jobs(), "\n")
	other := slurm.Describe().New(user.ProviderEnv(&config.Config{}))
	specs[0].Queued = spare.Free
	nodes, err := other.Ensure(t.Context(), specs[0], nil)
	if err != nil {
		t.Fatal(err)
	}
	id, _, _ := strings.Cut(nodes[0].Instance, ".")
	testenv.Match(t, kept, "^"+id+" PENDING .* aloft-job0$")
	awaitNoJobs(t, account)
	if found, err := other.Inspect(t.Context(), specs[1].Ref); err != nil || !strings.Contains(fmt.Sprint(found.Causes), "no client came") {
		t.Errorf("got %+v, %v", found, err)
	}
}
