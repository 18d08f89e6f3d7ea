package runpod

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// backfillTimeout ends the reading of a log, which is a stream that has no end.
	backfillTimeout = 3 * time.Second
	maxLog          = 1 << 20
)

// StartLog implements vm.ContainerCloud.
func (c *cloud) StartLog(ctx context.Context, m vm.Machine) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, backfillTimeout)
	defer cancel()
	credential, err := c.Credential(ctx)
	if err != nil {
		return "", err
	}
	address := c.URL(rest.Request{Path: rest.Path("pods", m.ID, "logs"), Query: url.Values{"tail": {"50"}}})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set(credential.Header, credential.Value())
	request.Header.Set("Accept", "text/event-stream")
	reply, err := c.HTTP().Do(request)
	if err != nil {
		return "", fmt.Errorf("reading the pod's log: %w", err)
	}
	defer reply.Body.Close()
	var log strings.Builder
	for lines := bufio.NewScanner(io.LimitReader(reply.Body, maxLog)); lines.Scan(); {
		var event struct{ Line string }
		if data, isData := strings.CutPrefix(lines.Text(), "data:"); isData && json.Unmarshal([]byte(data), &event) == nil {
			log.WriteString(event.Line + "\n")
		}
	}
	return log.String(), nil
}
