// Package gpus_test watches, ends and heals work on GPUs, whose driver is played by lab/nvidia-smi.
package gpus_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = 3 * time.Minute

// world is a user who has GPUs of the type H100.
type world struct {
	*testenv.User
	t *testing.T
}

// onLocal gives this machine two GPUs.
func onLocal(t *testing.T) *world {
	t.Parallel()
	user := testenv.NewUser(t)
	driver := user.Vars.ExpandHome("~/driver")
	testenv.WriteDriver(t, driver, "NVIDIA H100", "NVIDIA H100")
	user.Vars["PATH"] += ":" + driver + "/bin"
	user.Write("~/.aloft/config.yaml", "tools: {supply: false}\n")
	return &world{user, t}
}

func onLab(t *testing.T) *world {
	t.Parallel()
	_, _, image := testenv.Images()
	user := testenv.Kubernetes(t).NewUser(image)
	user.Write("~/.sky/config.yaml", "tools: {supply: false}\nkubernetes: {provision_timeout: 300}\n") // other tests may hold the GPUs
	return &world{user, t}
}

func (w *world) has(text string, patterns ...string) {
	w.t.Helper()
	testenv.Match(w.t, text, patterns...)
}

// until repeats a command, at the pace of the nodes' samples, until its output matches.
func (w *world) until(pattern string, args ...string) (output string) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(3 * time.Second) {
		if output = w.Run(args...).Output(); regexp.MustCompile("(?ms)" + pattern).MatchString(output) {
			return output
		} else if time.Now().After(deadline) {
			w.t.Fatalf("aloft %q never printed %s, but:\n%s", args, pattern, output)
		}
	}
}

// play is a line of a script that sets what the node's driver says for a field.
func play(field string, value any) string {
	return fmt.Sprintf("mkdir -p ~/.gpu; echo %v >~/.gpu/%s; ", value, field)
}
