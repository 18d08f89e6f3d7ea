package wire

import (
	"errors"
	"strconv"
	"strings"
)

// Banner is how an agent greets. Its number rises when a call changes meaning.
const Banner = "SSH-2.0-aloft_1"

// ErrNewerAgent means that the agent speaks a later protocol. It is neither used nor replaced.
var ErrNewerAgent = errors.New("a newer aloft has put its agent there; upgrade this one")

func protocolOf(banner string) int {
	_, number, _ := strings.Cut(banner, "_")
	protocol, _ := strconv.Atoi(number)
	return protocol
}
