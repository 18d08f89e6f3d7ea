package kubernetes_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

var _ interface {
	provider.Discoverer
	provider.PortOpener
	provider.AutodownPreparer
	provider.GPULister
	provider.GPULabeller
	provider.ClusterLister
	provider.VolumeManager
} = (*kubernetes.Provider)(nil)

func TestConformance(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Subject {
		cluster := testenv.Kubernetes(t)
		image, _, _ := testenv.Images()
		return providertest.Subject{
			Provider:  kubernetes.New(cluster.NewUser(image).ProviderEnv(&config.Config{})),
			Rival:     kubernetes.New(cluster.NewUser(image).ProviderEnv(&config.Config{})),
			Resources: task.Resources{Image: task.Image{Container: image}},
			LoseNode: func(_ *testing.T, _ provider.Ref, node provider.Node) {
				cluster.Kubectl("delete", "pod", node.ID, "--now")
			},
			Leftovers: func(_ *testing.T, ref provider.Ref) []string {
				return slices.DeleteFunc(cluster.Leftovers(), func(name string) bool { return !strings.Contains(name, "/"+ref.CloudName) })
			},
		}
	})
}
