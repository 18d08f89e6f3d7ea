package cli

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/server/dashboard"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) serve(ctx context.Context, o *apiStartOptions) error {
	instance := server.Started(a.vars)
	if o.private {
		instance, o.port, o.SingleUser, o.IdleExit = server.Private(a.vars), 0, true, privateIdleExit
	}
	release, err := instance.Claim(ctx)
	if err != nil {
		return err
	}
	defer release()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(o.Host, strconv.Itoa(int(o.port))))
	if err != nil {
		return fmt.Errorf("%w; --host and --port choose another address", err)
	}
	defer listener.Close()

	secret, label := auth.NewSecret(), instance.TokenLabel()
	if o.ControllerOn != "" {
		secret, label = cmp.Or(a.prepareController(o), secret), controller.TokenVar
	}
	o.Owner = auth.LocalCaller(a.vars)
	if a.vars[server.AdminTokenVar] != "" && !o.SingleUser {
		o.Owner, secret, label = api.Caller{ID: "admin", Name: "admin"}, a.vars[server.AdminTokenVar], server.AdminTokenVar
	}
	o.Service, o.Vars, o.LoadConfig, o.Log = a.session.Local, a.vars, a.loadServerConfig, slog.New(slog.NewTextHandler(a.console.Err, nil))
	o.Version, o.Commit = buildVersion()
	o.Pages = dashboard.Handler()
	s, err := server.New(ctx, o.Options)
	if err != nil {
		return err
	}
	if admitted, err := s.AdmitOwner(ctx, secret, label); err != nil {
		return err
	} else if !admitted {
		o.Log.Warn("the token in " + server.AdminTokenVar + " has been revoked, and stays so; set another to get in with it")
	}

	address := listener.Addr().(*net.TCPAddr)
	login := o.login(address, secret)
	// A login to some other server is not ours to replace.
	if saved, _ := client.Saved(a.vars); !o.private && (saved.Endpoint == "" || saved.Started) {
		if err := client.Save(a.vars, login); err != nil {
			return err
		}
	}
	if err := instance.Publish(login); err != nil {
		return err
	}
	o.Log.Info("serving", "endpoint", login.Endpoint, "address", address.String(), "version", o.Version)
	if o.CertFile == "" && !address.IP.IsLoopback() {
		o.Log.Warn("tokens and secrets cross the network in the clear, unless a proxy in front of this server adds TLS; " +
			"--tls-cert and --tls-key do that here")
	}
	// Stopping can take a while, during which commands must wait for the next server and not call this one.
	defer context.AfterFunc(ctx, instance.Withdraw)()
	return s.Serve(ctx, listener)
}

// login is how the server's own machine reaches it.
func (o *apiStartOptions) login(address *net.TCPAddr, secret string) client.Login {
	host := o.Host
	if address.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	login := client.Login{Endpoint: "http://", Token: secret, Started: true, SingleUser: o.SingleUser}
	if o.CertFile != "" {
		pem, _ := os.ReadFile(o.CertFile) // the server has just read it
		login.Endpoint = "https://"
		login.CA, login.ServerName = client.Pinned(pem)
	}
	login.Endpoint += net.JoinHostPort(host, strconv.Itoa(address.Port))
	return login
}

// loadServerConfig leaves out the project file of whatever folder the server was started in.
func (a *app) loadServerConfig() (*config.Config, error) {
	read := func(path string) ([]byte, error) {
		if path == ".sky.yaml" && a.vars["SKYPILOT_PROJECT_CONFIG"] == "" && !slices.Contains(a.configFlags, path) {
			return nil, fs.ErrNotExist
		}
		return yamlfile.ReadFile(path)
	}
	return config.Load(config.Sources{
		Providers: a.session.Local.Providers(), Vars: a.vars, ReadFile: read, Flags: a.configFlags, Controller: task.ControllerRules(),
	})
}
