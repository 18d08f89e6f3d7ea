package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// listClosed prints the user's group, and the number of each folder that the user cannot write to. A pod with an agent has been seen to.
const listClosed = `[ ! -e ` + manifest.AgentDir + `/identity.json ] || exit 0
n=0 closed=
for folder; do
  if [ -d "$folder" ] && [ ! -w "$folder" ]; then closed="$closed $n"; fi
  n=$((n + 1))
done
[ -z "$closed" ] || echo "$(id -g || echo 0)$closed"`

// openVolumes lets the image's user write to the volumes whose storage ignores fsGroup, as host paths and NFS do.
func (l *launch) openVolumes(ctx context.Context, pods []*corev1.Pod) error {
	// All pods share the other kinds, so those need opening only once.
	if err := l.openFolders(ctx, pods[0], manifest.Folders(pods[0])); err != nil {
		return err
	}
	return inParallel(ctx, pods[1:], func(ctx context.Context, pod *corev1.Pod) error {
		own := slices.DeleteFunc(manifest.Folders(pod), func(f manifest.Folder) bool { return f.Volume.HostPath == nil })
		return l.openFolders(ctx, pod, own)
	})
}

// openFolders tries the pod's own sudo, and then a short-lived pod that runs as root.
func (l *launch) openFolders(ctx context.Context, pod *corev1.Pod, folders []manifest.Folder) error {
	group, closed, err := l.closedFolders(ctx, pod, folders)
	if err != nil || len(closed) == 0 {
		return err
	}
	sudo := append([]string{"sudo", "-n", "sh", "-c", manifest.OpenFolders, "aloft"}, manifest.OpenArguments(group, closed)...)
	_, cause := l.ask(ctx, pod, shellquote.Join(sudo...))
	if cause != nil {
		cause = l.runOpener(ctx, pod, group, closed)
	}
	if _, closed, err = l.closedFolders(ctx, pod, closed); err != nil {
		return err
	}
	if cause == nil {
		cause = errors.New("it belongs to another user, or already has files")
	}
	for _, f := range closed {
		if f.Mount.MountPath == manifest.AgentDir {
			return fmt.Errorf("the image's user cannot write to the controller's claim: %w; "+
				"choose another high_availability.storage_class_name", cause)
		}
		l.events.Warnf("Jobs on %s cannot write to %s, and aloft left it so: %v. Have its owner let the group %s write to it.",
			nodeName(pod), strings.Replace(f.Mount.MountPath, manifest.HomeVolumes, "~", 1), cause, group)
	}
	if l.IsDurable() { // its first process has been waiting for its folder
		_, err = l.ask(ctx, pod, `until [ -s `+manifest.AgentDir+`/stub.pid ]; do sleep 1; done`)
	}
	return err
}

// closedFolders returns the folders that a pod's user cannot write to, and the group that they should have.
func (l *launch) closedFolders(ctx context.Context, pod *corev1.Pod, folders []manifest.Folder) (string, []manifest.Folder, error) {
	if len(folders) == 0 {
		return "", nil, nil
	}
	paths := make([]string, len(folders))
	for i, f := range folders {
		paths[i] = f.Mount.MountPath
	}
	answer, err := l.ask(ctx, pod, "set -- "+shellquote.Join(paths...)+"\n"+listClosed)
	if err != nil {
		return "", nil, fmt.Errorf("checking the volumes of %s: %w", nodeName(pod), err)
	}
	var closed []manifest.Folder
	group, numbers, _ := strings.Cut(answer, " ")
	for i, f := range folders {
		if slices.Contains(strings.Fields(numbers), strconv.Itoa(i)) {
			closed = append(closed, f)
		}
	}
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		group = strconv.FormatInt(*security.FSGroup, 10)
	}
	return group, closed, nil
}

func (l *launch) runOpener(ctx context.Context, beside *corev1.Pod, group string, folders []manifest.Folder) (err error) {
	// On a team's server the user may be an admin's choice, which a task's image must not get around.
	if security := manifest.SecurityOf(beside); *security.RunAsNonRoot || security.RunAsUser != nil && l.provider.env.Team {
		return errors.New("changing that needs root, which pods here may not have")
	}
	l.events.Progressf("letting the image's user write to its volumes")
	ctx, cancel := context.WithTimeoutCause(ctx, manifest.OpenerDeadline, errors.New("the pod that would change that did not finish"))
	defer cancel()
	pod, err := l.client.Pods().Create(ctx, l.VolumeOpener(beside, group, folders))
	if err != nil {
		return err
	}
	defer func() {
		atOnce := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
		err = errors.Join(err, l.client.Pods().Delete(context.WithoutCancel(ctx), pod.Name, atOnce))
	}()
	ended, err := l.client.Pods().Await(ctx, pod.Name, func(pod *corev1.Pod) bool {
		return diagnose.Pod(pod, manifest.Container, nil).Stage == diagnose.Dead
	})
	if err == nil && ended.Status.Phase == corev1.PodFailed {
		return errors.New(lastWords(ended))
	}
	return err
}
