package ui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// ErrAborted means that the user said no, or gave no answer.
var ErrAborted = errors.New("aborted")

// Confirm asks a question, and returns ErrAborted unless the answer is yes. Enter alone means yes.
func (c *Console) Confirm(ctx context.Context, question string) error {
	for {
		c.Out.Printf("%s Proceed? [Y/n]: ", question)
		answer, err := c.readLine(ctx)
		if err != nil {
			c.Out.Printf("\n")
			return ErrAborted
		}
		switch strings.ToLower(strings.TrimSpace(answer)) {
		case "", "y", "yes":
			return nil
		case "n", "no":
			return ErrAborted
		}
		c.Err.Printf("Answer y or n.\n")
	}
}

// Ask reads one line, and prompts for it only on a terminal. There a secret is not echoed.
func (c *Console) Ask(ctx context.Context, prompt string, secret bool) (string, error) {
	file, ok := c.In.(*os.File)
	onTerminal := ok && term.IsTerminal(int(file.Fd()))
	if onTerminal {
		c.Err.Printf("%s: ", prompt)
	}
	read := c.readLine
	if onTerminal && secret {
		defer c.Err.Printf("\n")
		read = func(ctx context.Context) (string, error) { return readHidden(ctx, int(file.Fd())) }
	}
	line, err := read(ctx)
	line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	if ctx.Err() != nil {
		return "", ErrAborted
	} else if err != nil || line == "" {
		return "", fmt.Errorf("this is needed, and the input gave nothing: %s", strings.ToLower(prompt[:1])+prompt[1:])
	}
	return line, nil
}

func readHidden(ctx context.Context, terminal int) (string, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	lines := make(chan []byte, 1)
	go func() {
		line, _ := term.ReadPassword(terminal) // nothing is read if it fails
		lines <- line
	}()
	select {
	case line := <-lines:
		return string(line), nil
	case <-ctx.Done():
		return "", errors.Join(context.Cause(ctx), term.Restore(terminal, before))
	}
}

// readLine reads byte by byte, to leave the rest of the input for whatever runs next.
func (c *Console) readLine(ctx context.Context) (string, error) {
	lines := make(chan string, 1)
	go func() {
		defer close(lines)
		var line []byte
		for one := make([]byte, 1); len(line) < 4096; line = append(line, one[0]) {
			if _, err := io.ReadFull(c.In, one); err != nil && len(line) == 0 {
				return
			} else if err != nil || one[0] == '\n' {
				lines <- string(line)
				return
			}
		}
	}()
	select {
	case line, ok := <-lines:
		if !ok {
			return "", io.EOF
		}
		return line, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}
