//go:build !linux

package sshhost

import "errors"

func within(string, func() error) error { return errors.ErrUnsupported }
