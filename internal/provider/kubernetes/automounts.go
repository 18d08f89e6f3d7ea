package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// linkTimeout allows for an image's folder that must be copied to be moved aside.
const linkTimeout = 10 * time.Minute

// linkScript reads paths under the home folder, which it finds as the agent does. It deletes nothing that is in the way.
const linkScript = `home=` + manifest.AgentDir + `/home
case $HOME in /?*) if mkdir "$HOME/.aloft-probe-$HOSTNAME" 2>/dev/null; then rmdir "$HOME/.aloft-probe-$HOSTNAME"; home=$HOME; fi; esac
while IFS= read -r name; do
  link=$home/$name volume=` + manifest.HomeVolumes + `/$name
  if [ "$link" -ef "$volume" ]; then continue; fi
  if [ -e "$link" ] || [ -L "$link" ]; then mv "$link" "$link.covered" || exit; fi
  mkdir -p "${link%/*}" && ln -sn "$volume" "$link" || exit
done`

// AutoMounts implements provider.VolumeManager.
func (p *Provider) AutoMounts(place provider.Place) ([]config.AutoMount, error) {
	mounts := p.settings.For(place.Region).AutoMounts
	for _, mount := range mounts {
		for _, path := range mount.Paths {
			if path == "/" || !strings.HasPrefix(strings.TrimPrefix(path, "~"), "/") || strings.Contains(path, "\n") {
				return nil, fmt.Errorf("kubernetes.auto_mounts cannot put %s at %q; name a folder below / or ~/", mount.Volume, path)
			}
		}
	}
	return mounts, nil
}

// linkHomeVolumes makes the paths that start with ~/ lead to their volumes.
func (l *launch) linkHomeVolumes(ctx context.Context, pods []*corev1.Pod) error {
	var names strings.Builder
	for _, a := range l.Request.Volumes {
		// One that lies in another is mounted there, and a link to it would be written into a shared volume.
		nested := slices.ContainsFunc(l.Request.Volumes, func(outer provider.Attachment) bool {
			return strings.HasPrefix(a.Path, outer.Path+"/")
		})
		if name, inHome := strings.CutPrefix(a.Path, "~/"); inHome && !nested {
			names.WriteString(name + "\n")
		}
	}
	if names.Len() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	return inParallel(ctx, pods, func(ctx context.Context, pod *corev1.Pod) error {
		if _, err := l.client.Run(ctx, pod.Name, manifest.Container, linkScript, names.String()); err != nil {
			return fmt.Errorf("linking kubernetes.auto_mounts into the home folder of %s: %w", nodeName(pod), err)
		}
		return nil
	})
}
