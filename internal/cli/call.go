package cli

import (
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/config"
)

// accountCall is a call that sends a server no config, so that it works for a user whose config the server refuses.
func (a *app) accountCall() (api.Call, error) {
	call, err := a.call()
	if a.session.Remote != nil {
		call.Config = nil
	}
	return call, err
}

// call describes the user and their configuration to an operation. A task's
// config section ranks above the files and below --config.
func (a *app) call(fromTask ...config.Layer) (api.Call, error) {
	settings, err := a.loadConfig(fromTask...)
	if err != nil {
		return api.Call{}, err
	}
	call := api.Call{
		Caller: auth.LocalCaller(a.vars), Config: settings, Vars: a.vars, Command: maskedCommand(a.program, a.args), Async: a.async,
	}
	err = a.session.Connect(settings)
	a.api = a.session.API
	return call, err
}
