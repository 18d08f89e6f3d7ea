package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// This file guesses what a mistyped command line was meant to say.

const putDashesFirst = "put -- before a command that has flags of its own"

// didYouMean ends a message with the known word that a word is likely a slip for. It is empty if there is none.
func didYouMean(word string, known []string) string {
	if near, ok := yamlfile.Nearest(word, known); ok {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

// noSuchSubcommand checks the arguments of a command that only groups others.
func noSuchSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			names = append(names, child.Name())
		}
	}
	return fmt.Errorf("unknown command %q for %q%s", args[0], cmd.CommandPath(), didYouMean(args[0], names))
}

// explainFlagError says why a flag is unknown: it follows a mistyped subcommand, belongs to the user's own command, or is a slip.
func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	before := cmd.Flags().Args()
	if cmd.HasSubCommands() && len(before) > 0 {
		if mistyped := cmd.ValidateArgs(before); mistyped != nil {
			return mistyped
		}
	}
	if hasBegunCommand(cmd, before) {
		return fmt.Errorf("%w; %s", err, putDashesFirst)
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	if near, ok := yamlfile.Nearest(unknown.GetSpecifiedName(), names); ok && unknown.GetSpecifiedShortnames() == "" {
		return fmt.Errorf("%w; did you mean --%s?", err, near)
	}
	return err
}

// hasBegunCommand reports whether the arguments include the start of a command that is to run on a node.
func hasBegunCommand(cmd *cobra.Command, args []string) bool {
	if strings.Contains(cmd.Use, "CLUSTER") && len(args) > 0 {
		args = args[1:]
	}
	return strings.Contains(cmd.Use, "COMMAND") && len(args) > 0 && !hasYAMLName(args[0])
}

// flagAfter returns the name of the first flag that aloft has taken from behind an argument, or "".
func (a *app) flagAfter(word string) (flag string) {
	if slices.Contains(a.args, "--") {
		return ""
	}
	for _, arg := range slices.Backward(a.args) {
		if arg == word {
			return flag
		} else if len(arg) > 1 && arg[0] == '-' {
			flag, _, _ = strings.Cut(arg, "=")
		}
	}
	return ""
}

// noteFlagInCommand points out a flag that may have been meant for the user's own command. A quoted command leaves no doubt.
func (a *app) noteFlagInCommand(words []string) {
	if len(words) < 2 {
		return
	}
	if flag := a.flagAfter(words[0]); flag != "" {
		a.notes().Notef("%s was taken as a flag of %s. If it is your command's, put -- before the command.", flag, a.program)
	}
}

// adviseOnCluster returns a sentence about a cluster that does not exist, or "".
func (a *app) adviseOnCluster(ctx context.Context, cmd *cobra.Command) string {
	args := cmd.Flags().Args()
	if len(args) == 0 || !strings.Contains(cmd.Use, "CLUSTER") {
		return ""
	}
	if cmd.Name() == "exec" && cmd.Flags().Changed("cluster") {
		if len(args) > 1 && a.flagAfter(args[1]) == "-c" {
			return "-c names the cluster, so " + putDashesFirst + "."
		}
		return ""
	}
	if id, err := strconv.Atoi(args[0]); err == nil && slices.Contains([]string{"logs", "cancel", "debug"}, cmd.Name()) {
		return fmt.Sprintf("For job %d of a cluster, run `%s %s CLUSTER %[1]d`. For a managed job, run `%[2]s jobs %[3]s %[1]d`.",
			id, a.program, cmd.Name())
	}
	call, err := a.call()
	if err != nil {
		return ""
	}
	call.Async = false
	clusters, _ := a.api.Status(ctx, call, api.StatusRequest{}, nil) // without the list there is only no advice
	if near, ok := yamlfile.Nearest(args[0], clusterNames(clusters)); ok && near != args[0] {
		return fmt.Sprintf("Did you mean %q?", near)
	}
	return ""
}
