package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// askTimeout bounds a short script in a pod.
const askTimeout = time.Minute

// preparePods does what only a running container allows. A pod with no volume, privilege or fast network needs none of it.
func (l *launch) preparePods(ctx context.Context, pods []*corev1.Pod) error {
	err := callAll(
		func() error { return l.openVolumes(ctx, pods) },
		func() error { return l.linkHomeVolumes(ctx, pods) },
		func() error { return l.checkFabric(ctx, pods[0]) },
	)
	if err != nil {
		return err
	}
	return l.recordDevices(ctx, pods)
}

// ask runs a short script in a pod, and returns what it printed. One whose stream is cut is run again, which must do no harm.
func (l *launch) ask(ctx context.Context, pod *corev1.Pod, script string) (output string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errors.New("the pod did not answer within a minute"))
	defer cancel()
	err = retry.Policy{Attempts: execAttempts, Pause: time.Second / 4}.Do(ctx, func(int) error {
		output, err = l.client.Run(ctx, pod.Name, manifest.Container, script, "")
		return retry.If(errors.Is(err, kubeapi.ErrNoStream), err)
	})
	return output, err
}

// checkFabric warns of an image without the library that the fast network needs, as NCCL would quietly use TCP.
// That is no error, since the task's setup may install it.
func (l *launch) checkFabric(ctx context.Context, pod *corev1.Pod) error {
	library, remedy := "libibverbs.so", "rdma-core"
	switch l.Placement.Fabric.Kind {
	case "":
		return nil
	case fleet.EFA:
		library, remedy = "libnccl-net", "AWS's EFA installer, with its plugin for NCCL"
	case fleet.TCPX, fleet.TCPXO:
		library, remedy = "libnccl-net", "Google's plugin for NCCL, which goes on the nodes"
	}
	found, err := l.ask(ctx, pod, `/sbin/ldconfig -p 2>/dev/null | grep -F `+library+`
IFS=:
for folder in $LD_LIBRARY_PATH /usr/local/nvidia/lib64 /usr/lib64 /usr/lib/*-linux-gnu /usr/local/lib /opt/amazon/ofi-nccl/lib*; do
  for file in "$folder"/`+library+`*; do if [ -e "$file" ]; then echo "$file"; fi; done
done`)
	if err != nil {
		return fmt.Errorf("looking for the fast network's libraries: %w", err)
	} else if found == "" {
		l.events.Warnf("The pods are on the fast network, but have no %s, so NCCL will use plain TCP. Install %s.", library, remedy)
	}
	return nil
}

// listDevices prints the GPUs that NVIDIA's device plugin has assigned, by either of its two ways, and then all that the pod sees.
const listDevices = `echo "$NVIDIA_VISIBLE_DEVICES" $(ls /var/run/nvidia-container-devices 2>/dev/null) .
PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/usr/local/nvidia/lib64 nvidia-smi -L 2>/dev/null; true`

var (
	deviceID  = regexp.MustCompile(`^((GPU|MIG)-[\w/-]+|\d+)$`)
	listedGPU = regexp.MustCompile(`(?m)^GPU (\d+): .*\(UUID: (\S+)\)`)
)

// recordDevices notes which GPUs are a privileged pod's own, since it sees all of its node's.
func (l *launch) recordDevices(ctx context.Context, pods []*corev1.Pod) error {
	count := int(l.Offer.Accelerator.Count)
	indexes := make([]int, len(pods))
	for i := range indexes {
		indexes[i] = i
	}
	return inParallel(ctx, indexes, func(ctx context.Context, i int) error {
		pod := pods[i]
		if count == 0 || !*manifest.SecurityOf(pod).Privileged || pod.Annotations[manifest.AnnotationDevices] != "" {
			return nil
		}
		answer, err := l.ask(ctx, pod, listDevices)
		if err != nil {
			return fmt.Errorf("asking %s for its GPUs: %w", nodeName(pod), err)
		}
		own, visible := parseDevices(answer)
		if len(own) != count {
			if visible > count {
				l.events.Warnf("%s is privileged and sees %d GPUs, and its node does not say which are its own. "+
					"Jobs may share a GPU with other pods; ask for all of a node's GPUs, or drop the privilege.", nodeName(pod), visible)
			}
			return nil
		}
		var patch metadataPatch
		patch.Metadata.Annotations = map[string]*string{manifest.AnnotationDevices: new(strings.Join(own, ","))}
		pods[i] = pod.DeepCopy()
		pods[i].Annotations[manifest.AnnotationDevices] = strings.Join(own, ",")
		return l.client.Pods().Patch(ctx, pod.Name, patch)
	})
}

// parseDevices reads the answer to listDevices. It prefers indexes to UUIDs, which some frameworks cannot parse.
func parseDevices(answer string) (own []string, visible int) {
	assigned, listing, _ := strings.Cut(answer, "\n")
	indexes := map[string]string{}
	for _, gpu := range listedGPU.FindAllStringSubmatch(listing, -1) {
		indexes[gpu[2]] = gpu[1]
	}
	for id := range strings.FieldsSeq(strings.ReplaceAll(assigned, ",", " ")) {
		if index, listed := indexes[id]; listed {
			own = append(own, index)
		} else if deviceID.MatchString(id) {
			own = append(own, id)
		}
	}
	return own, len(indexes)
}
