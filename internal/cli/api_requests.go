package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/session"
)

// requestJSON has SkyPilot's field names.
type requestJSON struct {
	ID       string  `json:"request_id"`
	Name     string  `json:"name"`
	UserID   string  `json:"user_id"`
	UserName string  `json:"user_name"`
	Status   string  `json:"status"`
	Created  float64 `json:"created_at"`
	Cluster  *string `json:"cluster_name"`
}

func (a *app) apiStatusCommand() *cobra.Command {
	var (
		req     api.RequestsRequest
		limit   string
		verbose bool
	)
	cmd := &cobra.Command{Use: "status [ID...]", Short: "List the requests that a server is running"}
	flags := cmd.Flags()
	flags.BoolVarP(&req.Ended, "all-status", "a", false, "also list those that have ended")
	flags.StringVarP(&limit, "limit", "l", "50", "list at most `N`, or all")
	flags.StringVarP(&req.Target, "cluster", "c", "", "list only those about the cluster `NAME`")
	flags.BoolVarP(&verbose, "verbose", "v", false, "show whole IDs, and which server runs each")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req.Prefixes = args
		if !strings.EqualFold(limit, "all") && !strings.EqualFold(limit, "none") {
			if req.Limit, err = strconv.Atoi(limit); err != nil || req.Limit < 1 {
				return usagef("--limit takes a number from 1, or all")
			}
		}
		call, err := a.accountCall()
		if err != nil {
			return err
		}
		requests, err := a.api.Requests(cmd.Context(), call, req, nil)
		if err != nil {
			return err
		}
		listed := []requestJSON{}
		table := ui.NewTable(append(ui.Texts("ID", "USER", "NAME", "CLUSTER", "CREATED", "STATUS"), ui.If(verbose, "SERVER"))...)
		for _, r := range requests {
			id, targets := r.ID, strings.Join(r.Targets, " ")
			listed = append(listed, requestJSON{
				id, r.Operation, r.UserID, r.UserName, r.Status, float64(r.Created.UnixMilli()) / 1000, orNull(targets),
			})
			if !verbose {
				id = fmt.Sprintf("%.8s", id)
			}
			table.Add(append(ui.Texts(id, r.UserName, r.Operation, targets, ui.Ago(r.Created, time.Now()), r.Status),
				ui.If(verbose, r.Server))...)
		}
		return printList(a, wantsJSON(), listed, table, "No requests.")
	}
	return cmd
}

// hostedRequest is a request, and the server that has it.
type hostedRequest struct {
	api.Request
	server *session.Server
}

// findRequest returns the one request whose ID starts with a prefix. A controller has the requests for its own work.
func (a *app) findRequest(ctx context.Context, call api.Call, prefix string) (hostedRequest, error) {
	req := api.RequestsRequest{Prefixes: []string{prefix}, Limit: 2}
	host := &session.Server{Client: a.api}
	found, err := host.Requests(ctx, call, req, nil)
	for _, kind := range []controller.Kind{controller.Jobs, controller.Serve} {
		if err != nil || len(found) > 0 {
			break
		}
		if host, err = a.session.Controller(ctx, call, kind, controller.IfRunning); host != nil {
			found, err = host.Requests(ctx, call, req, nil)
		}
	}
	switch {
	case err != nil:
		return hostedRequest{}, err
	case len(found) == 0:
		return hostedRequest{}, fmt.Errorf("you have no request %q; `%s api status -a` lists them", prefix, a.program)
	case len(found) > 1:
		return hostedRequest{}, fmt.Errorf("several requests start with %q; give more of the ID", prefix)
	}
	request := hostedRequest{found[0], host}
	return request, a.ensureProgress(ctx, request)
}

// ensureProgress starts the private server again, if it has left a request unfinished.
func (a *app) ensureProgress(ctx context.Context, request hostedRequest) (err error) {
	if request.Ended.IsZero() && request.server.Controller == "" {
		_, err = a.session.Background(ctx)
	}
	return err
}

func (a *app) apiLogsCommand() *cobra.Command {
	var follow, serverLogs bool
	var tail uint
	cmd := &cobra.Command{Use: "logs {ID | --server-logs}", Short: "Show a request's progress, and how it ended", Args: cobra.MaximumNArgs(1)}
	toggleFlag(cmd, &follow, "follow", "", true, "keep streaming until the request ends")
	cmd.Flags().BoolVar(&serverLogs, "server-logs", false, "show the log of the server on this machine")
	cmd.Flags().UintVar(&tail, "tail", 0, "start with the last `N` lines")
	refuseFlag(cmd, "log-path", true, "a server hands out none of its files")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if serverLogs == (len(args) == 1) {
			return usagef("give the ID of a request, or --server-logs")
		} else if serverLogs {
			return a.serverLog(cmd.Context(), int(tail), follow)
		}
		return a.requestLog(cmd.Context(), args[0], int(tail), follow)
	}
	return cmd
}

