//go:build !embedagents

package agentbin

import "embed"

var embedded embed.FS
