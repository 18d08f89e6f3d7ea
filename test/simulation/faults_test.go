package simulation_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// fault is a mistake in production code. A simulation must report it in some words.
type fault struct {
	name           string
	edit           edit
	test, isSeenAs string
}

var faults = []fault{
	{
		"a job's cluster is not removed",
		edit{"internal/jobs/task.go", `if t.job.Pool == "" && t.mayHaveCluster {`, `if t.job.Pool == "" && !t.mayHaveCluster {`},
		"TestSimulation", "was left behind",
	},
	{
		"a replaced controller removes clusters",
		edit{"internal/jobs/run.go", "r.Records.CheckJob(ctx, r.job.ID, r.job.Epoch)", "error(nil)"},
		"TestSimulation", "was killed while it was healthy",
	},
	{
		"a failure counts as a success",
		edit{"internal/jobs/task.go", "t.end(state, v.status, v.cause)", "t.end(state, store.JobSucceeded, v.cause)"},
		"TestSimulation", "is on record as succeeded",
	},
	{
		"the store takes a replaced controller's writes",
		edit{"internal/store/managedjobs.go", "WHERE id = $1 AND epoch = $2`", "WHERE id = $1 AND epoch >= $2`"},
		"TestSimulationOnTheStore", "SaveJob gave",
	},
	{
		"failover forgets where it has been",
		edit{"internal/cluster/failover.go", "append(slices.Clip(s.c.Tried), s.c.Offer.Place)", "slices.Clip(s.c.Tried)"},
		"TestClusterSimulation", "is leaked",
	},
	{
		"a repeated submission is a new job",
		edit{"internal/cluster/jobs.go", "job, err = head.Submit(ctx, spec)", "spec.Token = rand.Text()\njob, err = head.Submit(ctx, spec)"},
		"TestClusterSimulation", "a job ran twice",
	},
	{
		"a replica is forgotten though its removal has failed",
		edit{"internal/serve/replica.go", "} else if err == nil || purge {", "} else if err == nil || !purge {"},
		"TestServiceSimulation", "is leaked",
	},
	{
		"a worker is removed without waiting for its job",
		edit{"internal/serve/replica.go", "(err != nil || busy[r.currentRecord().ID])", "(err != nil && busy[r.currentRecord().ID])"},
		"TestPoolSimulation", "in the middle of a job",
	},
}

func TestEachFaultCanStillBePlanted(t *testing.T) {
	for _, f := range faults {
		if err := (overlay{}).apply(testenv.Root(), f.edit); err != nil {
			t.Errorf("%s: %v", f.name, err)
		}
	}
}
