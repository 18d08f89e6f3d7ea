package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// baseConda is the call that runs the conda in ~/miniconda3, whatever other is on PATH.
const baseConda = "base-conda"

// CondaFunction follows the name `conda` in a shell. On its first call it gives way to conda's own function,
// without which `conda activate` cannot work. Bash then passes that on to child scripts.
const CondaFunction = `() { unset -f conda; aloft_conda=$(command -v conda); aloft_conda=${aloft_conda%/*}/../etc/profile.d/conda.sh; ` +
	`if [ -f "$aloft_conda" ]; then . "$aloft_conda" || return; fi; unset aloft_conda; ` + ExportConda + `; conda "$@"; }`

// ExportConda is the shell command that passes conda's functions on to child scripts.
const ExportConda = `if [ -n "${BASH-}" ] && declare -F conda >/dev/null; then export -f conda $(compgen -A function __conda_); fi`

// stubMark is on the second line of each stub.
const stubMark = "# aloft installs conda when this is first used."

// writeCondaStubs stands in for the files that tasks name by their path, since SkyPilot installs conda there on any image.
func (n Node) writeCondaStubs() error {
	if n.Settings.Off || n.Settings.NoConda || n.find(conda) != "" || !runsCondaPackages() {
		n.removeCondaStubs()
		return nil
	}
	if n.hasConda() {
		return nil
	}
	var err error
	for _, path := range n.condaStubs() {
		text := n.agentCommand() + " " + baseConda + " --version >/dev/null && . " + shellquote.Word(path)
		if path == n.base("bin", conda) {
			text = "exec " + n.agentCommand() + " " + baseConda + ` "$@"`
		}
		err = errors.Join(err, writeStub(path, "#!/bin/sh\n"+stubMark+"\n"+text+"\n"))
	}
	return err
}

func (n Node) condaStubs() []string {
	return []string{n.base("bin", conda), n.base("bin", "activate"), n.base("etc", "profile.d", "conda.sh")}
}

func isStub(path string) bool {
	text, _ := os.ReadFile(path)
	return strings.Contains(string(text), stubMark)
}

// removeCondaStubs leaves the place free for a task that installs its own conda there.
func (n Node) removeCondaStubs() {
	if !isStub(n.base("bin", conda)) {
		return
	}
	for _, path := range append(n.condaStubs(), n.base("bin"), n.base("etc", "profile.d"), n.base("etc"), n.base()) {
		_ = os.Remove(path) // a folder that holds more stays
	}
}

// hasConda reports whether no stub is left. One that is would run itself for ever.
func (n Node) hasConda() bool {
	for _, path := range n.condaStubs() {
		if isStub(path) {
			return false
		}
	}
	return isProgram(n.base("bin", conda))
}

func (n Node) condaMirrorFile() string { return n.Dir.Path("condarc") }

// writeCondaMirror points every conda at the mirror, the image's own too. The file is private, as the address may hold a password.
func (n Node) writeCondaMirror() error {
	if n.Settings.CondaChannel == "" {
		return nil
	}
	settings := fmt.Sprintf("custom_multichannels: {conda-forge: [%q], defaults: [%[1]q]}\n", n.Settings.CondaChannel)
	return atomicfile.Write(n.condaMirrorFile(), []byte(settings), 0o600)
}

// installConda keeps the Python that the base environment has already, and what pip has put in it.
func (n Node) installConda(ctx context.Context, t tool) error {
	const settings = "channels: [conda-forge]\n"
	if err := errors.Join(os.MkdirAll(n.base(), 0o755), atomicfile.Write(n.base(".condarc"), []byte(settings), 0o600)); err != nil {
		return err
	}
	if exists(n.base("conda-meta")) {
		return n.Installer().Add(ctx, n.base(), conda)
	}
	return n.Installer().Create(ctx, n.base(), strings.Fields(t.conda)...)
}
