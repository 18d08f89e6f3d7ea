package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// This file prints the lines that scripts search standard output for. The wording is SkyPilot's, and docs/cli.md promises it.

// noteAccepted says how to follow the requests that --async has handed over. It returns err unless that is all that it is.
func (a *app) noteAccepted(cmd *cobra.Command, err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var rest []error
		for _, part := range joined.Unwrap() {
			rest = append(rest, a.noteAccepted(cmd, part))
		}
		return errors.Join(rest...)
	}
	accepted, ok := errors.AsType[*api.AcceptedError](err)
	if !ok {
		return err
	}
	command := func(verb string) string {
		return a.out.Styled(ui.Bold, fmt.Sprintf("%s api %s %.8s", a.program, verb, accepted.RequestID))
	}
	a.out.Printf("Submitted %s request: %s\n", requestName(cmd), accepted.RequestID)
	a.out.Printf("  Check logs with: %s\n  To cancel the request, run: %s\n", command("logs"), command("cancel"))
	return nil
}

// requestName is SkyPilot's name for a command's request, such as sky.jobs.launch.
func requestName(cmd *cobra.Command) string {
	path := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name())
	return "sky" + strings.NewReplacer(" pool ", ".pool_", " storage delete", ".storage", " ", ".").Replace(path)
}

// printSubmitted announces new jobs. A script gets every ID, and a person gets ranges.
func (a *app) printSubmitted(ids ...int) {
	if len(ids) == 1 {
		a.out.Printf("Job submitted, ID: %d\n", ids[0])
		return
	}
	list := describeIDs(ids)
	if !a.out.IsTerminal() {
		words := make([]string, len(ids))
		for i, id := range ids {
			words[i] = strconv.Itoa(id)
		}
		list = strings.Join(words, ",")
	}
	a.out.Printf("Jobs submitted with IDs: %s.\n", list)
}

func (a *app) printHintsHeading() {
	a.out.Printf("\n")
	a.out.Heading("Useful Commands")
}

// printClusterHints closes a launch or an exec. job is nil if the task had no script.
func (a *app) printClusterHints(cluster string, job *api.Job) {
	a.printHintsHeading()
	if job != nil {
		a.out.Printf("Job ID: %d\n", job.ID)
		a.printLogHints(fmt.Sprintf("logs %s %d", cluster, job.ID), fmt.Sprintf("cancel %s %d", cluster, job.ID), job.Status.Ended())
	}
	host := cluster
	if host == "up" || host == "down" { // commands of their own
		host = "-- " + host
	}
	a.out.Printf("Cluster name: %s\n", cluster)
	a.printHints(hint{"Run another job", "exec " + cluster + " COMMAND"}, hint{"Open a shell", "ssh " + host},
		hint{"Tear it down", "down " + cluster})
}

// printManagedHints closes the launch of managed jobs.
func (a *app) printManagedHints(ids []int, ended bool) {
	a.printHintsHeading()
	list := describeIDs(ids)
	if len(ids) > 1 {
		a.out.Printf("Managed Job IDs: %s\n", list)
		a.printJobHints(list)
		return
	}
	a.out.Printf("Managed Job ID: %s\n", list)
	a.printLogHints("jobs logs "+list, "jobs cancel "+list, ended)
	a.printHints(hint{"List the jobs", "jobs queue"})
}

func (a *app) printLogHints(logs, cancel string, ended bool) {
	if ended {
		a.printHints(hint{"Show the log", logs})
	} else {
		a.printHints(hint{"Stream the log", logs}, hint{"Cancel the job", cancel})
	}
}

// followedLog passes a job's log on, and sees to it that the log ends with the job's state.
type followedLog struct {
	out io.Writer
	// tail is the end of what has been written.
	tail []byte
}

// maxClosingLine is more than the length of any closing line.
const maxClosingLine = 64

func (l *followedLog) Write(p []byte) (int, error) {
	l.tail = append(l.tail[max(len(l.tail)-maxClosingLine, 0):], p[max(len(p)-maxClosingLine, 0):]...)
	return l.out.Write(p)
}

// finish adds the closing line unless a node has written it, as no node does for a job that never reached one.
func (l *followedLog) finish(status string) {
	line := fmt.Sprintf("Job finished (status: %s).\n", status)
	switch written := string(l.tail); {
	case strings.HasSuffix(written, line):
		return
	case written != "" && !strings.HasSuffix(written, "\n"):
		line = "\n" + line
	}
	_, _ = io.WriteString(l.out, line) // a closed pipe has nobody to tell
}
