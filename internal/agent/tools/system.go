package tools

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/tool/mamba"
)

const (
	aptLists = "/var/lib/apt/lists"
	// aptListsMaxAge is how long apt's lists are trusted. A mirror drops a package soon after it has a newer one.
	aptListsMaxAge = 24 * time.Hour
	updateTimeout  = 10 * time.Minute
)

// systemInstaller is the image's own package manager.
type systemInstaller struct {
	// name is apt or apk.
	name string
	// command runs it as root.
	command []string
	env     environ.Vars
	// more are packages that a compiler needs on this image.
	more []string
}

// systemInstaller returns nil unless the system is the task's own, and the task can be root.
func (n Node) systemInstaller() *systemInstaller {
	s := &systemInstaller{env: n.installerEnv()}
	if os.Getuid() != 0 {
		s.command = []string{n.find("sudo"), "-n"}
	}
	switch apt, apk := n.find("apt-get"), n.find("apk"); {
	case n.SharesMachine || slices.Contains(s.command, ""):
		return nil
	case apt != "":
		s.name = "apt"
		s.command = append(s.command, "env", "DEBIAN_FRONTEND=noninteractive", "PATH=/usr/sbin:/usr/bin:/sbin:/bin",
			apt, "-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Acquire::http::Timeout=10", "-o", "Acquire::Retries=0")
		if exists("/usr/bin/python3") {
			s.more = []string{"python3-dev"}
		}
	case apk != "":
		s.name, s.command = "apk", append(s.command, apk)
	default:
		return nil
	}
	return s
}

func (s *systemInstaller) packages(t tool) []string {
	switch {
	case s == nil:
		return nil
	case s.name == "apk":
		return strings.Fields(t.apk)
	case t.name == compiler:
		return append(strings.Fields(t.apt), s.more...)
	}
	return strings.Fields(t.apt)
}

func (s *systemInstaller) run(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, s.command[0], append(slices.Clone(s.command[1:]), args...)...)
	cmd.Env = s.env.List()
	// A caller that gives up must not leave dpkg half done, which would fail every later apt.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return mamba.RunQuietly(cmd)
}

func (s *systemInstaller) install(ctx context.Context, packages []string) error {
	if s.name == "apk" {
		return s.run(ctx, append([]string{"add", "--no-cache"}, packages...)...)
	}
	// One source that fails, such as a vendor's with an old key, seldom holds the package.
	stale := s.update(ctx)
	if err := s.run(ctx, append([]string{"install", "-y", "--no-install-recommends"}, packages...)...); err != nil {
		return errors.Join(stale, err)
	}
	return nil
}

// update fetches apt's lists, unless it has recent ones.
func (s *systemInstaller) update(ctx context.Context) error {
	lists, _ := filepath.Glob(aptLists + "/*Packages*")
	if info, err := os.Stat(aptLists); err == nil && len(lists) > 0 && time.Since(info.ModTime()) < aptListsMaxAge {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	return s.run(ctx, "-o", "APT::Update::Error-Mode=any", "update")
}

// writeAptShims puts shims in front of apt, and of sudo, which has a PATH of its own. They go on to the image's programs.
func (n Node) writeAptShims() (err error) {
	if system := n.systemInstaller(); system == nil || system.name != "apt" {
		return nil
	}
	for _, name := range []string{"apt", "apt-get", "sudo"} {
		if path := n.find(name); path != "" {
			// Most calls of sudo have nothing to do with apt, and need not start the agent.
			script := "#!/bin/sh\ncase " + `"$0 $*" in *apt*) exec ` + n.agentCommand() + " " + name + ` "$@"; esac` + "\n"
			err = errors.Join(err, writeStub(filepath.Join(n.Dir.Bin(), name), script+"exec "+shellquote.Word(path)+` "$@"`+"\n"))
		}
	}
	return err
}

// needsAptLists reports whether the first thing that a command line has apt do is to look for packages.
func needsAptLists(words []string) bool {
	isApt := false
	for _, word := range words {
		switch word = filepath.Base(word); {
		case word == "apt" || word == "apt-get":
			isApt = true
		case isApt && slices.Contains([]string{"install", "build-dep", "download", "search", "show", "update"}, word):
			return word != "update"
		}
	}
	return false
}

// fetchAptLists lets `apt install` work with no `apt update`, as images come with no lists.
func (n Node) fetchAptLists(ctx context.Context, name string, args []string) {
	words, system := strings.Fields(name+" "+strings.Join(args, " ")), n.systemInstaller()
	if n.Settings.Off || system == nil || !needsAptLists(words) {
		return
	}
	if err := system.update(ctx); err != nil {
		n.say("could not fetch apt's lists: %v", err)
	}
}
