// Package python_test runs the SDK's tests against the installed wheel, and gives them the lab and a team's server.
// `make test-python` runs it. PYTEST_ADDOPTS picks tests.
package python_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTheInstalledWheel(t *testing.T) {
	// The stand-in for SkyPilot must bring aloft with it.
	venv := testenv.NewVenv(t, "skypilot")
	for _, path := range []string{"python/tests", "python/pyproject.toml", "docs/python.md"} {
		venv.Copy(filepath.Join(testenv.Root(), path), filepath.Base(path))
	}
	lab := testenv.Kubernetes(t)
	image, _, _ := testenv.Images()
	server := lab.NewUser(image).StartAPIServer()
	token := func(name, role string) string {
		server.Admin.Must("api", "users", "add", name, "--role", role)
		return strings.TrimSpace(server.Admin.Must("api", "tokens", "create", "--user", name))
	}
	venv.Vars = venv.Vars.With(map[string]string{
		"CI": "true", "PYTEST_ADDOPTS": os.Getenv("PYTEST_ADDOPTS"), "ALOFT_TEST_INSTALLED": "true",
		"ALOFT_TEST_MANUAL": filepath.Join(venv.Dir, "python.md"), "ALOFT_TEST_IMAGE": image,
		"ALOFT_TEST_KUBECONFIG": venv.Copy(lab.Kubeconfig, "kubeconfig"), "ALOFT_TEST_ENDPOINT": server.Endpoint,
		"ALOFT_TEST_USER_TOKEN": token("ann", "user"), "ALOFT_TEST_VIEWER_TOKEN": token("vic", "viewer"),
	})
	t.Log(venv.Must(venv.Python, "-m", "pytest", "-q", "--tb=short", "--basetemp=tmp", "--durations=5", "-p", "no:cacheprovider"))
}
