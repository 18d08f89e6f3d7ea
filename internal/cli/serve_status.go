package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
)

// shownReplicas is how many replicas of each service are listed, unless all are asked for.
const shownReplicas = 10

func (a *app) serveStatusCommand() *cobra.Command {
	var verbose, endpoint, token bool
	var cmd *cobra.Command
	cmd = a.listServicesCommand(false, func(states []api.ServiceState, host session.ServiceHost) error {
		switch {
		case !endpoint && !token:
			a.printServices(states, host, false, verbose, verbose)
		case len(states) != 1:
			return fmt.Errorf("--endpoint and --token need exactly one service, and there are %d", len(states))
		case token:
			return a.printServiceToken(cmd.Context(), states[0].Name)
		case session.EndpointOf(&states[0], host) == "":
			return fmt.Errorf("%s has no endpoint yet", states[0].Name)
		default:
			a.out.Printf("%s\n", session.EndpointOf(&states[0], host))
		}
		return nil
	})
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show more columns, and every replica")
	cmd.Flags().BoolVar(&endpoint, "endpoint", false, "print only the address of one service")
	cmd.Flags().BoolVar(&token, "token", false, "print only the token that aloft gave one service")
	cmd.MarkFlagsMutuallyExclusive("endpoint", "token")
	return cmd
}

func (a *app) printServiceToken(ctx context.Context, name string) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	ops, _, err := a.servicesServer(ctx, call, false)
	if err != nil {
		return err
	}
	token, err := ops.ServiceToken(ctx, call, api.OnService{Name: name}, nil)
	if err != nil {
		return err
	} else if token == "" {
		return fmt.Errorf("aloft has given %s no token; `serve up` and `serve update` give one unless the service "+
			"is public, checks its clients itself, or listens only on loopback", name)
	}
	a.out.Printf("%s\n", string(token))
	return nil
}

// listServicesCommand is the `status` of services, or of pools. It calls show unless JSON is asked for.
func (a *app) listServicesCommand(pools bool, show func([]api.ServiceState, session.ServiceHost) error) *cobra.Command {
	req, words := api.ServicesRequest{Pools: pools}, wordsFor(pools)
	cmd := &cobra.Command{
		Use: "status [" + strings.ToUpper(words.noun) + "...]", Short: "List " + words.noun + "s and their " + words.member + "s",
	}
	cmd.Flags().BoolVarP(&req.AllUsers, "all-users", "u", false, "include other users' "+words.noun+"s")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call, err := a.call()
		if err != nil {
			return err
		}
		req.Patterns = args
		states, host, err := a.session.ListServices(cmd.Context(), call, req)
		if err != nil {
			return err
		} else if wantsJSON() {
			return printJSON(a.out, append([]api.ServiceState{}, states...))
		}
		return show(states, host)
	}
	return cmd
}

func serviceStatusCell(status string) ui.Cell {
	switch {
	case status == "READY":
		return ui.Cell{Text: status, Style: ui.Green}
	case strings.HasPrefix(status, "FAILED"):
		return ui.Cell{Text: status, Style: ui.Red}
	}
	return ui.Cell{Text: status, Style: ui.Yellow}
}

