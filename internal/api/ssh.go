package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/event"
)

func (s *Service) updateSSHConfig(context.Context, *cluster.Manager, Call, event.Sink) {}
