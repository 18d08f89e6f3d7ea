package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// choice is a flag that takes one of a few words, in any case.
type choice struct {
	value   *string
	allowed []string
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c choice) Set(text string) error {
	if text = strings.ToLower(text); !slices.Contains(c.allowed, text) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = text
	return nil
}

func choiceFlag(cmd *cobra.Command, value *string, name, short, usage string, allowed ...string) {
	cmd.Flags().VarP(choice{value, allowed}, name, short, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}

// toggleFlag adds --NAME and --no-NAME. The last one given wins.
func toggleFlag(cmd *cobra.Command, value *bool, name, short string, initial bool, usage string) {
	cmd.Flags().BoolVarP(value, name, short, initial, usage)
	negation := "no-" + name
	cmd.Flags().BoolFunc(negation, "the opposite of --"+name, func(string) error { return cmd.Flags().Set(name, "false") })
	cmd.Flags().Lookup(negation).Hidden = !initial
}

// refuseFlag accepts a flag of SkyPilot's only to say why aloft cannot honour it.
func refuseFlag(cmd *cobra.Command, name string, takesValue bool, why string) {
	refuse := func(string) error { return errors.New("this version of aloft cannot honour it: " + why) }
	if takesValue {
		cmd.Flags().Func(name, why, refuse)
	} else {
		cmd.Flags().BoolFunc(name, why, refuse)
	}
	cmd.Flags().Lookup(name).Hidden = true
}

// asyncFlag and workspaceFlag add flags that a.call reads.
func asyncFlag(cmd *cobra.Command) {
	toggleFlag(cmd, new(bool), "async", "", false, "hand the request to a server, print its ID and return")
}

func workspaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringP("workspace", "w", "", "use the workspace `NAME`")
}

func parseJobIDs(args []string) ([]int, error) {
	ids := make([]int, len(args))
	for i, arg := range args {
		id, err := strconv.Atoi(arg)
		if err != nil || id < 1 {
			return nil, usagef("%q is not a job ID; IDs are numbers from 1", arg)
		}
		ids[i] = id
	}
	return ids, nil
}

// needArgs requires at least the named arguments.
func needArgs(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) {
			return fmt.Errorf("missing argument %s", names[len(args)])
		}
		return nil
	}
}
