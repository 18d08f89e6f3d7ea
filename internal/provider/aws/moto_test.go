package aws_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// moto is the emulator, on a network of its own that has no way out. Each test has its own account in it.
type moto struct{ client *http.Client }

const images = `[
{"ami_id": "ami-0aaaaaaaaaaaaaaaa", "name": "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20250101",
    "owner_id": "099720109477", %[1]s},
{"ami_id": "ami-0bbbbbbbbbbbbbbbb", "name": "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-arm64-server-20250101",
    "owner_id": "099720109477", %[1]s},
{"ami_id": "ami-0cccccccccccccccc", "name": "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) 20250101",
    "owner_id": "898082745236", %[1]s},
{"ami_id": "ami-0dddddddddddddddd", "name": "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20990101",
    "owner_id": "111111111111", %[1]s}]`

const imageRest = `"description": "test", "public": true, "virtualization_type": "hvm", "architecture": "x86_64",
    "state": "available", "platform": null,
"image_type": "machine", "hypervisor": "xen", "root_device_name": "/dev/sda1", "root_device_type": "ebs", "sriov": "simple"`

func startMoto(t *testing.T) *moto {
	program, network, amis := testenv.Server(t, "moto", "moto_server"), sshhost.NewNetwork(t), filepath.Join(t.TempDir(), "amis.json")
	if err := os.WriteFile(amis, fmt.Appendf(nil, images, imageRest), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := network.Enter(exec.CommandContext(t.Context(), program, "-H", "127.0.0.1", "-p", "5055"))
	cmd.Env = []string{
		"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "MOTO_AMIS_PATH=" + amis, "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION=true",
		"MOTO_ENABLE_AMI_VALIDATION=true",
	}
	cmd.Cancel = func() error { return nil } // the tests' own cleanup still needs it
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGKILL), cmd.Wait() })
	m := &moto{&http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return network.Dial(ctx, "tcp", "127.0.0.1:5055")
		},
	}}}
	testenv.Eventually(t, 2*time.Minute, func() error {
		_, _, err := m.account().call("us-east-1", "ec2", url.Values{"Action": {"DescribeVpcs"}})
		return err
	})
	return m
}

type account struct {
	*moto
	id string
	// key signs its requests, which matters only while moto enforces policies.
	key sdk.Credentials
}

func (m *moto) account() account {
	return account{m, fmt.Sprintf("%012d", rand.Int64N(1e12)), sdk.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}}
}

// allowFreely sets how many more requests moto serves before it enforces policies.
func (m *moto) allowFreely(t *testing.T, count string) {
	req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://127.0.0.1:5055/moto-api/reset-auth",
		strings.NewReader(count))
	req.Header.Set("Content-Type", "text/plain")
	res, err := m.client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	_ = res.Body.Close()
}

func (a account) call(region, service string, form url.Values) (status int, body string, err error) {
	if !form.Has("Version") {
		form.Set("Version", "2016-11-15")
	}
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://127.0.0.1:5055/", strings.NewReader(form.Encode()))
	if err != nil {
		return 0, "", err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("X-Moto-Account-Id", a.id)
	payload := fmt.Sprintf("%x", sha256.Sum256([]byte(form.Encode())))
	if err := v4.NewSigner().SignHTTP(req.Context(), a.key, req, payload, service, region, time.Now()); err != nil {
		return 0, "", err
	}
	res, err := a.client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	return res.StatusCode, string(data), err
}

// element returns the text of each element of that name.
func element(name, xml string) (texts []string) {
	for _, match := range regexp.MustCompile("<"+name+">([^<]*)</"+name+">").FindAllStringSubmatch(xml, -1) {
		texts = append(texts, match[1])
	}
	return texts
}

// formOf reads a request's form, and leaves its body to be read again.
func formOf(req *http.Request) url.Values {
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	form, _ := url.ParseQuery(string(body))
	return form
}
