//go:build bench

package bench_test

import (
	"bufio"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// evaluator runs each line of its input, and then prints a line, so that one program's calls can be timed from outside.
const evaluator = `
import io, sys, sky
out = io.StringIO()
for line in sys.stdin:
    exec(line)
    print(flush=True)
`

// startProgram returns a function that has a running Python program execute a line.
func startProgram(t *testing.T, user *testenv.User, python string) func(format string, args ...any) {
	cmd := user.Program(python, "-c", evaluator)
	cmd.Stderr = t.Output()
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	lines := bufio.NewReader(output)
	return func(format string, args ...any) {
		fmt.Fprintf(input, format+"\n", args...)
		if _, err := lines.ReadString('\n'); err != nil {
			t.Fatalf("the program has ended: %v", err)
		}
	}
}

func TestSDK(t *testing.T) {
	python := testenv.NewVenv(t, "aloft").Python
	command := filepath.Join(filepath.Dir(python), "aloft")
	_, bash, _ := testenv.Images()
	user := testenv.Kubernetes(t).NewUser(bash)
	t.Cleanup(func() { user.Must("api", "stop") })
	program := func(name string, args ...string) func(int) {
		return func(int) { succeed(t, user.Program(name, args...)) }
	}
	compare(t, "import sky", 21, 3,
		contender{run: program(python, "-c", "import json, http.client")}, contender{run: program(python, "-c", "import sky")})

	execute := startProgram(t, user, python)
	execute(`sky.get(sky.launch(sky.Task(resources={"infra": "local"}), "idle"))`)
	compare(t, "sky.get(sky.status()), against aloft status", 51, 1,
		contender{run: program(command, "status")}, contender{run: func(int) { execute("assert len(sky.get(sky.status())) == 1") }})

	const launch = `job, _ = sky.stream_and_get(sky.launch(sky.Task(run="echo hi", resources={"infra": %q}), "c"), output_stream=out); ` +
		`assert sky.tail_logs("c", job, True, output_stream=out) == 0`
	for _, infra := range []string{"local", "k8s"} {
		after := func(round int) {
			user.Must("down", "-y", "c")
			if infra != "local" {
				stagger(round)
			}
		}
		compare(t, "sky.launch to the end of tail_logs, "+infra, launchRounds, 1.1,
			contender{program(command, "launch", "-y", "-c", "c", "--infra", infra, "echo hi"), after},
			contender{func(int) { execute(launch, infra) }, after})
	}
}
