package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) serveDownCommand() *cobra.Command {
	req := &api.DownServicesRequest{}
	cmd := a.downServicesCommand(req)
	cmd.Flags().IntVar(&req.Replica, "replica-id", 0, "remove only the replica with this `ID`, which is then replaced")
	return cmd
}

func (a *app) downServicesCommand(req *api.DownServicesRequest) *cobra.Command {
	var which deletion
	words := wordsFor(req.Pool)
	cmd := &cobra.Command{
		Use: "down " + strings.ToUpper(words.noun) + "...", Short: "Remove " + words.noun + "s, with their " + words.member + "s",
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Replica != 0 && len(args) != 1 {
				return usagef("--replica-id needs exactly one service")
			}
			ctx, noun := cmd.Context(), words.noun
			if req.Replica != 0 {
				noun = fmt.Sprintf("replica (ID %d) of", req.Replica)
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			if req.Pool {
				which.consequence = " Their unfinished jobs are cancelled."
			}
			req.Names, err = which.confirm(ctx, a, noun, args, func(patterns []string) (names []string, _ error) {
				states, _, err := a.session.ListServices(ctx, call, api.ServicesRequest{Patterns: patterns, Pools: req.Pool})
				for i := range states {
					names = append(names, states[i].Name)
				}
				return names, err
			})
			if err != nil || len(req.Names) == 0 {
				return err
			}
			ops, _, err := a.servicesServer(ctx, call, req.Pool)
			if err == nil {
				_, err = ops.DownServices(ctx, call, *req, a.progress())
			}
			return err
		},
	}
	which.register(cmd, "all your "+words.noun+"s")
	cmd.Flags().BoolVarP(&req.Purge, "purge", "p", false, "forget the clusters whose removal cannot be confirmed")
	return cmd
}
