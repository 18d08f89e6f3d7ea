package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
)

// ExternalLinks lists the kinds of address that the dashboard picks out of logs.
func (s *Service) ExternalLinks(_ context.Context, call Call, _ None, _ event.Sink) ([]config.ExternalLink, error) {
	return call.Config.Server.ExternalLinks, nil
}
