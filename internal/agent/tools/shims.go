package tools

import (
	"embed"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/shellquote"
)

//go:embed scripts
var scripts embed.FS

// Prepare writes the shims and links that the node's settings call for. It runs no program, since a launch waits for it.
func (n Node) Prepare() {
	failures, _ := filepath.Glob(n.own("*" + failureSuffix)) // the settings may have mended their cause
	for _, failure := range failures {
		_ = os.Remove(failure)
	}
	if packages := n.Installer().Packages(); !exists(packages) {
		_ = os.Remove(packages) // it may be a link to a folder that a task has deleted
	}
	err := errors.Join(n.LinkCaches(), n.writeCondaStubs(), n.writeCondaMirror())
	if !n.Settings.Off {
		err = errors.Join(err, n.writeShims(), n.writeAptShims(), n.writePipStub(), n.pinBasePython(), n.writeRayScripts())
	}
	if err != nil { // part of the home may be read-only, and most jobs need none of this
		slog.Error("preparing to supply tools", "error", err)
	}
}

// agentCommand is the shell command that runs Main.
func (n Node) agentCommand() string { return shellquote.Join(n.agentArgs()...) }

// agentArgs names the home, since a caller may have changed HOME.
func (n Node) agentArgs() []string { return []string{n.Dir.Binary(), Command, string(n.Dir), n.Home} }

// writeShims gives a shim only to what could be installed, so that `command -v` stays true.
func (n Node) writeShims() error {
	// One script serves every name, as a link is the cheapest file to make.
	script := filepath.Join(n.shims(), ".shim")
	err := errors.Join(os.MkdirAll(n.shims(), 0o755), writeProgram(script, "#!/bin/sh\nexec "+n.agentCommand()+` "${0##*/}" "$@"`+"\n"))
	system := n.systemInstaller()
	for _, t := range catalog() {
		available := t.name != conda && len(n.sources(t, system)) > 0 // conda has stubs where it will be
		for command := range strings.FieldsSeq(t.commands) {
			shim := filepath.Join(n.shims(), command)
			if !available {
				_ = os.Remove(shim)
			} else {
				err = errors.Join(err, link(".shim", shim))
			}
		}
	}
	if os.Getuid() == 0 {
		err = errors.Join(err, writeScript("sudo", n.shims()))
	}
	return err
}

func (n Node) writeRayScripts() error {
	dir := filepath.Join(n.Home, "sky_templates", "ray")
	if exists(filepath.Join(dir, "stop_cluster")) {
		return nil
	}
	return errors.Join(os.MkdirAll(dir, 0o755), writeScript("start_cluster", dir), writeScript("stop_cluster", dir))
}

func writeScript(name, dir string) error {
	text, err := scripts.ReadFile("scripts/" + name)
	if err != nil {
		return err
	}
	return writeProgram(filepath.Join(dir, name), string(text))
}

func writeProgram(path, text string) error { return atomicfile.Write(path, []byte(text), 0o755) }

// writeStub writes a file that stands in until the real one is installed.
func writeStub(path, text string) error {
	if exists(path) {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), writeProgram(path, text))
}
