package containernode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

// Node is a container that has the agent. It is safe for concurrent use.
type Node struct {
	// Shell runs scripts through the agent's door, which starts them in the agent's folder.
	Shell     remote.Shell
	Installer *remote.Installer
}

// KeepTags stores one line of text for the provider.
func (n Node) KeepTags(ctx context.Context, tags []byte) error {
	// Read fails on a line that was cut short. An image need not have the wc that remote.SaveInput uses.
	const script = `IFS= read -r line && printf %s "$line" >tags.$$ && mv -f tags.$$ tags`
	if err := n.Shell(ctx, script, strings.NewReader(string(tags)+"\n"), nil, nil); err != nil {
		return fmt.Errorf("writing to the container's disk: %w", err)
	}
	return nil
}

// Tags returns what KeepTags was last given.
func (n Node) Tags(ctx context.Context) ([]byte, error) {
	var tags bytes.Buffer
	if err := n.Shell(ctx, "[ ! -f tags ] || cat tags", nil, &tags, nil); err != nil {
		return nil, err
	} else if tags.Len() == 0 {
		return nil, errors.New("its launch did not finish")
	}
	return tags.Bytes(), nil
}

// StartAgent starts or updates the agent.
func (n Node) StartAgent(ctx context.Context, boot wire.Boot) (wire.Booted, error) {
	return n.Installer.StartAgent(ctx, remote.Machine{Shell: n.Shell, Setup: remote.StartIn(".")}, boot)
}

// Dial opens a byte stream to the agent.
func (n Node) Dial(ctx context.Context) net.Conn {
	return remote.Attach(ctx, n.Shell, "exec ./aloft-agent relay .")
}
