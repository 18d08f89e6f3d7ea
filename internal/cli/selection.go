package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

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
	// pending also picks the launches that have no machines yet, for a command that cancels them.
	pending bool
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
	req := api.StatusRequest{AllUsers: s.allUsers, Pending: s.pending}
	switch {
	case !s.all && !s.allUsers && len(patterns) == 0:
		return nil, usagef("name the clusters, or pass --all")
	case !s.all && !s.allUsers:
		req.Patterns = patterns
	case len(patterns) > 0:
		a.notes().Warnf("--all covers more than the names given, and wins.")
	}
	clusters, err := a.findClusters(ctx, call, req)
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

// findClusters lists clusters, and warns of each pattern that matches none.
func (a *app) findClusters(ctx context.Context, call api.Call, req api.StatusRequest) ([]api.Cluster, error) {
	notes := a.notes()
	clusters, err := a.api.Status(ctx, call, req, notes)
	if err == nil {
		reportMissing(req.Patterns, clusters, notes.Warnf)
	}
	return clusters, err
}

func reportMissing(patterns []string, found []api.Cluster, say func(format string, args ...any)) {
	for _, pattern := range api.Unmatched(patterns, clusterNames(found)) {
		say("Cluster '%s' not found.", pattern)
	}
}

func clusterNames(clusters []api.Cluster) []string {
	names := make([]string, len(clusters))
	for i := range clusters {
		names[i] = clusters[i].Name
	}
	return names
}

// deletion is the volumes, buckets, services or pools that a command deletes: patterns, or -a.
type deletion struct {
	confirmation
	all bool
	// consequence is added to the question.
	consequence string
}

func (d *deletion) register(cmd *cobra.Command, everything string) {
	cmd.Flags().BoolVarP(&d.all, "all", "a", false, everything)
	d.confirmation.register(cmd)
	asyncFlag(cmd)
}

// confirm returns the names that were picked and agreed to, which may be none.
func (d *deletion) confirm(
	ctx context.Context, a *app, noun string, patterns []string, list func(patterns []string) ([]string, error),
) ([]string, error) {
	if d.all == (len(patterns) > 0) {
		return nil, usagef("name the %ss or pass --all, but not both", noun)
	}
	names, err := list(patterns)
	if err != nil || len(names) == 0 {
		if err == nil && d.all {
			a.out.Printf("No existing %ss.\n", noun)
		}
		return nil, err
	}
	return names, d.ask(ctx, a, "Deleting %s: %s.%s", ui.Count(len(names), noun), strings.Join(names, ", "), d.consequence)
}
