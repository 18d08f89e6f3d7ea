package local_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/local"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestConformance(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Subject {
		env := testenv.NewUser(t).ProviderEnv(&config.Config{})
		dir := func(ref provider.Ref) string { return filepath.Join(env.StateDir, "local", ref.CloudName) }
		return providertest.Subject{
			Provider: local.New(env),
			LoseNode: func(t *testing.T, ref provider.Ref, node provider.Node) {
				if err := os.RemoveAll(filepath.Join(dir(ref), wire.NodeName(node.Index))); err != nil {
					t.Fatal(err)
				}
			},
			Leftovers: func(_ *testing.T, ref provider.Ref) []string {
				left, _ := filepath.Glob(dir(ref))
				return append(left, testenv.Processes(dir(ref))...)
			},
		}
	})
}
