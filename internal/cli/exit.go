package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// The exit codes, which are SkyPilot's.
const (
	exitFailure      = 1
	exitUsage        = 2
	exitJobFailed    = 100
	exitJobUnended   = 101
	exitJobNotFound  = 102
	exitJobCancelled = 103
)

// exitCode ends a command that has said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// usageError is a command line that makes no sense.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// jobResult is the exit of a command that reports on a job.
func jobResult(job api.Job) error {
	switch {
	case job.Status == api.JobSucceeded:
		return nil
	case job.Status == api.JobCancelled:
		return exitCode(exitJobCancelled)
	case job.Status.Ended():
		return exitCode(exitJobFailed)
	}
	return exitCode(exitJobUnended)
}

// report prints a command's error and returns its exit code.
func (a *app) report(ctx context.Context, cmd *cobra.Command, err error) int {
	if a.async {
		err = a.noteAccepted(cmd, err)
	}
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	stderr := a.console.Err
	if errors.Is(err, ui.ErrAborted) || ctx.Err() != nil && err.Error() == context.Cause(ctx).Error() {
		stderr.Printf("Aborted!\n")
		return exitFailure
	}
	stderr.Printf("%s%s\n", stderr.Styled(ui.Red, "Error: "), ui.Printable(err.Error()))
	if _, ok := errors.AsType[usageError](err); ok {
		stderr.Printf("Try '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	if errcode.IsKind(err, errcode.NoSuchCluster) {
		if advice := a.adviseOnCluster(ctx, cmd); advice != "" {
			stderr.Printf("%s\n", advice)
		}
	}
	if api.IsJobNotFound(err) {
		return exitJobNotFound
	}
	return exitFailure
}
