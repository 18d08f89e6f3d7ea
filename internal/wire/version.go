package wire

import (
	"errors"
	"strconv"
	"strings"
)

// Banner is how an agent greets. Its number rises when a call changes meaning.
const Banner = "SSH-2.0-aloft_2"

// ErrNewerAgent means that the agent speaks a later protocol. It is neither used nor replaced.
var ErrNewerAgent = errors.New("a newer aloft has put its agent there; upgrade this one")

// ErrOlderAgent means that the agent must be upgraded before it can answer a call.
var ErrOlderAgent = errors.New("an earlier aloft put its agent there; `aloft start --force` upgrades it, and leaves its jobs running")

// IsOutdated reports whether the agent speaks an earlier protocol.
func (c *Conn) IsOutdated() bool { return protocolOf(string(c.ServerVersion())) < protocolOf(Banner) }

func protocolOf(banner string) int {
	_, number, _ := strings.Cut(banner, "_")
	protocol, _ := strconv.Atoi(number)
	return protocol
}
