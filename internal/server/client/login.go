package client

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
)

// EndpointVar names a server, and beats a saved login.
const EndpointVar = "SKYPILOT_API_SERVER_ENDPOINT"

// Login is how to reach a server.
type Login struct {
	Endpoint string `json:"endpoint"`
	Token    string `json:"token"`
	// CA is PEM, to trust in place of the system's authorities.
	CA string `json:"ca,omitempty"`
	// ServerName is the name to expect in its certificate, if that is not the endpoint's.
	ServerName string `json:"server_name,omitempty"`
	// Started means that the server runs on this machine, from this folder of state.
	Started bool `json:"started,omitempty"`
	// SingleUser means that the server is this user's alone, so it is sent the user's environment.
	SingleUser bool `json:"single_user,omitempty"`
	// Minted means that signing in made the token, so signing out revokes it.
	Minted bool `json:"minted,omitempty"`

	// isSaved means that this is the saved login, which commands go through.
	isSaved bool
	// tunnelled means that the endpoint is only a name for a controller.
	tunnelled bool
}

// Pinned returns the CA and the ServerName with which a server's own machine trusts its certificate, whatever names that has.
func Pinned(certificates []byte) (ca, serverName string) {
	for block, rest := pem.Decode(certificates); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue // the file may hold the key too
		}
		if ca == "" && len(certificate.DNSNames) > 0 {
			serverName = strings.Replace(certificate.DNSNames[0], "*", "aloft", 1)
		} else if ca == "" && len(certificate.IPAddresses) > 0 {
			serverName = certificate.IPAddresses[0].String()
		}
		ca += string(pem.EncodeToMemory(block))
	}
	return ca, serverName
}

func loginPath(vars environ.Vars) string { return filepath.Join(vars.StateDir(), "login.json") }

// Saved returns the saved login, which is empty if there is none.
func Saved(vars environ.Vars) (login Login, err error) {
	text, err := os.ReadFile(loginPath(vars))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return login, nil
	} else if err == nil {
		err = json.Unmarshal(text, &login)
	}
	if err != nil {
		return Login{}, fmt.Errorf("reading %s: %w; run `aloft api logout`, and sign in again", loginPath(vars), err)
	}
	return login, nil
}

// Save makes a login the one that commands use.
func Save(vars environ.Vars, login Login) error {
	text, _ := json.MarshalIndent(login, "", "  ") // plain structs always encode
	if err := errors.Join(os.MkdirAll(vars.StateDir(), 0o700), atomicfile.Write(loginPath(vars), append(text, '\n'), 0o600)); err != nil {
		return fmt.Errorf("saving the login: %w", err)
	}
	return nil
}

// Forget removes the saved login.
func Forget(vars environ.Vars) error {
	if err := os.Remove(loginPath(vars)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Current returns the login that commands use. The variables come first, then the saved login, then the config.
// The login's Endpoint is empty if there is none.
func Current(vars environ.Vars, named config.Server) (Login, error) {
	saved, err := Saved(vars)
	// A saved token goes only to the server that it is for.
	if saved.Endpoint == "" || vars[EndpointVar] != "" && named.Endpoint != saved.Endpoint {
		return Login{Endpoint: named.Endpoint, Token: named.Token}, err
	}
	if vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] != "" {
		saved.Token = cmp.Or(named.Token, saved.Token)
	}
	saved.isSaved = true
	return saved, nil
}
