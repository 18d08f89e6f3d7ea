//go:build embedagents

package agentbin

import "embed"

//go:embed embedded/linux-amd64.gz embedded/linux-arm64.gz
var embedded embed.FS
