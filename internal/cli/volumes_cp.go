package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) volumesCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders to or from a volume, with no cluster of your own",
		Long: `Copy files and folders to or from a volume, sending only what has changed. Write a volume's path as VOLUME:PATH.
Sources and destinations work as they do for cp. A small pod mounts the volume for the length of the copy.`,
		Args: needArgs("SOURCE", "DESTINATION"),
	}
	workspaceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		copies, err := parseCopies(args, "on a volume, written VOLUME:PATH")
		if err != nil {
			return err
		}
		for _, c := range copies {
			if c.host != copies[0].host {
				return usagef("%s and %s are two volumes; copy from one at a time", copies[0].host, c.host)
			} else if c.isUpload {
				if _, _, err := api.LocalSource(cmd.Context(), c.local); err != nil { // before a pod is made for it
					return err
				}
			}
		}
		call, err := a.call()
		if err != nil {
			return err
		}
		server, err := a.session.Background(cmd.Context())
		if err != nil {
			return err
		}
		progress := a.progress()
		return server.WithVolume(cmd.Context(), call, copies[0].host, progress, func(volume api.OpenedVolume) error {
			for _, c := range copies {
				mounted := c
				mounted.host, mounted.remote = volume.Host, volume.Resolve(c.remote)
				if err := mounted.run(cmd.Context(), a.api, call, progress); api.IsNoSuchFile(err) {
					return fmt.Errorf("the volume %s has nothing at %s", c.host, c.remote)
				} else if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return cmd
}
