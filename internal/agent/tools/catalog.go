package tools

import (
	"runtime"
	"slices"
	"strings"
)

// tool is something to install. Each field but the name is a list of words.
type tool struct {
	name     string
	commands string
	// conda, apt and apk are its packages in conda-forge, in Debian and Ubuntu, and in Alpine.
	conda, apt, apk string
}

const (
	compiler = "compiler"
	python   = "python"
	conda    = "conda"
)

// catalog is what SkyPilot's default images hold, and the cloud CLIs that tasks call without installing them.
func catalog() []tool {
	return []tool{
		// SkyPilot gives Python 3.10, so its task files were written for that.
		{python, "python python3 python3.10 pip pip3", "python=3.10 pip", "", "python3 python3-dev py3-pip"},
		{conda, "conda", "python=3.10 pip conda", "", ""},
		// GCC 12 is the latest that every nvcc of CUDA 12 accepts.
		{
			compiler, "gcc g++ cc c++ cpp ar as ld nm objcopy objdump ranlib readelf strings strip " + triplet() + "gcc " + triplet() + "g++",
			"gcc=12 gxx=12 binutils", "build-essential", "build-base",
		},
		{"uv", "uv uvx", "uv", "", "uv"},
		{"make", "make", "make", "make", "make"},
		{"patch", "patch", "patch", "patch", "patch"},
		{"git", "git", "git", "git ca-certificates", "git"},
		{"curl", "curl", "curl", "curl ca-certificates", "curl"},
		{"wget", "wget", "wget", "wget ca-certificates", "wget"},
		{"rsync", "rsync", "rsync", "rsync", "rsync"},
		{"openssh", "ssh scp sftp ssh-add ssh-agent ssh-keygen ssh-keyscan", "openssh", "openssh-client", "openssh-client"},
		{"unzip", "unzip", "unzip", "unzip", "unzip"},
		{"xz", "xz unxz xzcat", "xz", "xz-utils", "xz"},
		{"bzip2", "bzip2 bunzip2 bzcat", "bzip2", "bzip2", "bzip2"},
		{"openssl", "openssl", "openssl", "openssl", "openssl"},
		{"jq", "jq", "jq", "jq", "jq"},
		{"socat", "socat", "socat", "socat", "socat"},
		{"nano", "nano", "nano", "nano", "nano"},
		{"procps", "ps kill pgrep pkill free top uptime vmstat watch", "procps-ng", "procps", "procps-ng"},
		{"numactl", "numactl", "numactl", "numactl", "numactl-tools"},
		{"netcat", "nc netcat", "", "netcat-openbsd", ""},
		{"lspci", "lspci", "", "pciutils", "pciutils"},
		{"ping", "ping", "", "iputils-ping", "iputils-ping"},
		{"fuse", "fusermount3", "", "fuse3", "fuse3"},
		{"aws", "aws", "awscli", "", "aws-cli"},
		{"gcloud", "gcloud gsutil bq", "google-cloud-sdk", "", ""},
		{"rclone", "rclone", "rclone", "", "rclone"},
		{"py-spy", "py-spy", "py-spy", "", "py-spy"},
		{"kubectl", "kubectl", "kubernetes-client", "", "kubectl"},
	}
}

// triplet starts the name by which Debian's Python calls the compiler.
func triplet() string {
	if runtime.GOARCH == "arm64" {
		return "aarch64-linux-gnu-"
	}
	return "x86_64-linux-gnu-"
}

// Commands lists all that can be supplied.
func Commands() (all []string) {
	for _, t := range catalog() {
		all = append(all, strings.Fields(t.commands)...)
	}
	return append(all, "sudo")
}

func toolOf(command string) (tool, bool) {
	for _, t := range catalog() {
		if slices.Contains(strings.Fields(t.commands), command) {
			return t, true
		}
	}
	return tool{}, false
}
