package tools

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/dotfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/tool/mamba"
	"github.com/aloft-run/aloft/internal/wire"
)

//go:embed scripts
var scripts embed.FS

const (
	supplyTimeout = 30 * time.Minute
	// basePython is the version that SkyPilot gives, and so that its task files were written for.
	basePython = "python=3.10"
)

// Node is where tools go. It works in the environment of the script that needs them.
type Node struct {
	Home string
	// Own stands in for Home where that may be shared, as what is supplied depends on each node's image.
	Own string
	// Cache holds downloads, and may be shared by the nodes of one machine.
	Cache    string
	Settings wire.Tools
	// Log is told what is done.
	Log io.Writer
}

// Path lists the folders of supplied tools, for the end of PATH.
func Path(home, own string) []string {
	n := Node{Home: home, Own: own}
	return []string{n.own("bin"), filepath.Join(n.base(), "bin"), filepath.Join(home, ".local", "bin")}
}

// Installer downloads by the node's settings.
func (n Node) Installer() mamba.Installer {
	return mamba.Installer{Cache: n.Cache, Off: n.Settings.Off, Channel: n.Settings.CondaChannel, URL: n.Settings.MicromambaURL}
}

func (n Node) own(names ...string) string {
	return filepath.Join(append([]string{cmp.Or(n.Own, n.Home), ".aloft-tools"}, names...)...)
}

// shared is for the files that guard the base environment, which all the nodes with one home use.
func (n Node) shared(name string) string { return filepath.Join(n.Home, ".aloft-tools", name) }

// base is conda's base environment, where task files look for it.
func (n Node) base() string { return filepath.Join(n.Home, "miniconda3") }

func (n Node) say(format string, args ...any) {
	_, _ = fmt.Fprintf(n.Log, "aloft: "+format+"\n", args...)
}

// Supply gives the node those of the tools that it lacks. A failure is only
// reported: the script may not reach the line that needs the tool.
func (n Node) Supply(ctx context.Context, needed []string) {
	missing := slices.DeleteFunc(slices.Clone(needed), n.has)
	if len(missing) == 0 {
		return
	}
	if n.Settings.Off {
		n.say("the script calls %s, which this node lacks; tools.supply is off", strings.Join(missing, ", "))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, supplyTimeout)
	defer cancel()
	err := errors.Join(os.MkdirAll(n.own("bin"), 0o755), os.MkdirAll(n.shared("."), 0o755), os.MkdirAll(n.Cache, 0o755))
	var lock *os.File
	if err == nil {
		lock, err = filelock.Acquire(ctx, n.shared("lock"))
	}
	if err != nil {
		n.say("could not supply %s: %v", strings.Join(missing, ", "), err)
		return
	}
	defer lock.Close()

	// Sorted, so conda comes before the pip and python that it brings.
	for _, tool := range missing {
		if n.has(tool) {
			continue
		}
		if err := n.supply(ctx, tool); err != nil {
			n.say("could not supply %s: %v", tool, err)
			n.say("use an image that has it, or name mirrors under `tools` in the config")
			if _, unreachable := errors.AsType[*mamba.DownloadError](err); unreachable {
				n.Settings.Off = true // the other downloads would only wait as long again
			}
		}
	}
}

// has reports whether the script will find a tool. What is in the base
// environment counts only if that was installed to the end.
func (n Node) has(tool string) bool {
	if tool == ray {
		_, err := os.Stat(filepath.Join(n.Home, "sky_templates", "ray", "stop_cluster"))
		return err == nil
	}
	path, err := exec.LookPath(tool)
	if err != nil {
		return false
	}
	if !strings.HasPrefix(path, n.base()+"/") {
		return true
	}
	_, err = os.Stat(n.shared("unfinished"))
	// With a python3 of the image's own, python and pip must be that one's.
	return err != nil && (tool == conda || n.imagePython() == "")
}

// imagePython is the path of a python3 that aloft did not supply, if there is one.
func (n Node) imagePython() string {
	path, err := exec.LookPath("python3")
	if err != nil || strings.HasPrefix(path, n.base()+"/") {
		return ""
	}
	return path
}

