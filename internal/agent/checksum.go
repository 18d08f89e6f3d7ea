package agent

import (
	"context"
	"fmt"
	"os"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/wire"
)

// printChecksum lets an installer with nothing but sh check that the binary arrived whole.
func printChecksum(context.Context, nodedir.Dir) error {
	own, err := os.Open(os.Args[0])
	if err != nil {
		return fmt.Errorf("opening the agent's binary: %w", err)
	}
	defer own.Close()
	checksum, err := wire.Checksum(own)
	if err != nil {
		return fmt.Errorf("reading the agent's binary: %w", err)
	}
	_, err = fmt.Fprintln(os.Stdout, checksum)
	return err
}
