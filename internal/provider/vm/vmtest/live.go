package vmtest

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// Live runs the conformance suite on a real account, at its owner's cost, if ALOFT_TEST_LIVE names the cloud.
// ALOFT_TEST_LIVE_TYPE and ALOFT_TEST_LIVE_REGION pick the machine.
func Live(t *testing.T, cloud string, newProvider provider.Factory) {
	vars := environ.Parse(os.Environ())
	if !slices.Contains(strings.Split(vars["ALOFT_TEST_LIVE"], ","), cloud) {
		t.Skip("ALOFT_TEST_LIVE=" + cloud + " runs this on your own account")
	}
	seed := wire.NewKey()
	providertest.Run(t, func(t *testing.T) providertest.Subject {
		p := newProvider(provider.Env{
			Config: &config.Config{}, Vars: vars, StateDir: t.TempDir(), Agents: testenv.Agents(t),
			LoginSeed: func(context.Context) ([]byte, error) { return seed, nil },
		})
		api := p.(*vm.Provider).Cloud()
		machines := func(ref provider.Ref, fits func(vm.Machine) bool) []vm.Machine {
			time.Sleep(time.Second) // the suite asks in a loop
			listed, err := api.List(context.Background(), ref.Place, vm.Label(ref))
			if err != nil {
				t.Fatal(err)
			}
			return slices.DeleteFunc(listed, func(m vm.Machine) bool { return m.State == vm.Gone || !fits(m) })
		}
		return providertest.Subject{
			Provider: p, OneNode: api.Facts().OneNode,
			Resources: task.Resources{InstanceType: vars["ALOFT_TEST_LIVE_TYPE"], Region: vars["ALOFT_TEST_LIVE_REGION"]},
			LoseNode: func(t *testing.T, ref provider.Ref, node provider.Node) {
				isNode := func(m vm.Machine) bool { return m.ID == node.ID }
				if err := api.Delete(t.Context(), ref, machines(ref, isNode)[0]); err != nil {
					t.Fatal(err)
				}
				for len(machines(ref, isNode)) > 0 && t.Context().Err() == nil {
					t.Log("waiting for the machine to go")
				}
			},
			Leftovers: func(_ *testing.T, ref provider.Ref) (names []string) {
				for _, m := range machines(ref, func(m vm.Machine) bool { of, _, _ := vm.ParseName(m.Name); return of == ref.CloudName }) {
					names = append(names, m.Name)
				}
				return names
			},
		}
	})
}