func (n Node) supply(ctx context.Context, tool string) error {
	switch image := n.imagePython(); {
	case tool == sudo && os.Getuid() != 0:
		n.say("the script calls sudo, but runs as uid %d on a node without it; what needs root will fail", os.Getuid())
		return nil
	case tool == sudo:
		n.say("this node has no sudo; as the job is root, commands after sudo simply run")
		return writeScript("sudo", n.own("bin"))
	case tool == ray:
		n.say("writing ~/sky_templates/ray")
		dir := filepath.Join(n.Home, "sky_templates", "ray")
		return errors.Join(os.MkdirAll(dir, 0o755), writeScript("start_cluster", dir), writeScript("stop_cluster", dir))
	case tool == python && image != "":
		n.say("this node has no `python`; it now means the image's %s", image)
		return n.wrap("python", image)
	case tool == pip && image != "":
		return n.supplyPipFor(ctx, image)
	case tool == conda && n.Settings.NoConda:
		n.say("the script calls conda, which this node lacks; provision.install_conda is off")
		return nil
	case tool == conda:
		return n.supplyConda(ctx)
	case tool == python, tool == python3, tool == pip:
		n.say("this node has no Python; installing 3.10 and pip in ~/miniconda3")
		return n.installBase(ctx)
	}
	n.say("this node has no %s; installing it", tool)
	if err := n.Installer().Create(ctx, n.own(tool), tool); err != nil {
		return err
	}
	if tool == "uv" {
		if err := n.wrap("uvx", n.own("uv", "bin", "uvx")); err != nil {
			return err
		}
	}
	return n.wrap(tool, n.own(tool, "bin", tool))
}

func writeScript(name, dir string) error {
	text, err := scripts.ReadFile("scripts/" + name)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, name), text, 0o755)
}

// wrap makes a command that runs another.
func (n Node) wrap(name string, command ...string) error {
	return atomicfile.Write(n.own("bin", name), []byte("#!/bin/sh\nexec "+shellquote.Join(command...)+` "$@"`+"\n"), 0o755)
}

// installBase makes the base environment, or adds to it. One that was cut short is made again.
func (n Node) installBase(ctx context.Context, more ...string) error {
	marker := n.shared("unfinished")
	_, interrupted := os.Stat(marker)
	if _, err := os.Stat(n.base()); err == nil && interrupted != nil {
		return n.Installer().Run(ctx, "install", n.base(), append([]string{pip}, more...))
	}
	if err := os.WriteFile(marker, nil, 0o644); err != nil {
		return err
	}
	if err := n.Installer().Create(ctx, n.base(), append([]string{basePython, pip}, more...)...); err != nil {
		return err
	}
	return os.Remove(marker)
}

func (n Node) supplyConda(ctx context.Context) error {
	n.say("this node has no conda; installing it in ~/miniconda3")
	if err := n.installBase(ctx, conda); err != nil {
		return err
	}
	settings := "channels: [conda-forge]\n"
	if mirror := n.Settings.CondaChannel; mirror != "" {
		settings += fmt.Sprintf("custom_multichannels: {conda-forge: [%q], defaults: [%[1]q]}\n", mirror)
	}
	profile := shellquote.Word(filepath.Join(n.base(), "etc", "profile.d", "conda.sh"))
	return errors.Join(
		atomicfile.Write(filepath.Join(n.base(), ".condarc"), []byte(settings), 0o600),
		dotfile.Append(filepath.Join(n.Home, ".bashrc"), "[ ! -f "+profile+" ] || . "+profile), // for terminals
	)
}

// supplyPipFor gives the image's own Python a pip, so that it can import what pip installs.
func (n Node) supplyPipFor(ctx context.Context, image string) error {
	n.say("the image's %s has no `pip`; supplying one for it", image)
	if exec.CommandContext(ctx, image, "-m", "pip", "--version").Run() != nil {
		facts, err := exec.CommandContext(ctx, image, "-c", "import site, sys; print('%d.%d' % sys.version_info[:2], site.getusersitepackages())").Output()
		if err != nil {
			return fmt.Errorf("asking %s for its version: %w", image, err)
		}
		version, site, _ := strings.Cut(strings.TrimSpace(string(facts)), " ")
		// Solving for that version picks a pip that runs on it.
		scratch := n.own("pip")
		defer os.RemoveAll(scratch)
		if err := n.Installer().Create(ctx, scratch, "python="+version, pip); err != nil {
			return err
		}
		target := filepath.Join(site, "pip")
		if err := errors.Join(os.RemoveAll(target), os.CopyFS(target, os.DirFS(filepath.Join(scratch, "lib", "python"+version, "site-packages", "pip")))); err != nil {
			return fmt.Errorf("copying pip: %w", err)
		}
	}
	// Distributions reserve their Python for their own packages. Installing under the home folder leaves those alone.
	command := []string{"env", "PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_USER=1", "PIP_ROOT_USER_ACTION=ignore", image, "-m", "pip"}
	return errors.Join(n.wrap("pip3", command...), n.wrap("pip", command...))
}
