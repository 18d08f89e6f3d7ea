package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) serveLogsCommand() *cobra.Command { return a.serviceLogsCommand(false) }

func (a *app) serviceLogsCommand(pool bool) *cobra.Command {
	var controller, balancer, syncDown bool
	req, words := api.ServiceLogsRequest{OnService: api.OnService{Pool: pool}}, wordsFor(pool)
	cmd := &cobra.Command{
		Use:   fmt.Sprintf("logs %s [%s_ID...]", strings.ToUpper(words.noun), strings.ToUpper(words.member)),
		Short: fmt.Sprintf("Show the log of a %s, or of the controller", words.member), Args: needArgs(strings.ToUpper(words.noun)),
	}
	toggleFlag(cmd, &req.Follow, "follow", "", true, "keep streaming")
	cmd.Flags().IntVar(&req.Tail, "tail", 0, "start with the last `N` lines; 0 for all")
	cmd.Flags().BoolVar(&controller, "controller", false, "show what the controller has done")
	cmd.Flags().BoolVarP(&syncDown, "sync-down", "s", false, "download the logs to ~/sky_logs; all of them by default")
	if !pool {
		cmd.Flags().BoolVar(&balancer, "load-balancer", false, "show the balancer's traffic and errors")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := parseJobIDs(args[1:])
		if err != nil || req.Tail < 0 {
			return usagef("IDs are numbers from 1, and --tail cannot be negative")
		}
		req.Name = args[0]
		call, err := a.call()
		if err != nil {
			return err
		}
		states, _, err := a.session.ListServices(cmd.Context(), call, api.ServicesRequest{Patterns: args[:1], Pools: pool})
		if err != nil {
			return err
		} else if len(states) != 1 {
			return exitCode(exitFailure)
		}
		req.Name = states[0].Name
		if syncDown && len(ids) == 0 && !controller && !balancer {
			controller, balancer = true, !pool
			for _, replica := range states[0].Replicas {
				ids = append(ids, replica.ID)
			}
		}
		logs := chooseLogs(req, ids, controller, balancer)
		ops, _, err := a.servicesServer(cmd.Context(), call, pool)
		switch {
		case err != nil:
			return err
		case syncDown:
			return a.downloadServiceLogs(cmd.Context(), call, ops, filepath.Join(a.vars.Home(), "sky_logs", words.noun, req.Name), logs)
		case len(logs) != 1:
			return usagef("name one log: a %s's ID, or --controller; --sync-down downloads several", words.member)
		}
		for _, only := range logs {
			_, err = ops.ServiceLogs(cmd.Context(), call, only, a.out.Log(), a.notes())
		}
		return err
	}
	return cmd
}

// chooseLogs maps the name of each wanted log to its request.
func chooseLogs(req api.ServiceLogsRequest, ids []int, controller, balancer bool) map[string]api.ServiceLogsRequest {
	logs := map[string]api.ServiceLogsRequest{}
	if controller {
		logs["controller"] = req
	}
	req.Balancer = balancer
	if balancer {
		logs["load_balancer"] = req
	}
	for _, req.Replica = range ids {
		logs[fmt.Sprint(wordsFor(req.Pool).member, "-", req.Replica)] = req
	}
	return logs
}

func (a *app) downloadServiceLogs(
	ctx context.Context, call api.Call, ops *api.Client, folder string, logs map[string]api.ServiceLogsRequest,
) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	var errs []error
	for name, req := range logs {
		file, err := os.Create(filepath.Join(folder, name+".log"))
		req.Follow = false
		if err == nil {
			_, err = ops.ServiceLogs(ctx, call, req, file, a.notes())
			err = errors.Join(err, file.Close())
		}
		errs = append(errs, err)
	}
	a.out.Printf("Logs: %s\n", folder)
	return errors.Join(errs...)
}
