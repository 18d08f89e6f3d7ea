// Package mamba installs conda-forge's packages on a machine that has nothing to install them with.
package mamba

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/minihttp"
)

// Everything that is downloaded is installed by micromamba, which is one file.
const (
	mambaRelease  = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-"
	maxMambaBytes = 100 << 20
	// connectTimeout keeps a node with no way out from holding its job up.
	connectTimeout = 10 * time.Second
)

// Installer is where packages come from, and where they are kept.
type Installer struct {
	// Cache holds downloads, and may be shared by several processes.
	Cache string
	// Off forbids downloads.
	Off bool
	// Channel and URL, that of micromamba, are empty for the public sources.
	Channel, URL string
}

// mambaBuild returns conda's name for this platform, and the checksum of the release for it if one is pinned.
func mambaBuild() (platform, checksum string) {
	switch runtime.GOOS + "/" + runtime.GOARCH {
	case "linux/amd64":
		return "linux-64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"
	case "linux/arm64":
		return "linux-aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"
	case "darwin/arm64":
		return "osx-arm64", ""
	}
	return "osx-64", ""
}

// Create makes an environment from nothing.
func (in Installer) Create(ctx context.Context, prefix string, packages ...string) error {
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	err := in.Run(ctx, "create", prefix, packages)
	if err != nil {
		_ = os.RemoveAll(prefix)
	}
	return err
}

// Run runs one of micromamba's verbs on an environment.
func (in Installer) Run(ctx context.Context, verb, prefix string, packages []string) error {
	if in.Off {
		return errors.New("nothing can be downloaded")
	}
	if err := os.MkdirAll(in.Cache, 0o755); err != nil {
		return err
	}
	lock, err := filelock.Acquire(ctx, filepath.Join(in.Cache, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	authorities, err := in.Authorities()
	if err != nil {
		return err
	}
	program, err := in.fetchMamba(ctx, authorities)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, verb, "--yes", "--quiet", "--no-rc", "--root-prefix", in.Cache, "--prefix", prefix, "--ssl-verify", authorities)
	cmd.Args = append(cmd.Args, packages...)
	// In the environment, as a mirror's address may hold a password.
	cmd.Env = append(os.Environ(), "CONDA_CHANNELS="+cmp.Or(in.Channel, "conda-forge"))
	if output, err := cmd.CombinedOutput(); errors.Is(err, os.ErrNotExist) {
		return errors.New("conda's packages need glibc, which this image lacks")
	} else if err != nil {
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		return fmt.Errorf("micromamba: %w\n%s", err, strings.Join(lines[max(0, len(lines)-8):], "\n"))
	}
	return nil
}

// Authorities returns a file of the certificates to trust: the machine's, or
// Mozilla's on an image that has none.
func (in Installer) Authorities() (string, error) {
	own := filepath.Join(in.Cache, "authorities.pem")
	for _, path := range []string{os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", own} {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			return path, nil
		}
	}
	var roots bytes.Buffer
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return own, errors.Join(os.MkdirAll(in.Cache, 0o755), atomicfile.Write(own, roots.Bytes(), 0o644))
}

// fetchMamba downloads micromamba unless it is cached, and checks it against
// the checksum in its address, the pinned one, or the one published beside it.
func (in Installer) fetchMamba(ctx context.Context, authorities string) (string, error) {
	path := filepath.Join(in.Cache, "micromamba")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	platform, pinned := mambaBuild()
	address, stated, _ := strings.Cut(cmp.Or(in.URL, mambaRelease+"{platform}"), "#sha256=")
	address = strings.ReplaceAll(address, "{platform}", platform)

	want := cmp.Or(stated, pinned)
	if want == "" {
		published, err := download(ctx, address+".sha256", authorities)
		if err != nil {
			return "", err
		}
		want = strings.TrimSpace(string(published))
	}
	binary, err := download(ctx, address, authorities)
	if err != nil {
		return "", err
	}
	if sum := sha256.Sum256(binary); !strings.EqualFold(hex.EncodeToString(sum[:]), want) {
		return "", fmt.Errorf("the micromamba that was downloaded has the checksum %x, not %.64s; for another version, end tools.micromamba_url with #sha256=CHECKSUM", sum, want)
	}
	return path, atomicfile.Write(path, binary, 0o755)
}

// DownloadError means that a server could not be reached, or refused.
type DownloadError struct {
	address *url.URL
	err     error
}

func (e *DownloadError) Error() string {
	return fmt.Sprintf("downloading %s: %v", e.address.Redacted(), e.err)
}

func download(ctx context.Context, address, authorities string) ([]byte, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("tools.micromamba_url is not a valid URL")
	}
	trusted := x509.NewCertPool()
	roots, _ := os.ReadFile(authorities)
	trusted.AppendCertsFromPEM(roots)
	client := minihttp.Client{MaxBody: maxMambaBytes, Roots: trusted, UseProxy: true, ConnectTimeout: connectTimeout}
	res, err := client.Get(ctx, address)
	if err == nil && !res.OK() {
		err = errors.New(res.Status)
	}
	if err != nil {
		return nil, &DownloadError{parsed, err}
	}
	return res.Body, nil
}
