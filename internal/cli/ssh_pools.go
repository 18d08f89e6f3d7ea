package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

// sshPoolCommands are `ssh up` and `ssh down`.
func (a *app) sshPoolCommands() []*cobra.Command {
	return []*cobra.Command{a.sshUpCommand(), a.sshDownCommand()}
}

func (a *app) sshUpCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Put aloft on the hosts of your node pools, and show what they have",
		Long: "Put aloft on the hosts of your node pools, and show what they have.\n" +
			"Pools are listed in ~/.sky/ssh_node_pools.yaml. A launch sets up the hosts it needs by itself.",
		Args: cobra.NoArgs,
	}
	pool := poolFlag(cmd)
	cmd.Flags().StringVarP(&path, "file", "f", "", "add the pools in this `FILE` to your own, and set up those")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		var file *api.PoolFile
		if path != "" {
			file = &api.PoolFile{}
			if file.Path, err = filepath.Abs(a.vars.ExpandHome(path)); err == nil {
				file.Text, err = os.ReadFile(file.Path)
			}
			if err != nil {
				return fmt.Errorf("reading the file of node pools: %w", err)
			}
		}
		_, err = a.api.SetUpPools(cmd.Context(), call, api.PoolsRequest{Pool: pool(), File: file}, a.progress())
		return err
	}
	return cmd
}

func (a *app) sshDownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Remove aloft's files from the hosts of your node pools",
		Args:  cobra.NoArgs,
	}
	pool := poolFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		_, err = a.api.TakeDownPools(cmd.Context(), call, api.PoolsRequest{Pool: pool()}, a.progress())
		return err
	}
	return cmd
}

func poolFlag(cmd *cobra.Command) (pool func() string) {
	infra := cmd.Flags().String("infra", "", "only this `POOL` (default all)")
	asyncFlag(cmd)
	return func() string { return strings.TrimPrefix(*infra, "ssh/") }
}
