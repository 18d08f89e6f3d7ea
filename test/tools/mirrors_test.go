// Package tools_test runs real tasks on real images, with real packages from mirrors inside the lab.
package tools_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	debian = "lab.test/debian:1"
	// debianWithPython runs as user 1000, and has python3 but no pip.
	debianWithPython = "lab.test/debian-python:1"
	// standIn is built as SkyPilot's default image is.
	standIn = "lab.test/default:1"
)

// wheel is a Python package named greeting.
func wheel() string {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	for name, text := range map[string]string{
		"greeting.py":                     "TEXT = 'hello from the wheel'\n",
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	} {
		file, _ := zipper.Create(name)
		_, _ = file.Write([]byte(text))
	}
	_ = zipper.Close()
	return archive.String()
}

type mirroredUser struct {
	*testenv.User
	t *testing.T
}

// withMirrors makes a user whose config names a conda channel and a Python index that are served inside the lab.
func withMirrors(t *testing.T, image string) mirroredUser {
	t.Parallel()
	mirror := testenv.Mirror(t)
	user := testenv.Kubernetes(t).NewUser(image)
	user.Write("www/simple/greeting/greeting-1.0-py3-none-any.whl", wheel())
	user.Write("www/simple/greeting/index.html", `<a href="greeting-1.0-py3-none-any.whl">greeting-1.0-py3-none-any.whl</a>`)
	mamba, err := os.ReadFile(filepath.Join(mirror, "conda", "micromamba"))
	for _, name := range []string{"conda", "simple/setuptools"} {
		err = errors.Join(err, os.Symlink(filepath.Join(mirror, name), filepath.Join(user.Dir, "www", name)))
	}
	if err != nil {
		t.Fatal(err)
	}

	u, address := mirroredUser{user, t}, labAddress()
	u.serve(address, "requests", "busybox", "httpd", "-f", "-vv", "-p", address, "-h", "www")
	user.Write(".sky.yaml", fmt.Sprintf(`tools:
  conda_channel: http://%s/conda
  micromamba_url: "http://%[1]s/conda/micromamba#sha256=%x"
  pip_index_url: http://%[1]s/simple
`, address, sha256.Sum256(mamba)))
	return u
}

func labAddress() string { return fmt.Sprint("10.89.0.1:", 20000+rand.IntN(9000)) }

// serve runs a server where pods can reach it, and keeps its messages in a file.
func (u mirroredUser) serve(address, log string, command ...string) {
	server := u.ProgramUntil(u.t.Context(), testenv.Kubelab(), append([]string{"exec"}, command...)...)
	var err error
	if server.Stderr, err = os.Create(filepath.Join(u.Dir, log)); err == nil {
		err = server.Start()
	}
	if err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { _ = server.Wait() })
	host, port, _ := strings.Cut(address, ":")
	testenv.Eventually(u.t, time.Minute, func() error {
		return u.Program(testenv.Kubelab(), "exec", "busybox", "nc", host, port, "-e", "true").Run()
	})
}

func (u mirroredUser) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(u.Dir, name))
	return string(text)
}

// downloads counts the requests that the mirrors have had.
func (u mirroredUser) downloads() int { return strings.Count(u.read("requests"), "url:") }

func (u mirroredUser) wantAll(output string, wanted ...string) {
	u.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			u.t.Fatalf("the output lacks %q:\n%s", want, output)
		}
	}
}
