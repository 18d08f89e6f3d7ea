package sshnode

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"
)

// A connection straight to the agent's port saves an SSH handshake and a layer
// of encryption. It is as safe: the cluster's keys are checked either way.

const directTimeout = time.Second

// DirectAddress returns where this machine reaches an agent without sshd, or "".
// It tries only the address that ssh itself connects to: from behind a proxy or
// NAT, the node's own address may be some other machine's.
func (h *Host) DirectAddress(ctx context.Context, nodeIP string, port int) string {
	ctx, cancel := context.WithTimeout(ctx, directTimeout)
	defer cancel()
	if h.hostname == "" || net.ParseIP(nodeIP).IsLoopback() {
		return ""
	}
	if known, _ := net.DefaultResolver.LookupHost(ctx, h.hostname); !slices.Contains(known, nodeIP) {
		return ""
	}
	address := net.JoinHostPort(nodeIP, strconv.Itoa(port))
	conn, err := DialDirect(ctx, address)
	if err != nil {
		return ""
	}
	_ = conn.Close()
	return address
}

// DialDirect connects to a DirectAddress. If it fails, Host.Dial may still work.
func DialDirect(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: directTimeout}
	return dialer.DialContext(ctx, "tcp", address)
}

// PublicName is the name by which this machine knows the host, or else the node's own address.
func (h *Host) PublicName(nodeIP string) string {
	if name := h.hostname; name != "" && name != "localhost" && !net.ParseIP(name).IsLoopback() {
		return name
	}
	return nodeIP
}
