package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

const browserWait = 10 * time.Minute

type loginOptions struct {
	endpoint, token, caFile string
	relogin, noBrowser      bool
}

func (a *app) apiLoginCommand() *cobra.Command {
	var o loginOptions
	cmd := &cobra.Command{
		Use:   "login",
		Short: "Sign in to an API server, through which every command then works",
		Example: fmt.Sprintf(`  %[1]s api login -e https://aloft.example.com
  %[1]s api login -e https://aloft.example.com --token - <token.txt`, a.program),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.login(cmd.Context(), &o) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.endpoint, "endpoint", "e", "", "the server's `URL`")
	flags.StringVarP(&o.token, "token", "t", "",
		"sign in with this `TOKEN`; - reads it from the input, which keeps it out of your shell's history")
	flags.StringVar(&o.token, "service-account-token", "", "the same as --token")
	flags.Lookup("service-account-token").Hidden = true
	flags.StringVar(&o.caFile, "ca-cert", "", "trust the certificate authority in this `FILE`")
	flags.BoolVar(&o.relogin, "relogin", false, "sign in again, even if the saved token works")
	flags.BoolVar(&o.noBrowser, "no-browser", false, "print the address at which to sign in, and do not open it")
	return cmd
}

func (a *app) login(ctx context.Context, o *loginOptions) error {
	settings, err := a.loadConfig()
	if err != nil {
		return err
	}
	saved, _ := client.Saved(a.vars) // a damaged one is about to be replaced
	login := client.Login{Endpoint: cmp.Or(o.endpoint, a.vars[client.EndpointVar], saved.Endpoint, settings.Server.Endpoint), Token: o.token}
	if login.Endpoint == "" {
		if login.Endpoint, err = a.console.Ask(ctx, "The API server's URL", false); err != nil {
			return err
		}
	}
	if login.Endpoint = strings.TrimRight(strings.TrimSpace(login.Endpoint), "/"); login.Endpoint == saved.Endpoint {
		login = saved
		if o.relogin || o.token != "" {
			login.Token, login.Minted = o.token, false
		}
	}
	if o.caFile != "" {
		pem, err := os.ReadFile(a.vars.ExpandHome(o.caFile))
		if err != nil {
			return fmt.Errorf("reading the certificate authority: %w", err)
		}
		login.CA = string(pem)
	}
	if login.Token == "" && !o.relogin && (a.vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] != "" || login.Endpoint == settings.Server.Endpoint) {
		login.Token = settings.Server.Token
	}

	me, err := a.signIn(ctx, &login, o)
	if err != nil {
		return err
	}
	if err := client.Save(a.vars, login); err != nil {
		return err
	}
	a.out.Printf("Signed in to %s as %s%s.\n", login.Endpoint, ui.Printable(me.Name), parenthesised(string(me.Role)))
	if named := strings.TrimRight(a.vars[client.EndpointVar], "/"); named != "" && named != login.Endpoint {
		a.notes().Warnf("%s names another server, and wins until it is unset.", client.EndpointVar)
	}
	return nil
}

func parenthesised(text string) string {
	if text == "" {
		return ""
	}
	return " (" + ui.Printable(text) + ")"
}

// signIn gives a login a token that works.
func (a *app) signIn(ctx context.Context, login *client.Login, o *loginOptions) (me api.Identity, err error) {
	remote, err := a.session.Dial(*login)
	if err != nil {
		return me, err
	}
	health, err := remote.Health(ctx)
	if err != nil {
		return me, err
	}
	if parsed, _ := url.Parse(login.Endpoint); parsed.Scheme == "http" && parsed.Hostname() != "localhost" &&
		!net.ParseIP(parsed.Hostname()).IsLoopback() {
		a.notes().Warnf("%s has no TLS, so your token and your secrets cross the network in the clear.", login.Endpoint)
	}
	if login.Token != "" && login.Token != "-" {
		if me, err = a.whoIs(ctx, *login); o.token != "" || !errcode.Is(err, errcode.Unauthenticated) {
			return me, err
		}
	}
	if health.OIDC && o.token == "" {
		return a.signInWithBrowser(ctx, login, !o.noBrowser)
	}
	login.Minted = false
	if login.Token, err = a.console.Ask(ctx, "Your token, from an admin of this server", true); err != nil {
		return me, err
	}
	return a.whoIs(ctx, *login)
}

func (a *app) whoIs(ctx context.Context, login client.Login) (api.Identity, error) {
	if !strings.HasPrefix(login.Token, auth.TokenPrefix) || strings.ContainsFunc(login.Token, func(r rune) bool {
		return r <= ' ' || r > '~'
	}) {
		return api.Identity{}, errors.New("a token is one word that starts with " + auth.TokenPrefix + "; `aloft api tokens create` makes one")
	}
	remote, err := client.New(login)
	if err != nil {
		return api.Identity{}, err
	}
	defer remote.Close()
	return api.NewClient(remote).WhoAmI(ctx, api.Call{}, api.None{}, nil)
}

func (a *app) signInWithBrowser(ctx context.Context, login *client.Login, open bool) (api.Identity, error) {
	login.Token, login.Minted = auth.NewSecret(), true
	hash := auth.HashSecret(login.Token)
	address := login.Endpoint + protocol.ApprovePath + "?hash=" + hash
	a.out.Printf("Sign in with a browser, on any machine, at\n\n  %s\n\nand check that it shows the code %s.\n",
		address, a.out.Styled(ui.Bold, protocol.ConfirmationCode(hash)))
	if open {
		a.openBrowser(ctx, address)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, browserWait, fmt.Errorf("nobody signed in within %s; run the command again", browserWait))
	defer cancel()
	for {
		if me, err := a.whoIs(ctx, *login); !errcode.Is(err, errcode.Unauthenticated) {
			return me, err
		} else if err := wake.After(ctx, time.Second); err != nil {
			return me, err
		}
	}
}

// openBrowser may well fail, as on a machine without a screen. The address is printed too.
func (a *app) openBrowser(ctx context.Context, address string) {
	opener := "xdg-open"
	if runtime.GOOS == "darwin" {
		opener = "open"
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), cmp.Or(a.vars["BROWSER"], opener), address)
	cmd.Env = a.vars.List()
	if cmd.Start() == nil {
		_ = cmd.Process.Release()
	}
}

func (a *app) apiLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logout",
		Short: "Go back to working without a server",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			saved, damaged := client.Saved(a.vars)
			if saved.Minted {
				if err := a.revokeOwn(cmd.Context(), saved); err != nil && !errcode.Is(err, errcode.Unauthenticated) {
					a.notes().Warnf("The token could not be revoked, and works until it expires: %v", err)
				}
			}
			if err := client.Forget(a.vars); err != nil {
				return err
			}
			if saved.Endpoint == "" && damaged == nil {
				a.out.Printf("No login was saved.\n")
			} else {
				a.out.Printf("Signed out.\n")
			}
			if settings, err := a.loadConfig(); err == nil && settings.Server.Endpoint != "" {
				a.notes().Warnf("Commands still go to a server, until you remove %s and api_server.endpoint.", client.EndpointVar)
			}
			return nil
		},
	}
}

func (a *app) revokeOwn(ctx context.Context, login client.Login) error {
	remote, err := a.session.Dial(login)
	if err == nil {
		_, err = api.NewClient(remote).RevokeToken(ctx, api.Call{}, api.RevokeTokenRequest{Secret: login.Token}, nil)
	}
	return err
}
