package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// agentPort is where agents listen, and sharePort where one pod gives the agent to the others. A NetworkPolicy can name them.
	agentPort = 46590
	sharePort = 46591
	// execAttempts is how often a script is tried whose stream fails.
	execAttempts = 3
	// roleDelay is how long an API server may take to learn of a new role binding.
	roleDelay = 5 * time.Second
)

// StartAgent implements provider.Provider.
func (p *Provider) StartAgent(ctx context.Context, ref provider.Ref, node provider.Node, boot wire.Boot) (wire.Booted, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return wire.Booted{}, err
	}
	boot.ListenPort, boot.Teardown, boot.FUSEHelper = agentPort, teardown(ref, node), true
	boot.Pod = true
	if node.ID, err = podName(ctx, client, ref, node); err != nil {
		return wire.Booted{}, err
	}
	if prepared, ok := take(&p.earlyInstalls, p.earlyInstalls.prepared, node.Instance); ok {
		if booted, err := prepared.StartAgent(ctx, boot); err == nil {
			return booted, nil
		}
	}
	var booted wire.Booted
	err = retry.Policy{Attempts: execAttempts}.Do(ctx, func(int) (err error) {
		booted, err = p.installer.StartAgent(ctx, machineOf(client, ref, node.ID, node.IP), boot)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if cause := causeOfDeath(ctx, client, node); cause != "" {
			return provider.Errorf(provider.ThisRegion, "%s", cause)
		}
		wasCut := errors.Is(err, kubeapi.ErrNoStream) || errors.Is(err, io.ErrUnexpectedEOF)
		return retry.If(wasCut, provider.Errorf(provider.ThisRegion, "%w", err))
	})
	return booted, err
}

// machineOf is how the agent is installed in a pod, whose IP may not be known yet.
func machineOf(client *kubeapi.Client, ref provider.Ref, pod, ip string) remote.Machine {
	return remote.Machine{
		Shell: client.Shell(pod, manifest.Container), Setup: remote.StartIn(manifest.AgentDir),
		Peers: remote.Peers{Group: path.Join(ref.Region, ref.Scope, ref.CloudName), Share: wire.Share{IP: ip, Port: sharePort}},
	}
}

// causeOfDeath is empty unless a pod turns out to have died, which its kubelet takes a moment to report.
func causeOfDeath(ctx context.Context, client *kubeapi.Client, node provider.Node) (cause string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, _ = client.Pods().Await(ctx, node.ID, func(pod *corev1.Pod) bool { // without a cause, the first error stands
		if verdict := diagnose.Pod(pod, manifest.Container, nil); verdict.Stage != diagnose.Running {
			cause = verdict.Reason
		}
		return cause != ""
	})
	return cause
}

// teardown is how any pod removes its whole cluster: it deletes the anchor.
func teardown(ref provider.Ref, node provider.Node) wire.Recipe {
	return deletion(ref, node, "configmaps/"+ref.CloudName)
}

// deletion is the recipe by which a pod deletes an object. Its proof is a dry run, which also passes through admission.
func deletion(ref provider.Ref, node provider.Node, object string) wire.Recipe {
	call := ownCall(ref, node, http.MethodDelete, object)
	dryRun := call
	// The API server reads the options of a deletion from the body if there is one, and then ignores the query.
	call.Body, dryRun.Body = `{"propagationPolicy":"Background"}`, `{"propagationPolicy":"Background","dryRun":["All"]}`
	return wire.Recipe{Calls: []wire.HTTPCall{call}, Proof: &wire.Proof{
		Call: dryRun, GrantDelay: roleDelay,
		Advice: "ask the administrator of namespace " + ref.Scope + " to let the pods' account make that call",
	}}
}

// ownCall is a call that a pod makes, with its own account, on an object of its namespace.
func ownCall(ref provider.Ref, node provider.Node, method, object string) wire.HTTPCall {
	host := "${KUBERNETES_SERVICE_HOST}"
	if strings.Contains(node.IP, ":") { // a pod's first address is of its cluster's first family
		host = "[" + host + "]"
	}
	return wire.HTTPCall{
		Method:    method,
		URL:       fmt.Sprintf("https://%s:${KUBERNETES_SERVICE_PORT}/api/v1/namespaces/%s/%s", host, ref.Scope, object),
		TokenFile: kubeapi.AccountDir + "/token", CAFile: kubeapi.AccountDir + "/ca.crt",
	}
}

// AgentDigest implements provider.Provider.
func (p *Provider) AgentDigest(ctx context.Context) (string, error) { return p.env.Agents.Digest(ctx) }

// Dial implements provider.Provider.
func (p *Provider) Dial(ctx context.Context, ref provider.Ref, node provider.Node) (net.Conn, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return nil, err
	}
	if dial, ok := take(&p.earlyInstalls, p.earlyInstalls.dials, node.Instance); ok {
		if conn, err := dial(ctx); err == nil {
			return conn, nil
		}
	}
	pod, err := podName(ctx, client, ref, node)
	if err != nil {
		return nil, err
	}
	return remote.Dial(ctx, client.Shell(pod, manifest.Container), manifest.AgentDir), nil
}