func (a *app) requestLog(ctx context.Context, prefix string, tail int, follow bool) error {
	call, err := a.accountCall()
	if err != nil {
		return err
	}
	request, err := a.findRequest(ctx, call, prefix)
	if err != nil {
		return err
	}
	req := api.RequestLogRequest{OnRequest: api.OnRequest{ID: request.ID}, Follow: follow, Tail: tail}
	outcome, err := request.server.RequestLog(ctx, call, req, a.progress())
	var job *api.Job
	var ids []int
	switch {
	case err != nil:
		return err
	case outcome.Error != nil:
		return outcome.Error
	case outcome.Result == nil:
		a.out.Printf("The request has not ended.\n")
	case request.SubmitsJob() && len(request.Targets) == 1 && json.Unmarshal(outcome.Result, &job) == nil:
		return a.followJob(ctx, call, request.Targets[0], job, true)
	case request.SubmitsManagedJobs() && json.Unmarshal(outcome.Result, &ids) == nil:
		a.printSubmitted(ids...)
		a.printManagedHints(ids, false)
	default:
		a.out.Printf("The request succeeded.\n")
	}
	return nil
}

func (a *app) serverLog(ctx context.Context, tail int, follow bool) error {
	file, err := os.Open(server.Started(a.vars).LogPath())
	if err != nil {
		file, err = os.Open(server.Private(a.vars).LogPath())
	}
	if err != nil {
		return errors.New("no server has run in the background on this machine; one in the foreground logs to its error stream")
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	lines := slices.Collect(strings.Lines(string(text)))
	if tail > 0 {
		lines = lines[max(0, len(lines)-tail):]
	}
	if err == nil {
		_, err = io.WriteString(a.out, strings.Join(lines, ""))
	}
	for follow && err == nil && wake.After(ctx, 200*time.Millisecond) == nil {
		_, err = io.Copy(a.out, file)
	}
	return err
}

func (a *app) apiCancelCommand() *cobra.Command {
	var (
		yes           confirmation
		all, allUsers bool
	)
	cmd := &cobra.Command{Use: "cancel [ID...]", Short: "Cancel requests; a launch removes what it has made"}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "all your requests")
	cmd.Flags().BoolVarP(&allUsers, "all-users", "u", false, "everyone's requests, if you are an admin")
	yes.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (all || allUsers) == (len(args) > 0) {
			return usagef("give the IDs of requests, or else --all")
		}
		ctx := cmd.Context()
		call, err := a.accountCall()
		if err != nil {
			return err
		}
		requests, err := a.pickRequests(ctx, call, args, allUsers)
		if err == nil && len(requests) == 0 {
			a.out.Printf("No requests.\n")
		} else if err == nil && len(args) == 0 {
			err = yes.ask(ctx, a, "Cancelling %s.", ui.Count(len(requests), "request"))
		}
		for i := 0; err == nil && i < len(requests); i++ {
			if r := requests[i]; !r.Ended.IsZero() {
				a.out.Printf("The request %.8s has already ended: %s.\n", r.ID, r.Status)
			} else if _, err = r.server.CancelRequest(ctx, call, api.OnRequest{ID: r.ID}, nil); err == nil {
				a.out.Printf("Cancelling the request %.8s.\n", r.ID)
				err = a.ensureProgress(ctx, r)
			}
		}
		return err
	}
	return cmd
}

func (a *app) pickRequests(ctx context.Context, call api.Call, prefixes []string, allUsers bool) (requests []hostedRequest, err error) {
	for _, prefix := range prefixes {
		request, err := a.findRequest(ctx, call, prefix)
		if err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	if len(prefixes) > 0 {
		return requests, nil
	}
	me, err := a.session.CallerID(ctx, call)
	if err != nil {
		return nil, err
	}
	open, err := a.api.Requests(ctx, call, api.RequestsRequest{}, nil)
	for _, r := range open {
		if allUsers || r.UserID == me {
			requests = append(requests, hostedRequest{r, &session.Server{Client: a.api}})
		}
	}
	return requests, err
}
