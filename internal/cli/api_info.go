package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

func (a *app) apiInfoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "info", Short: "Show which server commands go through, and who you are there", Args: cobra.NoArgs}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		call, err := a.accountCall()
		if err != nil {
			return err
		}
		var info serverInfoJSON
		info.Client.Version, info.Client.Commit = buildVersion()
		if a.session.Remote != nil {
			info.Server = &serverJSON{URL: a.session.Remote.Endpoint()}
			if info.Server.Health, err = a.session.Remote.Health(cmd.Context()); err != nil {
				return err
			}
		}
		me, err := a.api.WhoAmI(cmd.Context(), call, api.None{}, nil)
		info.User = me.Name
		if wantsJSON() {
			return cmp.Or(err, printJSON(a.out, info))
		}
		a.out.Printf("Client:     %s (%.12s)\n", info.Client.Version, info.Client.Commit)
		if s := info.Server; s == nil {
			a.out.Printf("Server:     none; commands run on this machine\n")
		} else {
			a.out.Printf("Server:     %s, %s\n", s.URL, ui.Printable(fmt.Sprintf("%s, %s (%.12s)", s.Status, s.Version, s.Commit)))
		}
		if err == nil {
			a.out.Printf("User:       %s%s\nWorkspace:  %s\n", ui.Printable(me.Name), parenthesised(string(me.Role)), ui.Printable(me.Workspace))
			a.printLimits(me)
		}
		return err
	}
	return cmd
}

func (a *app) printLimits(me api.Identity) {
	var used []string
	for _, amount := range []struct {
		format string
		held   float64
		limit  *float64
	}{
		{"%g of %g clusters", me.Holding.Clusters, me.Limits.Clusters},
		{"%g of %g GPUs", me.Holding.GPUs, me.Limits.GPUs},
		{"$%.2f of $%.2f an hour", me.Holding.HourlyCost, me.Limits.HourlyCost},
	} {
		if amount.limit != nil {
			used = append(used, fmt.Sprintf(amount.format, amount.held, *amount.limit))
		}
	}
	if len(used) > 0 {
		a.out.Printf("Limits:     %s\n", strings.Join(used, ", "))
	}
}

// serverInfoJSON has SkyPilot's field names.
type serverInfoJSON struct {
	Client struct {
		Version string `json:"version"`
		Commit  string `json:"commit"`
	} `json:"client"`
	Server *serverJSON `json:"server"`
	User   string      `json:"user"`
}

type serverJSON struct {
	URL string `json:"url"`
	protocol.Health
}
