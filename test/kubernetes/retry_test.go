package kubernetes_test

import (
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/tools/clientcmd/api"
)

func TestRetryUntilUpWaitsForAContextThatDoesNotAnswer(t *testing.T) {
	w := newWorld(t)
	closed := httptest.NewServer(nil)
	closed.Close()
	w.addContext("away", func(c *api.Cluster, _ *api.AuthInfo) { c.Server = closed.URL })
	w.Write(".sky.yaml", "kubernetes: {allowed_contexts: [away]}")
	w.StartAPIServer("--single-user")
	w.Must("launch", "-y", "-c", "c", "--infra", "k8s", "--retry-until-up", "--async", "true")
	w.until("No place has room; trying again", "logs", "c", "--provision")
	w.has(w.Run("down", "-y", "c").Output(), "any launch of it has been cancelled")
}