// printServices prints the table of services, or of pools, and that of their replicas.
func (a *app) printServices(states []api.ServiceState, host session.ServiceHost, pools, verbose, everyReplica bool) {
	words, now := wordsFor(pools), time.Now()
	title := strings.ToUpper(words.noun[:1]) + words.noun[1:]
	a.out.Heading(title + "s")
	if len(states) == 0 {
		a.out.Printf("No existing %ss.\n", words.noun)
		return
	}
	services := ui.NewTable(append(ui.Texts("NAME", "VERSION", "UPTIME", "STATUS", strings.ToUpper(words.member)+"S"),
		ui.If(!pools, "ENDPOINT"),
		ui.If(verbose, "AUTOSCALING_POLICY"), ui.If(verbose && !pools, "LOAD_BALANCING_POLICY"), ui.If(verbose, "REQUESTED_RESOURCES"))...)
	replicas := ui.NewTable(ui.Text(strings.ToUpper(words.noun)+"_NAME"), ui.Text("ID"), ui.Text("VERSION"), ui.If(!pools, "ENDPOINT"),
		ui.Text("LAUNCHED"), ui.Text("INFRA"), ui.Text("RESOURCES"), ui.Text("STATUS"), ui.If(pools, "USED_BY"))
	if !verbose {
		replicas.Spare("LAUNCHED", "ENDPOINT", "RESOURCES")
	}
	var remarks, replicaRemarks []string
	listed := 0
	for i := range states {
		s := &states[i]
		ready, live, uptime := 0, 0, ""
		for j := range s.Replicas {
			r := &s.Replicas[j]
			if r.Status == "READY" {
				ready++
			}
			if !r.Removed {
				live++
			}
			if !everyReplica && j < len(s.Replicas)-shownReplicas {
				continue
			}
			resources := ""
			listed++
			if r.NumNodes > 0 {
				resources = listing.DescribeResources(&api.Cluster{NumNodes: r.NumNodes, Offer: r.Offer}, verbose)
			}
			replicas.Add(ui.Text(s.Name), ui.Text(strconv.Itoa(r.ID)), ui.Text(strconv.Itoa(r.Version)), ui.If(!pools, r.Address),
				ui.Text(ui.Ago(r.Launched, now)), ui.Text(r.Infra), ui.Text(resources), serviceStatusCell(r.Status), ui.If(pools, joinIDs(r.Jobs)))
			if r.Reason != "" && (verbose || r.Status == "NOT_READY" || r.Status == "FAILED_CLEANUP") {
				replicaRemarks = append(replicaRemarks, fmt.Sprintf("%s, %s %d: %s", s.Name, words.member, r.ID, r.Reason))
			}
		}
		if !s.ReadySince.IsZero() {
			uptime = ui.Duration(now.Sub(s.ReadySince))
		}
		services.Add(ui.Text(s.Name), ui.Text(describeVersions(s)), ui.Text(uptime), serviceStatusCell(s.Status),
			ui.Text(fmt.Sprintf("%d/%d", ready, live)),
			ui.If(!pools, session.EndpointOf(s, host)), ui.If(verbose, s.Scaling), ui.If(verbose && !pools, s.Balancing),
			ui.If(verbose, describeRequested(s)))
		for _, remark := range []string{s.Problem, s.Canary} {
			if remark != "" {
				remarks = append(remarks, s.Name+": "+remark)
			}
		}
	}
	a.out.Table(services)
	a.printServiceRemarks(remarks)
	if listed > 0 {
		a.out.Printf("\n")
		a.out.Heading(title + " " + strings.ToUpper(words.member[:1]) + words.member[1:] + "s")
		a.out.Table(replicas)
		a.printServiceRemarks(replicaRemarks)
	}
}

func (a *app) printServiceRemarks(remarks []string) {
	for _, remark := range remarks {
		a.out.Printf("%s\n", a.out.Styled(ui.Yellow, ui.Printable(remark)))
	}
}

// describeVersions lists those that serve, or else the latest.
func describeVersions(s *api.ServiceState) string {
	if len(s.Versions) == 0 {
		return strconv.Itoa(s.Version)
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(s.Versions), "[]"), " ", ",")
}

func describeRequested(s *api.ServiceState) string {
	var kinds []string
	for _, r := range s.Requested {
		cpus := "CPU:1+"
		if r.CPUs.Value > 0 {
			cpus = "CPU:" + r.CPUs.String()
		}
		kinds = append(kinds, cmp.Or(r.Accelerator.String(), cpus))
	}
	return fmt.Sprintf("%dx[%s]", s.NumNodes, strings.Join(slices.Compact(kinds), ", "))
}

func joinIDs(ids []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ", ")
}
