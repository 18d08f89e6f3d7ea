package slurm

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/provider/slurm/login"
)

var (
	//go:embed profile.sh
	profileScript string
	//go:embed batch.sh
	batchScript string
)

// submitScript takes the cluster's name, and submits the batch script on its input with the arguments "$@". It prints what became of that.
// The folder is filled before it gets its name, and a rename does not replace a folder that has files.
// If the folder is gone once sbatch has answered, the cluster was taken down meanwhile.
const submitScript = remote.SaveInput + `set -e
private() { (umask 077; mkdir -p "$1"); [ -O "$1" ] || { echo "$1 is another user's; put \$USER in the cluster's workdir" >&2; exit 1; }; }
private "$own"; private "$homes"; mkdir -p "$bells"
login=$(uname -m)
if [ ! -s "$agents/$login/digest" ]; then
  mkdir -p "$agents/$login"
  for file in aloft-agent digest; do
    cp "$HOME/$installed/$login/$file" "$agents/$login/$file.$$"
    mv -f "$agents/$login/$file.$$" "$agents/$login/$file"
  done
fi
for arch in $arches; do [ -s "$agents/$arch/digest" ] || { echo "lacks $arch"; exit; }; done
draft=$(mktemp -d "${run%/*}/.draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT
echo "$token" >"$draft/token"
read -r record; printf '%s\n' "$record" >"$draft/record.json"
save_input "$draft/script" "$size"
mv -T "$draft" "$run" 2>/dev/null || { echo taken; exit; }
if ! id=$(ALOFT_SLURM_PATH=$PATH sbatch "$@" "$run/script" 2>"$run/said"); then echo refused $(cat "$run/said"); exit; fi
id=$(echo "$id" | sed -n 's/^\([0-9][0-9]*\)\(;.*\)\{0,1\}$/\1/p')
echo "$id" >"$run/job" || { scancel "$id"; exit 1; }
echo "submitted $id"`

// errTaken means that the allocation's folder is there already.
var errTaken = errors.New("another launch is submitting a job of that name")

// submit returns the ID of the new job.
func (l *launch) submit(ctx context.Context) (int, error) {
	digest, err := l.Env.Agents.Digest(ctx)
	if err != nil {
		return 0, err
	}
	token, agents := rand.Text(), path.Join(l.Workdir, login.AgentFolder(digest))
	text, _ := json.Marshal(l.record) // plain structs always encode
	batch := l.batchScript(token, agents, digest)
	input := append(append(text, '\n'), batch...)
	outputPath := strings.ReplaceAll(l.path(outputFile), "%", "%%") // Slurm reads %j and the like even in the working folder
	args := slices.Concat([]string{"set", "--"}, l.placement.Options, []string{
		"--job-name=" + l.jobName(), "--ntasks-per-node=1", "--wait-all-nodes=1", "--no-requeue", "--export=ALL", "--parsable",
		"--chdir=" + l.path(), "--output=" + outputPath, "--error=" + outputPath,
	})
	script := assign(
		"own", path.Join(l.Workdir, login.Folder), "homes", path.Join(l.Workdir, homesFolder), "bells", path.Join(l.folder(), bellFolder),
		"run", l.path(), "token", token, "agents", agents, "installed", login.AgentFolder(digest),
		"arches", strings.Join(l.placement.Arches, " "), "size", strconv.Itoa(len(batch)),
	) + shellquote.Join(args...) + "\n" + submitScript

	for range len(l.placement.Arches) + 1 {
		output, err := l.change(ctx, script, input)
		if err != nil {
			return 0, fmt.Errorf("submitting the job: %w", err)
		}
		switch outcome, detail, _ := strings.Cut(strings.TrimSpace(output), " "); outcome {
		case "submitted":
			return strconv.Atoi(detail)
		case "taken":
			return 0, errTaken
		case "lacks":
			if err := l.installFor(ctx, detail, agents); err != nil {
				return 0, fmt.Errorf("installing the agent for the nodes' %s: %w", detail, err)
			}
		default:
			refusal := errors.New("Slurm refused the job: " + strings.ReplaceAll(detail, "sbatch: error: ", "") + adviceFor(detail))
			if commands.IsLastingRefusal(detail) {
				l.refuse(l.placement, refusal)
			}
			return 0, refusal
		}
	}
	return 0, fmt.Errorf("the agent does not stay in %s", agents)
}

