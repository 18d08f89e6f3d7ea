package remote

import (
	"context"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// RunSession does what a Shell does, in a session of an SSH connection.
func RunSession(ctx context.Context, client *ssh.Client, script string, stdin io.Reader, stdout, stderr io.Writer) error {
	session, err := client.NewSession()
	if err != nil {
		return fmt.Errorf("opening a session: %w", err)
	}
	defer session.Close()
	input, err := session.StdinPipe()
	if err != nil {
		return err
	}
	session.Stdout, session.Stderr = stdout, stderr
	if err := session.Start("exec sh -c " + shellquote.Word(script)); err != nil {
		return fmt.Errorf("starting a script: %w", err)
	}
	go Feed(input, stdin)
	ended := make(chan error, 1)
	go func() { ended <- session.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done(): // sshd keeps the session for as long as the script runs
		return context.Cause(ctx)
	}
}

// Feed copies a script's input, if it has any, and then ends it.
func Feed(to io.WriteCloser, from io.Reader) {
	if from != nil {
		_, _ = io.Copy(to, from) // the script's own end tells why this failed
	}
	_ = to.Close()
}
