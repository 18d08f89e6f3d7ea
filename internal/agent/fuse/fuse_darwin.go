package fuse

import (
	"context"
	"errors"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
)

var errNotLinux = errors.New("aloft mounts buckets only on Linux")

func (request) fulfil(context.Context, nodedir.Dir, string, []string) error { return errNotLinux }

// Help needs Linux.
func Help(context.Context, nodedir.Dir) error { return errNotLinux }

// StartHelper has nothing to do without containers.
func StartHelper(nodedir.Dir) error { return nil }
