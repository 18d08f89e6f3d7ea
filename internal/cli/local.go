package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/tool/kind"
)

func (a *app) localCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "local", Short: "Make or remove a Kubernetes cluster on this machine, with kind"}
	cmd.AddCommand(a.localUpCommand(), a.localDownCommand())
	return cmd
}

func localFlags(cmd *cobra.Command, c *kind.Cluster) {
	cmd.Flags().StringVar(&c.Name, "name", kind.DefaultName, "the cluster's `NAME`, which makes its context kind-NAME")
	toggleFlag(cmd, new(bool), "async", "", false, "as in SkyPilot; the command runs on this machine, and waits in any case")
}

func (a *app) localUpCommand() *cobra.Command {
	var c kind.Cluster
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Make a Kubernetes cluster in Docker, and make it the current context",
		Long: "Make a Kubernetes cluster of one node in Docker, and make it the current context. It needs docker, kind and kubectl, " +
			"and helm for GPUs. To run tasks on this machine with no Kubernetes, use --infra local instead.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.Check(); err != nil {
				return usagef("%v", err)
			}
			return a.localUp(cmd.Context(), c, cmd.Flags().Changed("gpus"))
		},
	}
	localFlags(cmd, &c)
	toggleFlag(cmd, &c.GPUs, "gpus", "", true, "give the cluster this machine's NVIDIA GPUs, if it has any")
	cmd.Flags().IntVar(&c.FirstPort, "port-start", 0, "the first `PORT` of the cluster's 100 node ports (default 30000, or chosen by --name)")
	return cmd
}

func (a *app) localUp(ctx context.Context, c kind.Cluster, gpusAsked bool) error {
	host := kind.Host{Vars: a.vars, Events: a.progress()}
	if c.GPUs {
		machine := hardware.Probe(ctx)
		c.GPUs = len(machine.GPUs) > 0
		if machine.GPUProblem != "" {
			host.Events.Warnf("The cluster gets no GPUs, as %s.", machine.GPUProblem)
		} else if gpusAsked && !c.GPUs {
			host.Events.Warnf("The cluster gets no GPUs, as nvidia-smi finds none on this machine.")
		}
	}
	existed, err := host.Up(ctx, c)
	if err != nil {
		return err
	}
	if existed {
		a.out.Printf("Local cluster %s already exists, and keeps the ports that it was made with.\n", c.Name)
	} else {
		first, last := c.Ports()
		a.out.Printf("Local Kubernetes cluster %s created successfully, on host port range %d-%d.\n", c.Name, first, last)
	}
	a.out.Printf("The current context is now %s. `%s local down --name %s` removes the cluster.\n", c.Context(), a.program, c.Name)
	return nil
}

func (a *app) localDownCommand() *cobra.Command {
	var c kind.Cluster
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Remove that Kubernetes cluster, with all that runs on it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.Check(); err != nil {
				return usagef("%v", err)
			}
			return a.localDown(cmd.Context(), c)
		},
	}
	localFlags(cmd, &c)
	return cmd
}

func (a *app) localDown(ctx context.Context, c kind.Cluster) error {
	host := kind.Host{Vars: a.vars, Events: a.progress()}
	if exists, err := host.Has(ctx, c); err != nil {
		return err
	} else if !exists {
		a.out.Printf("Local cluster %s does not exist.\n", c.Name)
		return nil
	}
	if err := a.downClustersOn(ctx, c.Context()); err != nil {
		return err
	}
	if err := host.Down(ctx, c); err != nil {
		return err
	}
	a.out.Printf("Local cluster %s removed.\n", c.Name)
	return nil
}

// downClustersOn removes the user's clusters in a context. Once the context is gone, nothing could confirm that they are.
func (a *app) downClustersOn(ctx context.Context, kubeContext string) error {
	call, err := a.call()
	if err != nil || a.session.Remote != nil { // a server's context of that name may be on another machine
		return err
	}
	clusters, err := a.api.Status(ctx, call, api.StatusRequest{}, nil)
	req := api.DownRequest{DownOptions: api.DownOptions{Purge: true}, Controller: true}
	req.Clusters = clustersInContext(clusters, kubeContext)
	if len(req.Clusters) > 0 {
		_, err = a.api.Down(ctx, call, req, a.progress())
	}
	return err
}

func clustersInContext(clusters []api.Cluster, kubeContext string) (names []string) {
	for _, c := range clusters {
		if c.Offer.Provider == "kubernetes" && c.Offer.Region == kubeContext {
			names = append(names, c.Name)
		}
	}
	return names
}
