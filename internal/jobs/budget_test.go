package jobs

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

func TestTheTimeToSaveEndsWithTheBudget(t *testing.T) {
	for funded, want := range map[time.Duration]time.Duration{time.Hour: 10 * time.Minute, 4 * time.Minute: 3 * time.Minute} {
		if got := (AttemptSpec{FundedUntil: time.Now().Add(funded)}).fundedGrace(10 * time.Minute); got.Round(time.Minute) != want {
			t.Errorf("with money for %s, it gets %s", funded, got)
		}
	}
}

func TestATaskOfAGroupPaysForItsOwnMachinesOnly(t *testing.T) {
	job := &store.ManagedJob{Group: true, Tasks: make([]store.JobTask, 2)}
	job.Tasks[0].Rules.Budget, job.Tasks[1].Rules.Budget = 1, 1
	ways := []Way{{Parts: []Part{{Task: 0, Nodes: 2, HourlyCost: 100}, {Task: 1, Nodes: 1, HourlyCost: 0.1}}}}
	for i, task := range newRun(&Controller{}, job).tasks {
		if _, err := task.affordableWays(ways); (err == nil) != (i == 1) {
			t.Errorf("task %d: %v", i, err)
		}
	}
}
