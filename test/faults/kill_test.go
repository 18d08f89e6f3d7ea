package faults_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// inBackground starts a command, and returns a function that waits for it.
func (v victim) inBackground(args ...string) (wait func() testenv.Result) {
	done := make(chan testenv.Result, 1)
	go func() { done <- v.run(args...) }()
	return func() testenv.Result { return <-done }
}

func TestKilledAgents(t *testing.T) {
	v, random := newVictim(t), rand.New(rand.NewPCG(3, 4))
	v.expect(launch("duo", "--num-nodes", "2", "-d",
		`i=0; until [ -e ~/go ]; do i=$((i+1)); echo "line $i"; sleep 0.01; done; echo "that was $i"`), 0)
	followed := v.inBackground("logs", "duo", "1", "--tail", "0")
	for range 12 {
		node := []string{"duo", "duo-worker1"}[random.IntN(2)]
		// The parent of a remote command is the agent.
		agent, err := strconv.Atoi(strings.TrimSpace(v.expect([]string{"ssh", node, "echo $PPID"}, 0)))
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		if err != nil || syscall.Kill(agent, syscall.SIGKILL) != nil {
			t.Fatalf("could not kill agent %d: %v", agent, err)
		}
	}
	v.expect([]string{"ssh", "duo", "touch go"}, 0)
	v.expect([]string{"ssh", "duo-worker1", "touch go"}, 0)

	result, last, ended := followed(), map[string]int{}, 0
	for line := range strings.Lines(result.Stdout) {
		rank, text, _ := strings.Cut(strings.TrimSpace(line), ") ")
		switch {
		case text == fmt.Sprint("line ", last[rank]+1):
			last[rank]++
		case text == fmt.Sprint("that was ", last[rank]):
			ended++
		case strings.HasPrefix(text, "line "):
			t.Fatalf("after line %d came %s", last[rank], line)
		}
	}
	if result.Code != 0 || ended != 2 {
		t.Errorf("%d ranks ended, with code %d: %s", ended, result.Code, result.Stderr)
	}
	v.finish()
}

// TestKilledServer ends a server at points spread over a launch, and starts it again. The job runs once.
func TestKilledServer(t *testing.T) {
	v, random := newVictim(t), rand.New(rand.NewPCG(5, 6))
	server := v.StartAPIServer("--single-user")
	port := server.Endpoint[strings.LastIndex(server.Endpoint, ":")+1:]
	start := time.Now()
	v.expect(launch("timed", "true"), 0)
	length := time.Since(start)

	const rounds = 6
	for round := range rounds {
		name := fmt.Sprint("c", round)
		launched := v.inBackground(launch(name, "echo once >>~/ran")...)
		time.Sleep(time.Duration((float64(round) + random.Float64()) / rounds * float64(length)))
		if err := syscall.Kill(server.PID, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, time.Minute, func() error {
			if result := v.run("api", "start", "--single-user", "--port", port, "--grace", "1s"); result.Code != 0 {
				return fmt.Errorf("starting again: %s", result.Output())
			}
			killed := server.PID
			text, _ := os.ReadFile(v.state("server", "server.json"))
			if err := json.Unmarshal(text, server); err != nil || server.PID == killed {
				return fmt.Errorf("no new server in %s", text)
			}
			return nil
		})
		switch result := launched(); {
		case result.Code == 0:
			if ran := v.expect([]string{"ssh", name, "cat ran"}, 0); ran != "once\n" {
				t.Errorf("round %d ran %q", round, ran)
			}
		// The new server finishes the launch, but a single user's has a new token each time.
		case !strings.Contains(result.Stderr, server.Endpoint) && !strings.Contains(result.Stderr, "the token is not known here"):
			t.Errorf("round %d failed without a cause:\n%s", round, result.Output())
		}
	}
	v.finish()
}

// TestKilledClientKeepsItsSecret ends a launch at points spread over its length.
func TestKilledClientKeepsItsSecret(t *testing.T) {
	v, random := newVictim(t), rand.New(rand.NewPCG(7, 8))
	start := time.Now()
	v.expect(launch("timed", "true"), 0)
	length := time.Since(start)

	const rounds = 4
	for round := range rounds {
		var output strings.Builder
		cmd := v.Command(launch(fmt.Sprint("c", round), "true")...)
		cmd.Stdout, cmd.Stderr = &output, &output
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Duration((float64(round) + random.Float64()) / rounds * float64(length)))
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if strings.Contains(output.String(), secret) {
			t.Errorf("round %d printed the secret:\n%s", round, &output)
		}
	}
	v.expect([]string{"status", "--refresh"}, 0, "timed")
	v.finish()
}
