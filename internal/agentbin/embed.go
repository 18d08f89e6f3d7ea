//go:build embedagents

package agentbin

import "embed"

//go:embed embedded/linux-amd64.gz embedded/linux-amd64.sha256 embedded/linux-arm64.gz embedded/linux-arm64.sha256
var embedded embed.FS
