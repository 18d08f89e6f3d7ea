package slurm_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/provider/slurm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	account := testenv.Slurm(t)
	own, rival := account.NewUser(), account.NewUser()
	owns, rivals := slurm.Describe(), slurm.Describe()
	providertest.Run(t, func(*testing.T) providertest.Subject {
		return providertest.Subject{
			Provider: owns.New(own.ProviderEnv(&config.Config{})), Rival: rivals.New(rival.ProviderEnv(&config.Config{})),
			Resources: task.Resources{Zone: "short"}, AllOrNothing: true,
			// Only the node's agent is killed, and that must end the whole allocation.
			LoseNode: func(t *testing.T, ref provider.Ref, node provider.Node) {
				job, _, _ := strings.Cut(node.Instance, ".")
				const kill = "srun --overlap --jobid=%s -N1 -n1 -w %s pkill -KILL -f 'container-init /tmp/aloft-%[1]s[.]' || :"
				account.Run(fmt.Sprintf(kill, job, node.ID))
				testenv.Eventually(t, time.Minute, func() error {
					if jobs := strings.Join(account.Jobs(), "\n"); strings.Contains(jobs, ref.CloudName) {
						return errors.New(jobs)
					}
					return nil
				})
			},
			Leftovers: func(_ *testing.T, ref provider.Ref) []string { return account.Leftovers(ref.CloudName) },
		}
	})
}
