package login

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
)

// shell returns what runs scripts as the account, and its ssh client if it has one.
func (a Account) shell(ctx context.Context, env provider.Env) (shell remote.Shell, client *openssh.Client, _ error) {
	hosts, err := Hosts(env.Vars)
	switch {
	case err != nil:
		return nil, nil, err
	case slices.Contains(hosts, a.Cluster):
		target := openssh.Target{Address: a.Cluster}
		if target.ConfigFile, err = writeSSHConfig(env.Vars, env.StateDir); err != nil {
			return nil, nil, fmt.Errorf("writing the configuration for ssh: %w", err)
		}
		if client, err = openssh.New(ctx, target, env.Vars, sshnode.ConnectTimeout(env)); err != nil {
			return nil, nil, err
		}
		shell = client.Run
	case a.Cluster == Local:
		shell = localShell(env.Vars)
	default:
		return nil, nil, fmt.Errorf("~/.slurm/config has no `Host %s`; put it back", a.Cluster)
	}
	if a.Person != "" {
		shell = as(a.Person, shell)
	}
	return shell, client, nil
}

func localShell(vars environ.Vars) remote.Shell {
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
		cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = inherited(vars).List(), stdout, stderr, time.Second
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of Ctrl-C, as it is needed to clean up
		input, err := cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return fmt.Errorf("running sh: %w", err)
		}
		go func() {
			defer input.Close()
			_ = duplex.Copy(input, stdin) // the script's exit status tells of a failure
		}()
		return cmd.Wait()
	}
}

// inherited is what a new login would have too. The rest may hold credentials, and sbatch hands its whole environment to the job.
func inherited(vars environ.Vars) environ.Vars {
	names := strings.Fields("PATH HOME USER LOGNAME SHELL LANG TZ LD_LIBRARY_PATH SLURM_CONF SLURM_CONF_SERVER SCRATCH")
	kept := environ.Vars{}
	for name, value := range vars {
		if slices.Contains(names, name) || strings.HasPrefix(name, "SBATCH_") {
			kept[name] = value
		}
	}
	return kept
}

// as runs a shell's scripts as another user.
func as(person string, shell remote.Shell) remote.Shell {
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		advice := "the server cannot act as " + person + " on the login host; an admin can allow it in sudoers, or set slurm.username_map"
		sudo := "sudo -n -H -u " + shellquote.Word(person) + " -- /bin/sh -c "
		wrapped := fmt.Sprintf(`cd /; why=$(%s: 2>&1 </dev/null) || { echo %s "($why)" >&2; exit 1; }; exec %[1]s%[3]s`,
			sudo, shellquote.Word(advice), shellquote.Word(script))
		return shell(ctx, wrapped, stdin, stdout, stderr)
	}
}

// logIn has the user answer what ssh asks, after a login has been refused.
func logIn(ctx context.Context, client *openssh.Client, refusal error) error {
	err := client.LogIn(ctx)
	if errors.Is(err, openssh.ErrNobodyToAsk) {
		return fmt.Errorf("%w\nIf it asks for a password or a second factor, run `aloft check slurm` in a terminal, and aloft keeps that login",
			refusal)
	}
	return err
}
