package resttest

import (
	"context"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/testenv"
)

// Container is BusyBox and nothing else, in a root folder and a process namespace of its own on a machine's host.
// The name of its image says more: "nonroot" runs as a user who has no name, "readonly" as one who can
// write nowhere, "noshell" has no /bin/sh, and "absent" cannot be pulled.
type Container struct {
	Image   string
	Command []string
	// Env is NAME=VALUE.
	Env   []string
	Ports []int

	// PublicIP and Public, which maps Ports, are set by Fleet.Run. The ports are new each time.
	PublicIP string
	Public   map[int]int
	// Problem is what Docker would say of a container that did not start.
	Problem string
}

// runContainer keeps what the container wrote, if it has run before.
const runContainer = `root=/var/tmp/root
if [ ! -e $root ]; then
  mkdir -p $root/bin $root/dev $root/etc $root/proc $root/root $root/usr/local
  [ "$image" = readonly ] || mkdir -m 1777 $root/tmp
  cp "$(command -v busybox)" /run/disk/bin/nvidia-smi $root/bin
  cp -r /run/disk/lib64 $root/lib
  chroot $root /bin/busybox --install -s /bin
fi
case $image in nonroot | readonly) user=4321 ;; *) user=0 ;; esac
setsid unshare --mount --pid --fork sh -ec 'mount -t proc proc $0/proc; mount --rbind /dev $0/dev; exec "$@"' $root \
  chroot --userspec=$user:$user $root /bin/busybox env -i PATH=/bin HOME=/root "$@" </dev/null >/var/tmp/container.log 2>&1 &`

// NeedContainers is for a fake's constructor, as its handlers cannot skip a test.
func NeedContainers(t *testing.T) {
	t.Helper()
	testenv.NeedPrograms(t, "busybox", "chroot")
	busybox, _ := exec.LookPath("busybox")
	testenv.Need(t, exec.CommandContext(t.Context(), "ldd", busybox).Run() != nil, "install busybox-static")
}

// Run starts a container on a machine that is on. In simulated time, it only gives the container ports.
func (f *Fleet) Run(m *Machine, c *Container) {
	c.PublicIP, c.Public = "198.51.100.2", map[int]int{}
	switch {
	case c.Image == "absent":
		c.Problem = "Error response from daemon: manifest for " + c.Image + " not found: manifest unknown"
		return
	case c.Image == "noshell":
		c.Problem = `Error response from daemon: OCI runtime create failed: exec: "/bin/sh": stat /bin/sh: no such file or directory`
		return
	case m.vm == nil:
		for _, port := range c.Ports {
			c.Public[port] = port + 1
		}
		return
	}
	m.vm.Must("image=" + shellquote.Word(c.Image) + "\nset -- " + shellquote.Join(append(c.Env, c.Command...)...) + "\n" + runContainer)
	for _, port := range c.Ports {
		public := f.forward(net.JoinHostPort(m.vm.PrivateIP(), strconv.Itoa(port)))
		c.PublicIP, c.Public[port] = public.IP.String(), public.Port
	}
}

// forward does what Docker's proxy does: it accepts every connection, whether or not the container listens.
func (f *Fleet) forward(to string) *net.TCPAddr {
	listener := f.Listen()
	ctx, cancel := context.WithCancel(context.Background())
	f.AtEnd(func() { cancel(); _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				if far, err := f.Dial(ctx, "tcp", to); err == nil {
					duplex.Join(ctx, near, far)
				}
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr)
}

// Log returns what a machine's container has printed.
func (m *Machine) Log() string {
	if m.vm == nil {
		return ""
	}
	return m.vm.Read("container.log")
}

const onlyFor = ".only-"

// KeyOf is the key that a cloud gives a container, which opens only the paths that have that container's ID.
func KeyOf(m *Machine) string { return RotatedKey + onlyFor + m.ID }

// HandleScoped is Handle, for an API that has such keys. A pattern names the ID as {id}.
func (f *Fleet) HandleScoped(pattern string, handle func(Request) (status int, reply any)) {
	f.Handle(pattern, func(r Request) (int, any) {
		if _, id, isScoped := strings.Cut(r.Header.Get("Authorization"), onlyFor); isScoped && id != r.PathValue("id") {
			return f.Refuse(http.StatusForbidden, "the key is for another instance")
		}
		return handle(r)
	})
}
