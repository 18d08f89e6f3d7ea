package testenv

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// WithReplicaProgram puts test/serve/replica in the user's folder as app/replica, and has their services removed when the test ends.
func (u *User) WithReplicaProgram() *User {
	u.t.Helper()
	program := filepath.Join(u.Dir, "app", "replica")
	cmd := exec.CommandContext(u.t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./test/serve/replica")
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if result := Capture(u.t, cmd); result.Code != 0 {
		u.t.Fatal(result.Output())
	}
	u.t.Cleanup(func() {
		if u.t.Failed() {
			u.t.Log(u.Run("serve", "status", "-v").Output(), u.Run("serve", "logs", "web", "--controller", "--no-follow").Output())
		}
		if result := u.Run("serve", "down", "--all", "--yes"); result.Code != 0 {
			u.t.Errorf("removing the test's services: %s", result.Stderr)
		}
		u.Run("api", "stop") // the controller would linger
	})
	return u
}

// Service is what `serve status -o json` says of one.
type Service struct {
	Status, Problem string
	Port            int
	Replicas        []struct {
		ID, Version     int
		Status, Cluster string
		Removed         bool
	}
}

// Summary has a word such as 2:READY, the version and state, for each replica that has a cluster.
func (s Service) Summary() string {
	var words []string
	for _, r := range s.Replicas {
		if !r.Removed {
			words = append(words, fmt.Sprint(r.Version, ":", r.Status))
		}
	}
	return strings.Join(words, " ")
}

// AwaitService waits until a service's Summary is as given, and its Problem contains a text.
func (u *User) AwaitService(name, summary, problem string) Service {
	u.t.Helper()
	var found []Service
	Eventually(u.t, 3*time.Minute, func() error {
		found = nil
		if err := json.Unmarshal([]byte(u.Must("serve", "status", name, "-o", "json")), &found); err != nil || len(found) != 1 {
			return fmt.Errorf("got %+v: %w", found, err)
		} else if found[0].Summary() != summary || !strings.Contains(found[0].Problem, problem) {
			return fmt.Errorf("want %q and %q, got %+v", summary, problem, found[0])
		}
		return nil
	})
	return found[0]
}

// WithSpareEndpointPort runs what starts a service, and keeps the first ports of the endpoints' range from it meanwhile.
// Every server takes the lowest that is free, so another test's would take this one's while its server restarts.
func WithSpareEndpointPort(ctx context.Context, start func()) {
	var config net.ListenConfig
	for port := 30001; port <= 30020; port++ {
		if listener, err := config.Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			defer listener.Close()
		}
	}
	start()
}
