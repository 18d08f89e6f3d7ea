//go:build bench

package soak_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// fault strikes once, and returns when it is over.
type fault struct {
	name   string
	strike func()
}

// pick returns one of the names that are not the user's own clusters', which nothing would bring back.
func pick(names []string) (string, bool) {
	names = slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "keep-") })
	if len(names) == 0 {
		return "", false
	}
	return names[rand.N(len(names))], true
}

func (u *user) deletePod() {
	if pod, ok := pick(strings.Fields(u.cluster.Kubectl("get", "pods", "-o", "name"))); ok {
		u.cluster.Kubectl("delete", pod, "--wait=false", "--ignore-not-found")
	}
}

func (u *user) cancelAllocation() {
	if job, ok := pick(u.slurm.Jobs()); ok {
		u.slurm.Admin("scancel --quiet " + strings.Fields(job)[0])
	}
}

// killAgent kills that of a pod, whose supervisor is its first process. The agent of keep-pod is measured, and so is spared.
func (u *user) killAgent() {
	if pod, ok := pick(strings.Fields(u.cluster.Kubectl("get", "pods", "-o", "name"))); ok {
		kill := u.Program("kubectl", "--kubeconfig", u.cluster.Kubeconfig, "exec", pod, "--", "sh", "-c", "kill -9 "+agentPID)
		_ = kill.Run() // the pod may have gone
	}
}

// expireToken leaves the user without a good token for a while, as until they sign in again.
func (u *user) expireToken() {
	u.cluster.Kubectl("delete", "secret", fmt.Sprint("token-", u.tokens))
	time.Sleep(15*time.Second + rand.N(30*time.Second)) // Kubernetes itself trusts it for ten seconds more
	u.renewToken()
}

func (u *user) killServer() {
	if pid := u.serverPID(); pid != 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	time.Sleep(rand.N(20 * time.Second))
	u.Must("jobs", "queue") // any such command starts it again
}

// relay carries connections from a port on loopback.
type relay struct {
	address string

	mu sync.Mutex
	// whole ends when the relay is cut.
	whole context.Context //nolint:containedctx // it is a signal
	sever func()
}

func newRelay(t *testing.T, network, target string) *relay {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{address: listener.Addr().String()}
	r.mend()
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(near, network, target)
		}
	}()
	return r
}

func (r *relay) carry(near net.Conn, network, target string) {
	defer near.Close()
	r.mu.Lock()
	whole := r.whole
	r.mu.Unlock()
	far, err := new(net.Dialer).DialContext(whole, network, target)
	if err != nil {
		return
	}
	defer context.AfterFunc(whole, func() { _ = far.Close() })()
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

func (r *relay) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.whole, r.sever = context.WithCancel(context.Background())
}

// cut breaks every connection, and lets none through for up to a minute.
func (r *relay) cut() {
	r.sever()
	time.Sleep(rand.N(time.Minute))
	r.mend()
}
