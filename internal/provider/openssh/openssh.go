// Package openssh runs scripts on a host with the user's own ssh program, so
// that their configuration, agent, jump hosts and known_hosts mean what they always do.
package openssh

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/environ"
)

// lingerSeconds is how long an idle connection is kept for the next script or command.
const lingerSeconds = 30

// Target is a host and how to log in to it.
type Target struct {
	// Address is anything that ssh takes: an alias, a name or an IP address.
	Address string `json:"address"`
	// User and IdentityFile apply unless the user's configuration has an entry for this very host.
	User         string `json:"user,omitempty"`
	IdentityFile string `json:"identity_file,omitempty"`
	// ConfigFile, if set, is read in place of the user's configuration.
	ConfigFile string `json:"-"`
}

// Client reaches one host. It is safe for concurrent use.
type Client struct {
	// Hostname is where ssh connects to. It is empty if that is through a proxy.
	Hostname string
	// Overruled means that the user's configuration set aside the target's User and IdentityFile.
	Overruled bool

	target  Target
	vars    environ.Vars
	program string
	// login is the arguments that pick the account, and tuning is the rest.
	login, tuning []string
	// socket is where the shared connection is, if there is one.
	socket string
}

// New works out how ssh will reach the target, without connecting to it.
func New(ctx context.Context, target Target, vars environ.Vars, connectTimeout time.Duration) (*Client, error) {
	c := &Client{target: target, vars: vars.With(environ.Vars{"SSH_ASKPASS_REQUIRE": "never"})}
	if c.program = vars.LookPath("ssh"); c.program == "" {
		return nil, errors.New("there is no ssh on PATH; install the OpenSSH client")
	}
	// ssh looks in the account's home folder, whatever HOME says.
	if target.ConfigFile != "" {
		c.login = []string{"-F", target.ConfigFile}
	} else if account, err := user.Current(); err != nil || account.HomeDir != vars.Home() {
		if config := filepath.Join(vars.Home(), ".ssh", "config"); exists(config) {
			c.login = []string{"-F", config}
		}
	}
	settings, hasEntry, err := c.resolve(ctx)
	if err != nil {
		return nil, err
	}
	c.Overruled = hasEntry && target.User+target.IdentityFile != ""
	if !hasEntry {
		if err := c.useTargetLogin(); err != nil {
			return nil, err
		}
		if isSet(settings["controlpath"]) { // it may hold the user's name
			if settings, _, err = c.resolve(ctx); err != nil {
				return nil, err
			}
		}
	}
	if !isSet(settings["proxyjump"]) && !isSet(settings["proxycommand"]) {
		c.Hostname = settings["hostname"]
	}

	options := []string{
		"BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "PermitLocalCommand=no",
		"ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "LogLevel=ERROR",
		"ConnectTimeout=" + strconv.Itoa(int(connectTimeout.Seconds())), "ServerAliveInterval=5", "ServerAliveCountMax=4",
	}
	if settings["stricthostkeychecking"] == "false" { // which would also let a changed key pass
		options = append(options, "StrictHostKeyChecking=accept-new")
	}
	if ciphers := fastestFirst(settings["ciphers"]); ciphers != "" {
		options = append(options, "Ciphers="+ciphers)
	}
	// A user who shares connections already, as for a second factor, keeps their own.
	if isSet(settings["controlpath"]) {
		c.socket = settings["controlpath"]
	} else if dir, ok := socketDir(); ok {
		c.socket = fmt.Sprintf("%s/%.12x", dir, sha256.Sum256(fmt.Append(nil, vars.StateDir(), target, settings)))
		options = append(options, "ControlMaster=auto", "ControlPath="+c.socket, "ControlPersist="+strconv.Itoa(lingerSeconds))
	}
	for _, option := range options {
		c.tuning = append(c.tuning, "-o", option)
	}
	return c, nil
}

func (c *Client) useTargetLogin() error {
	if c.target.User != "" {
		c.login = append(c.login, "-l", c.target.User)
	}
	if key := c.target.IdentityFile; key != "" {
		if !exists(key) {
			return fmt.Errorf("its identity_file %s does not exist", key)
		}
		c.login = append(c.login, "-i", key)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isSet(value string) bool { return value != "" && value != "none" }

// resolve asks ssh for the target's settings, and whether a Host block other than * gave any.
func (c *Client) resolve(ctx context.Context) (settings map[string]string, hasEntry bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var stderr bytes.Buffer
	cmd := c.command(ctx, "-G", "-v", "-T", "--", c.target.Address)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var complaints []string
	for line := range strings.Lines(stderr.String()) {
		line = strings.TrimSpace(line)
		if _, patterns, ok := strings.Cut(line, ": Applying options for "); ok {
			hasEntry = hasEntry || !slices.Contains(strings.Fields(patterns), "*")
		} else if !strings.HasPrefix(line, "debug") && !strings.HasPrefix(line, "OpenSSH") {
			complaints = append(complaints, line)
		}
	}
	if err != nil {
		return nil, false, fmt.Errorf("reading the ssh configuration: %s (%w)", strings.Join(complaints, "; "), err)
	}
	settings = map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[key] = strings.TrimSpace(settings[key] + " " + value)
	}
	return settings, hasEntry, nil
}

// socketDir is short, as a socket's path must be, and is used only if it is the user's alone.
func socketDir() (string, bool) {
	dir := "/tmp/aloft-ssh-" + strconv.Itoa(os.Getuid())
	_ = os.Mkdir(dir, 0o700)
	info, err := os.Lstat(dir)
	return dir, err == nil && info.Mode()&(fs.ModeType|0o077) == fs.ModeDir && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid()
}

func (c *Client) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program, slices.Concat(c.login, c.tuning, args)...)
	cmd.Env = c.vars.List()
	// Without a terminal not even a jump host's ssh, which BatchMode does not reach, can prompt.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		// The proxy in this group may carry the connection that others share. If not, it ends when its input closes.
		if exists(c.socket) {
			return cmd.Process.Kill()
		}
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	// A proxy that serves a lingering connection may keep the pipes open.
	cmd.WaitDelay = 2 * time.Second
	return cmd
}

// Run runs `sh -c script` on the host, as a remote.Shell does. What the login
// prints before the script starts is dropped.
func (c *Client) Run(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) (err error) {
	end := calllog.Begin(ctx, "ssh %s: %s", c.target.Address, calllog.Gist(script))
	defer func() { end(err) }()
	cmd := c.command(ctx, "--", c.target.Address, forAnyShell(announce+script))
	out, said := &afterMarker{next: stdout}, &afterMarker{next: stderr}
	cmd.Stdout, cmd.Stderr = out, said
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("running ssh: %w", err)
	}
	go func() {
		defer input.Close()
		if stdin != nil {
			_ = duplex.Copy(input, stdin) // the script's exit status tells of a failure
		}
	}()
	err = cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !out.found:
		return c.explain(string(said.before), string(out.before), cmd.ProcessState)
	case cmd.ProcessState.ExitCode() == 255:
		return errors.New("the ssh connection was lost")
	case errors.Is(err, exec.ErrWaitDelay):
		return nil
	}
	return err
}
