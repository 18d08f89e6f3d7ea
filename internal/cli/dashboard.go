package cli

import (
	"cmp"
	"context"
	"fmt"
	"html"
	"net/url"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) dashboardCommand() *cobra.Command {
	cmd := a.pageCommand("", "/", "Open the dashboard in a browser")
	cmd.Aliases = []string{"ui"}
	return cmd
}

// pageCommand opens a page, on the user's controller of a kind if they have one.
func (a *app) pageCommand(kind controller.Kind, page, short string) *cobra.Command {
	var noBrowser bool
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.openPage(cmd.Context(), kind, page, !noBrowser) },
	}
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "print the link, and do not open it")
	return cmd
}

func (a *app) openPage(ctx context.Context, kind controller.Kind, page string, inBrowser bool) error {
	call, err := a.call()
	if err != nil {
		return err
	}
	if kind != "" {
		if placed, err := a.session.Controller(ctx, call, kind, controller.StartIfStopped); err != nil {
			return err
		} else if placed != nil {
			return a.openControllerPage(ctx, call, placed, page, inBrowser)
		}
	}
	server, err := a.session.Background(ctx)
	if err != nil {
		return err
	}
	if err = a.showLink(ctx, call, server.Client, server.Endpoint, page, inBrowser); err == nil && a.session.Remote == nil {
		a.notes().Notef("A background server on this machine shows the dashboard for as long as a page is open.")
		a.noteControllers(ctx, call)
	}
	return err
}

func (a *app) showLink(ctx context.Context, call api.Call, server *api.Client, endpoint, page string, inBrowser bool) error {
	link, err := server.BrowserLink(ctx, call, api.None{}, nil)
	if err != nil {
		return err
	}
	link = endpoint + link + "&next=" + url.QueryEscape(page)
	a.out.Printf("%s\n", link)
	a.notes().Notef("The link signs one browser in, within a minute.")
	if !inBrowser {
		return nil
	}
	// The browser is handed a file, as everyone on this machine can read a program's arguments.
	path := filepath.Join(a.vars.StateDir(), "dashboard.html")
	redirect := `<!doctype html><title>aloft</title><meta http-equiv="refresh" content="0;url=` + html.EscapeString(link) + `">`
	if err := cmp.Or(os.MkdirAll(a.vars.StateDir(), 0o700), atomicfile.Write(path, []byte(redirect), 0o600)); err != nil {
		return fmt.Errorf("opening a browser: %w", err)
	}
	a.openBrowser(ctx, (&url.URL{Scheme: "file", Path: path}).String())
	return nil
}
