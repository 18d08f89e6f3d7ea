package hosting

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

const (
	dockerTimeout = 2 * time.Minute
	pullTimeout   = time.Hour
)

// docker runs a command that should be brief, and returns its output.
func docker(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stdin = stdin
	return output(cmd)
}

// output runs a command. Its error is what the command said.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		said, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n\nUsage:")
		return "", errors.New(cmp.Or(strings.TrimPrefix(said, "Error response from daemon: "), strings.TrimSpace(string(out)), err.Error()))
	}
	return string(out), nil
}

func says(err error, words ...string) bool {
	for _, word := range words {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), word) {
			return true
		}
	}
	return false
}

func dockerProblem(ctx context.Context) string {
	if _, err := exec.LookPath("docker"); err != nil {
		return "docker is not installed"
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	_, err := docker(ctx, nil, "version", "--format", "{{.Server.Version}}")
	switch {
	case err == nil:
		return ""
	case says(err, "permission denied"):
		return fmt.Sprintf("%s may not use docker; allow it there with `sudo usermod -aG docker %[1]s`", os.Getenv("USER"))
	case says(err, "cannot connect"):
		return "docker's daemon is not running"
	}
	return "docker does not answer: " + err.Error()
}

// pull fetches an image that the host lacks. It also looks for a newer `latest`,
// but uses the host's copy if that fails.
func pull(ctx context.Context, image string, login *wire.RegistryAuth, scratch string) error {
	_, missing := docker(ctx, nil, "image", "inspect", "--format", "{{.Id}}", "--", image)
	if _, tag, _ := strings.Cut(path.Base(image), ":"); missing == nil && tag != "" && tag != "latest" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", "pull", "--quiet", "--", image)
	if login != nil {
		forget, err := authorise(ctx, cmd, *login, scratch)
		if err != nil {
			return fmt.Errorf("preparing the registry's login: %w", err)
		}
		defer forget()
	}
	_, err := output(cmd)
	if err == nil || missing == nil {
		return nil
	}
	failure := &wire.HostFailure{Message: fmt.Sprintf("pulling %s: %v", image, err)}
	switch {
	case says(err, "unauthorized", "denied", "no basic auth", "authentication"):
		failure.OfRequest = true
		failure.Message += "\nCheck the image's name; a private registry needs " +
			"SKYPILOT_DOCKER_USERNAME, SKYPILOT_DOCKER_PASSWORD and SKYPILOT_DOCKER_SERVER under secrets"
	case says(err, "manifest unknown", "not found", "invalid reference"):
		failure.OfRequest = true
	}
	return failure
}

// authorise gives one docker command a configuration of its own. The file that
// holds the password has no name, so it goes with this process however that ends.
func authorise(ctx context.Context, cmd *exec.Cmd, login wire.RegistryAuth, scratch string) (forget func(), err error) {
	type entry struct {
		Auth string `json:"auth"`
	}
	server, _, _ := strings.Cut(login.Server, "/")
	if server == "" || strings.HasSuffix(server, "docker.io") {
		server = "https://index.docker.io/v1/"
	}
	text, _ := json.Marshal(map[string]map[string]entry{"auths": { // strings always encode
		server: {base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))},
	}})

	dir, err := os.MkdirTemp(scratch, "login")
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "aloft")
	if err != nil {
		return nil, err
	}
	forget = func() { _, _ = file.Close(), os.RemoveAll(dir) }
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(text)
	}
	if err = errors.Join(err, os.Symlink("/proc/self/fd/0", filepath.Join(dir, "config.json"))); err != nil {
		forget()
		return nil, err
	}
	cmd.Stdin, cmd.Env = file, append(os.Environ(), "DOCKER_CONFIG="+dir)
	// The login's own configuration may be what names the daemon.
	if daemon, err := docker(ctx, nil, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"); err == nil {
		cmd.Env = append(cmd.Env, "DOCKER_CONTEXT=", "DOCKER_HOST="+strings.TrimSpace(daemon))
	}
	return forget, nil
}
