// Command aloft-agent is the program that aloft puts on each node.
package main

import (
	"os"

	"github.com/aloft-run/aloft/internal/agent"
)

func main() {
	os.Exit(agent.Main(os.Args[1:]))
}
