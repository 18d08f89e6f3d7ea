package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

// explainTimeout bounds the questions that only make an error more helpful.
const explainTimeout = 10 * time.Second

// explainUnscheduled says all that stands between some pods and a node, and what to run next.
func (v *podWait) explainUnscheduled(ctx context.Context, pods []*corev1.Pod, events diagnose.Events) string {
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	pod, waited := pods[0], time.Since(v.begun).Truncate(time.Second)
	const longer = "--config kubernetes.provision_timeout=SECONDS waits longer"
	verdict := diagnose.Pod(pod, manifest.Container, nil)
	if verdict.Stage == diagnose.Queued {
		return fmt.Sprintf("after %s its pods were still %s\n%s.", waited, v.whyUnscheduled(pod, verdict, nil), longer)
	}

	refusal := diagnose.ParseRefusal(verdict.Reason)
	lines := []string{fmt.Sprintf("%d of %d pod(s) found no node within %s", len(pods), len(v.created), waited)}
	lines = append(lines, v.explainNodes(ctx, pod, refusal)...)
	if selection := diagnose.DescribeSelection(&pod.Spec); refusal.Labels && selection != "" {
		lines = append(lines, "node labels: it needs "+selection)
	}
	if refusal.Devices && fleet.IsClaimed(v.Placement.Resource) {
		lines = append(lines, fmt.Sprintf("%s: each pod claims %s, and no node has that free", v.Placement.Resource, v.Offer.Accelerator))
	}
	if refusal.Claims {
		lines = append(lines, v.explainClaims(ctx, pod)...)
	}
	if news, _ := diagnose.Scaling(events); news != "" {
		lines = append(lines, news)
	}
	lines = append(lines, "the scheduler: "+cmp.Or(refusal.Text, "it has said nothing; is "+pod.Spec.SchedulerName+" running?"))

	infra := shellquote.Word("k8s/" + v.Ref.Region)
	next := "`aloft status --kubernetes` shows who uses the cluster"
	if v.Offer.Accelerator.Count > 0 {
		next = fmt.Sprintf("`aloft gpus list %s --infra %s` shows what is free", v.Offer.Accelerator.Name, infra)
	}
	return strings.Join(append(lines, next+"; --retry-until-up keeps trying, and "+longer+"."), "\n")
}

// explainNodes compares each short resource with the most that is free, and names the taints in the way.
func (v *podWait) explainNodes(ctx context.Context, pod *corev1.Pod, refusal diagnose.Refusal) (lines []string) {
	var nodes *fleet.Fleet
	var used fleet.Usage
	err := callAll(
		func() (err error) { nodes, err = v.provider.survey(ctx, v.Ref.Place); return err },
		func() (err error) { used, err = usage(ctx, v.client); return err },
	)
	if err == nil {
		err = nodes.Unknown
	}
	requests := fleet.Requests(&pod.Spec)
	for _, name := range refusal.Short {
		line := fmt.Sprintf("%s: each pod asks for %s", name, describeAmount(name, requests[name]))
		if err != nil {
			line += "; how much is free is unknown, as the cluster's nodes or pods cannot be listed"
		} else if node := nodes.NodeWithMostFree(used, v.Offer.Accelerator.Name, v.Offer.Spot, name); node != nil {
			line += fmt.Sprintf("; the most free on a suitable node is %s, on %s", describeAmount(name, used.Free(node, name)), node.Name)
		}
		lines = append(lines, line)
	}
	if refusal.Taints && nodes != nil {
		var tainted []string
		for _, node := range nodes.Nodes {
			if obstacle := nodes.WhyUnusable(node, v.Offer.Spot); obstacle != "" {
				tainted = append(tainted, node.Name+" "+obstacle)
			}
		}
		if len(tainted) > 0 {
			lines = append(lines, "taints: "+strings.Join(tainted[:min(len(tainted), 3)], ", ")+"; tolerations go in kubernetes.pod_config")
		}
	}
	return lines
}

func describeAmount(name corev1.ResourceName, amount resource.Quantity) string {
	n, unit := amount.AsApproximateFloat64(), ""
	if slices.Contains([]corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, name) {
		n, unit = n/(1<<30), " GB"
	}
	return task.FormatNumber(math.Round(n*100)/100) + unit
}

func (v *podWait) explainClaims(ctx context.Context, pod *corev1.Pod) (lines []string) {
	for _, name := range claimNames(pod) {
		if claim, _ := v.client.Claims().Get(ctx, name); claim != nil && claim.Status.Phase != corev1.ClaimBound {
			line := fmt.Sprintf("volume claim %s is %s", name, claim.Status.Phase)
			events := diagnose.ByUID(eventsOf(ctx, v.client, "PersistentVolumeClaim", name))[claim.UID]
			progress := events.Last("Provisioning", "ExternalProvisioning", "WaitForFirstConsumer", "FailedBinding")
			if e := cmp.Or(events.LastWarning(), progress); e != nil {
				line += ": " + e.Message
			}
			lines = append(lines, line)
		}
	}
	return lines
}
