package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/ui"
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

// outputFlag adds -o, and returns a function that reports whether it asked for JSON.
func outputFlag(cmd *cobra.Command) (wantsJSON func() bool) {
	format := "table"
	choiceFlag(cmd, &format, "output", "o", "the form of the output", "table", "json")
	return func() bool { return format == "json" }
}

func printJSON[T any](out *ui.Stream, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// orNull is a JSON value that is null when it is unknown.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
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

// confirmation is -y.
type confirmation struct{ yes bool }

func (c *confirmation) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask for confirmation")
}

func (c *confirmation) ask(ctx context.Context, a *app, format string, args ...any) error {
	if c.yes {
		return nil
	}
	return a.console.Confirm(ctx, fmt.Sprintf(format, args...))
}

// selection is the clusters that a command acts on: names, -a or -u.
type selection struct {
	confirmation
	all, allUsers bool
}

func (s *selection) register(cmd *cobra.Command, a *app) {
	cmd.Flags().BoolVarP(&s.all, "all", "a", false, "all your clusters")
	cmd.Flags().BoolVarP(&s.allUsers, "all-users", "u", false, "all clusters, whoever launched them")
	s.confirmation.register(cmd)
	asyncFlag(cmd)
	cmd.ValidArgsFunction = a.completeClusters(anyNumber)
}

// confirm returns the names of the clusters that were picked and agreed to, which may be none.
func (s *selection) confirm(ctx context.Context, a *app, call api.Call, patterns []string, doing string) ([]string, error) {
	req := api.StatusRequest{AllUsers: s.allUsers}
	switch {
	case !s.all && !s.allUsers && len(patterns) == 0:
		return nil, usagef("name the clusters, or pass --all")
	case !s.all && !s.allUsers:
		req.Patterns = patterns
	case len(patterns) > 0:
		a.asides().Warnf("--all covers more than the names given, and wins.")
	}
	clusters, err := a.api.Status(ctx, call, req, a.asides())
	if len(req.Patterns) == 0 {
		clusters = slices.DeleteFunc(clusters, func(c api.Cluster) bool { return api.IsController(c.Name) })
	}
	if err != nil || len(clusters) == 0 {
		if err == nil && len(req.Patterns) == 0 {
			a.out.Printf("No existing clusters.\n")
		}
		return nil, err
	}
	names := clusterNames(clusters)
	return names, s.ask(ctx, a, "%s %s: %s.", doing, ui.Count(len(names), "cluster"), strings.Join(names, ", "))
}

func clusterNames(clusters []api.Cluster) []string {
	names := make([]string, len(clusters))
	for i := range clusters {
		names[i] = clusters[i].Name
	}
	return names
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
