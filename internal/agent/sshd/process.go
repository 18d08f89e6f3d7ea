package sshd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/wire"
)

// drainTime is how long a terminal must be quiet, once its shell has exited,
// before it is closed on whatever background process still holds it.
const drainTime = 100 * time.Millisecond

// process is the shell of a session.
type process struct {
	proctree.Process
	// master is nil without a terminal.
	master *os.File
}

func (p *process) signal(signal syscall.Signal) {
	if p.Alive() {
		_ = syscall.Kill(-p.PID, signal)
	}
}

func (p *process) resize(size *pty.Winsize) error {
	// Not pty.Setsize, which would put the file into blocking mode.
	raw, err := p.master.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols, Xpixel: size.X, Ypixel: size.Y})
	})
	return errors.Join(controlErr, err)
}

// startShell starts a command, or a shell, and returns what waits for it. It is
// not a login shell, because /etc/profile would replace the image's PATH.
func (s *session) startShell(ctx context.Context, command string) (wait func() int) {
	program, _ := s.Login.Program()
	cmd := exec.Command(program) //nolint:noctx // as under sshd, it may outlive its session
	if command != "" {
		cmd.Args = append(cmd.Args, "-c", command)
	}
	env := s.Login.Environment().With(s.connectionVars()).With(environ.Vars{"SHELL": program}).With(s.env)
	delete(env, "CUDA_VISIBLE_DEVICES")
	delete(env, "SHLVL") // bash reads ~/.bashrc for a command only at the top level
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.Login.Home, env.List(), &syscall.SysProcAttr{Setsid: true}

	if step := s.env[wire.StepVariable]; step != "" {
		cmd.Env = append(cmd.Env, s.SSHProcMark(step))
	} else if s.terminal == nil {
		cmd.Env = append(cmd.Env, s.sessionMark())
		s.cleanups = append(s.cleanups, s.countEditor(ctx, command))
	}

	start := s.startWithPipes
	if s.terminal != nil {
		start = s.startWithTerminal
	}
	wait, err := start(cmd)
	if err != nil {
		return func() int { return s.complain(fmt.Errorf("starting %s: %w", program, err)) }
	}
	return wait
}

func (s *session) connectionVars() environ.Vars {
	clientHost, clientPort, _ := net.SplitHostPort(s.conn.RemoteAddr().String())
	host, port, _ := net.SplitHostPort(s.conn.LocalAddr().String())
	client := clientHost + " " + clientPort
	return environ.Vars{"SSH_CLIENT": client + " " + port, "SSH_CONNECTION": client + " " + host + " " + port}
}

func exitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait() // the status says it all
	return proctree.ExitCode(cmd.ProcessState.Sys().(syscall.WaitStatus))
}

func (s *session) startWithPipes(cmd *exec.Cmd) (func() int, error) {
	stdin, err1 := cmd.StdinPipe()
	stdout, err2 := cmd.StdoutPipe()
	stderr, err3 := cmd.StderrPipe()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.process = &process{Process: proctree.Identify(cmd.Process.Pid)}
	s.cleanups = append(s.cleanups, func() { _, _ = stdout.Close(), stderr.Close() })
	return func() int {
		go func() {
			_, _ = io.Copy(stdin, s.channel)
			_ = stdin.Close()
		}()
		var outputs sync.WaitGroup
		outputs.Go(func() { _, _ = io.Copy(s.channel.Stderr(), stderr) })
		_, _ = io.Copy(s.channel, stdout)
		outputs.Wait()
		return exitCode(cmd)
	}, nil
}

func (s *session) startWithTerminal(cmd *exec.Cmd) (func() int, error) {
	master, tty, err := openTerminal(s.terminal)
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	defer tty.Close()
	applyModes(tty, s.modes)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = tty, tty, tty, true
	cmd.Env = append(cmd.Env, "SSH_TTY="+tty.Name())
	if err := cmd.Start(); err != nil {
		_ = master.Close()
		return nil, err
	}
	s.process = &process{Process: proctree.Identify(cmd.Process.Pid), master: master}
	// Closing the master hangs the terminal up, which ends the shell.
	s.cleanups = append(s.cleanups, s.OpenTerminal(tty.Name()), func() { _ = master.Close() })

	return func() int {
		go func() { _, _ = io.Copy(master, s.channel) }()
		exited := make(chan int, 1)
		go func() {
			exited <- exitCode(cmd)
			_ = master.SetReadDeadline(time.Now().Add(drainTime))
		}()
		// What the shell left in the terminal is far less than this; the rest is a daemon's.
		afterExit := 1 << 20
		for buffer := make([]byte, 32<<10); afterExit > 0; {
			if len(exited) > 0 {
				_ = master.SetReadDeadline(time.Now().Add(drainTime))
			}
			n, err := master.Read(buffer)
			if _, writeErr := s.channel.Write(buffer[:n]); err != nil || writeErr != nil {
				break
			}
			if len(exited) > 0 {
				afterExit -= max(n, 4<<10)
			}
		}
		return <-exited
	}, nil
}

// openTerminal returns a master whose reads can be interrupted.
func openTerminal(size *pty.Winsize) (master, tty *os.File, err error) {
	blocking, tty, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_ = tty.Close()
		return nil, nil, err
	}
	_ = pty.Setsize(tty, size)
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "pty"), tty, nil
}
