package slurm_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// A task that srun has started must have time to save, and has not finished when it then exits with 0.
func TestNoticeReachesTheTasksOfSrun(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]string{
		"time limit": "--batch --signal=USR1",
		// This is what a partition with a GraceTime sends: a signal to the steps, and none to the batch script.
		"preemption": "--signal=TERM",
	} {
		t.Run(name, func(t *testing.T) {
			account := newAccount(t)
			user := account.NewUser()
			train := account.Write("train", `#!/bin/bash
cd "$ALOFT_LOGIN_HOME"
trap 'trap "" TERM; sleep 1; echo saved >>story; exit 0' TERM
echo began >>story
while :; do sleep 600 & wait; done`)
			user.Must("launch", "-y", "-d", "-c", "dev", "--infra", "slurm/lab/short", "srun "+train)
			await(t, `began`, func() string { return account.Run("cat story || :") })
			await(t, `aloft-notice`, func() string { return account.Run("squeue --me --steps -ho %j") })
			account.Run("scancel " + signal + " $(squeue --me -ho %i)")
			awaitNoJobs(t, account)
			if story := strings.Fields(account.Run("cat story")); len(story) != 2 {
				t.Errorf("the task wrote %q", story)
			}
			testenv.Match(t, account.Run("cat aloft-clusters/dev/*/head/sky_logs/*/run.log"), `run was stopped.*the node is shutting down`)
		})
	}
}
