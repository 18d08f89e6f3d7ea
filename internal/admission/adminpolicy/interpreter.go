package adminpolicy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// bootstrap starts the runner, python/src/aloft/_policy_runner.py. It first takes the current folder off the module path,
// so that a cloned repository cannot stand in for the policy or for a library.
const bootstrap = `import sys
sys.path[:] = [folder for folder in sys.path if folder]
try:
    from aloft._policy_runner import main
except ModuleNotFoundError:
    sys.exit(86)
main(sys.argv[1])`

// exitNoRunner is the bootstrap's exit code.
const exitNoRunner = 86

// recipe is how to start an interpreter.
type recipe struct {
	python, class string
	env           []string
}

// interpreter is a Python process that answers one question at a time. It reads each body as a line from descriptor 3, and writes a
// status, a space and a body as a line to descriptor 4. So nothing that a policy prints can pass for an answer.
type interpreter struct {
	recipe
	cmd                *exec.Cmd
	questions, answers *os.File
	lines              *bufio.Scanner
	exited             chan struct{}
	// expiry fires when the interpreter is too old to be given another question.
	expiry *time.Timer
	born   time.Time
}

func startInterpreter(ctx context.Context, r recipe) (*interpreter, error) {
	theirQuestions, questions, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirQuestions.Close()
	answers, theirAnswers, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, questions.Close())
	}
	defer theirAnswers.Close()

	cmd := exec.CommandContext(context.WithoutCancel(ctx), r.python, "-u", "-c", bootstrap, r.class)
	cmd.Env, cmd.ExtraFiles = r.env, []*os.File{theirQuestions, theirAnswers}
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr // on a server this is its log, which its users do not see
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w; set %s to a Python that has aloft's wheel", err, pythonVar), questions.Close(), answers.Close())
	}
	p := &interpreter{
		recipe: r, cmd: cmd, questions: questions, answers: answers, lines: bufio.NewScanner(answers),
		exited: make(chan struct{}), born: time.Now(),
	}
	p.lines.Buffer(nil, maxAnswer)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()                                      // ProcessState says how it ended
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // whatever the policy has started
	}()
	return p, nil
}

// exchange sends a body, and returns the answer. After an error the interpreter is of no more use.
func (p *interpreter) exchange(ctx context.Context, body []byte) (status int, reply []byte, err error) {
	ctx, cancel := withAnswerTimeout(ctx)
	defer cancel()
	keep := context.AfterFunc(ctx, p.stop)
	_, _ = p.questions.Write(append(body, '\n')) // if it has gone, so has the answer
	answered := p.lines.Scan()
	if !answered && p.lines.Err() == nil {
		<-p.exited
	}
	switch {
	case !keep():
		return 0, nil, context.Cause(ctx)
	case errors.Is(p.lines.Err(), bufio.ErrTooLong):
		return 0, nil, fmt.Errorf("its answer is over the limit of %d MiB", maxAnswer>>20)
	case p.lines.Err() != nil:
		return 0, nil, p.lines.Err()
	case !answered && p.cmd.ProcessState.ExitCode() == exitNoRunner:
		return 0, nil, fmt.Errorf("%s lacks aloft's package; install aloft's wheel and the policy there, or set %s to a Python that has both",
			p.python, pythonVar)
	case !answered:
		return 0, nil, fmt.Errorf("%s ended without an answer (%s); what it printed is on standard error, or in the server's log",
			p.python, p.cmd.ProcessState)
	}
	code, reply, _ := bytes.Cut(p.lines.Bytes(), []byte(" "))
	if status, err = strconv.Atoi(string(code)); err != nil {
		return 0, nil, errors.New("its answer does not start with a status")
	}
	return status, bytes.Clone(reply), nil
}

func (p *interpreter) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// stop ends the process, and all that it has started. It may be called again.
func (p *interpreter) stop() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.exited
	_, _ = p.questions.Close(), p.answers.Close()
}