// installFor gives nodes their agent if the login host, which cannot run it, has another architecture. Its SHA-256 vouches for it.
func (l *launch) installFor(ctx context.Context, arch, agents string) error {
	goarch := remote.GoArch(arch)
	packed, err := l.Env.Agents.Linux(ctx, goarch)
	if err != nil {
		return err
	}
	sum, err := l.Env.Agents.SHA256(ctx, goarch)
	if err != nil {
		return err
	}
	const script = `set -e; mkdir -p "$dir"; cd "$dir"; trap 'rm -f agent.$$' EXIT; gzip -dc >agent.$$
[ "$(sha256sum <agent.$$)" = "$sum  -" ]; chmod 755 agent.$$; mv -f agent.$$ aloft-agent; echo "$digest" >digest`
	_, err = l.Run(ctx, assign("dir", path.Join(agents, arch), "sum", sum, "digest", path.Base(agents))+script, packed)
	return err
}

func (l *launch) batchScript(token, agents, digest string) string {
	gpus, kit := l.spec.Offer.Accelerator, "nv"
	if accelerator.IsAMD(gpus.Name) {
		kit = "rocm"
	}
	return profileScript + assign(
		"run", l.path(), "bell", path.Join(l.folder(), bellFolder, bellFile), "workdir", l.Workdir, "homes", l.homes(),
		"token", token, "agents", agents, "digest", digest, "node_count", strconv.Itoa(l.record.NumNodes),
		"gpu_count", strconv.Itoa(int(gpus.Count)), "gpu_kit", kit,
		"runtime", l.placement.Runtime, "image", imageFor(l.placement.Runtime, l.image),
	) + "tmpdir() { printf %s " + expanding(l.tmpdir) + "; }\n" + batchScript
}

// assign returns a line of shell code for each name and the value that follows it.
func assign(pairs ...string) string {
	var lines strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		lines.WriteString(pair[0] + "=" + shellquote.Word(pair[1]) + "\n")
	}
	return lines.String()
}

// imageFor writes an image's name as a runtime takes it. An absolute path is a file on the cluster.
func imageFor(runtime, image string) string {
	registry, rest, hasSlash := strings.Cut(image, "/")
	namesRegistry := hasSlash && (strings.ContainsAny(registry, ".:") || registry == "localhost")
	switch isFile := path.IsAbs(image); {
	case isFile && (runtime == "podman" || runtime != "pyxis" && strings.HasSuffix(image, ".tar")):
		return "docker-archive:" + image
	case isFile || image == "":
		return image
	case runtime == "podman" && !namesRegistry:
		return "docker.io/" + image
	case runtime == "pyxis" && namesRegistry && !strings.Contains(image, "#"):
		return strings.Replace(registry, "docker.io", "registry-1.docker.io", 1) + "#" + rest
	case runtime == "podman" || runtime == "pyxis":
		return image
	}
	return "docker://" + image
}

// checkLogin refuses a registry's password, which would have to wait in a file for as long as the job waits in the queue.
func checkLogin(spec provider.Spec) error {
	if spec.Request.Resources.Image.Container == "" || !spec.Login.HasPassword() {
		return nil
	}
	return provider.Errorf(provider.ThisProvider, "cannot honour SKYPILOT_DOCKER_PASSWORD; remove it, and log in to the registry "+
		"on the cluster: in ~/.config/enroot/.credentials, or with `apptainer registry login` or `podman login`")
}
