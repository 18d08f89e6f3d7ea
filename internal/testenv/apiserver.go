package testenv

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// APIServer is aloft's API server, run by a user with that user's credentials and config.
type APIServer struct {
	Admin *User `json:"-"`

	Endpoint string `json:"endpoint"`
	Token    string `json:"token"`
	PID      int    `json:"pid"`
}

// StartAPIServer starts a server on any free port, unless the flags name one. The user's commands then go through it.
func (u *User) StartAPIServer(flags ...string) *APIServer {
	u.t.Helper()
	u.t.Cleanup(func() {
		u.Run("down", "--all-users", "--yes") // the user's own cleanup reports what is left
		u.Must("api", "stop")
		log, _ := os.ReadFile(filepath.Join(u.Vars.StateDir(), "server", "server.log"))
		if u.t.Failed() {
			u.t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-4000):])
		}
	})
	u.Must(append([]string{"api", "start", "--port", "0", "--grace", "1s"}, flags...)...)
	server := &APIServer{Admin: u}
	text, _ := os.ReadFile(filepath.Join(u.Vars.StateDir(), "server", "server.json"))
	if err := json.Unmarshal(text, server); err != nil {
		u.t.Fatal(err)
	}
	return server
}

// NewMember makes someone who has no credentials but a token, and is signed in with it.
func (s *APIServer) NewMember(name, role string) *User {
	t := s.Admin.t
	t.Helper()
	s.Admin.Must("api", "users", "add", name, "--role", role)
	member := NewUser(t)
	login := member.Command("api", "login", "--endpoint", s.Endpoint, "--token", "-")
	login.Stdin = strings.NewReader(s.Admin.Must("api", "tokens", "create", "--user", name))
	if result := Capture(t, login); result.Code != 0 {
		t.Fatal(result.Output())
	}
	return member
}
