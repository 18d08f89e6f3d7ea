package manual_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

const (
	madeUpPrices = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone
m6i.2xlarge,,,8,32,,0.4,0.1,us-east-1,use1-az1
p5.48xlarge,H100,8,192,2048,,50,20,us-east-1,use1-az1
`
	motoAddress = "127.0.0.1:5055"
	motoImage   = `{"ami_id": %q, "name": %q, "owner_id": %q, "description": "", "public": true,
"virtualization_type": "hvm", "architecture": "x86_64", "state": "available", "platform": null, "image_type": "machine",
"hypervisor": "xen", "root_device_name": "/dev/sda1", "root_device_type": "ebs", "sriov": "simple"}`
)

// moto emulates AWS for every reader, each of whom has an account in it.
type moto struct {
	client   *http.Client
	accounts atomic.Int64
}

// startMoto does not wait for it, so that the readers who have no use for it need not.
func startMoto(t *testing.T) *moto {
	program, network, home := testenv.Server(t, "moto", "moto_server"), sshhost.NewNetwork(t), t.TempDir()
	images := fmt.Sprintf("["+motoImage+","+motoImage+"]",
		"ami-01", "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20250101", "099720109477",
		"ami-02", "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) 20250101", "898082745236")
	if err := os.WriteFile(filepath.Join(home, "images.json"), []byte(images), 0o600); err != nil {
		t.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(motoAddress)
	cmd := network.Enter(exec.CommandContext(context.Background(), program, "-H", host, "-p", port))
	cmd.Env = []string{"HOME=" + home, "AWS_EC2_METADATA_DISABLED=true", "MOTO_AMIS_PATH=" + filepath.Join(home, "images.json")}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return &moto{client: &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: network.Dial}}}
}

// account passes a reader's calls to moto, and backs each instance with a test host.
type account struct {
	*moto
	id    string
	world *vmtest.World

	mu       sync.Mutex
	machines map[string]*vmtest.VM
}

func userOfAWS(t *testing.T, emulator *moto) *testenv.User {
	world := vmtest.NewWorld(t, "aws", madeUpPrices)
	a := &account{moto: emulator, id: fmt.Sprintf("%012d", emulator.accounts.Add(1)), world: world, machines: map[string]*vmtest.VM{}}
	testenv.Eventually(t, patience, a.connectToInternet)
	endpoint := world.Serve(a)
	world.User.Vars = world.User.Vars.With(map[string]string{
		"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ENDPOINT_URL": endpoint, "ALOFT_AWS_METADATA_URL": endpoint + "/metadata",
	})
	return world.User
}

// call names the service by authorization, as moto reads it from there.
func (a *account) call(authorization string, form url.Values) (status int, reply string, err error) {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://"+motoAddress, strings.NewReader(form.Encode()))
	if err != nil {
		return 0, "", err
	}
	req.Header = http.Header{
		"Content-Type": {"application/x-www-form-urlencoded"}, "Authorization": {authorization}, "X-Moto-Account-Id": {a.id},
	}
	res, err := a.client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer res.Body.Close()
	var body bytes.Buffer
	_, err = io.Copy(&body, res.Body)
	return res.StatusCode, body.String(), err
}

// connectToInternet gives the default VPC the route that aloft looks for, and a real one has. It leads nowhere.
func (a *account) connectToInternet() (err error) {
	ec2 := func(query string) (reply string) {
		if err == nil {
			form, _ := url.ParseQuery("Version=2016-11-15&Action=" + query)
			_, reply, err = a.call("AWS4-HMAC-SHA256 Credential=none/20250101/us-east-1/ec2/aws4_request, SignedHeaders=host, Signature=0", form)
		}
		return reply
	}
	table, gateway := ec2("DescribeRouteTables"), element("internetGatewayId", ec2("CreateInternetGateway"))
	ec2("AttachInternetGateway&InternetGatewayId=" + gateway + "&VpcId=" + element("vpcId", table))
	ec2("CreateRoute&DestinationCidrBlock=0.0.0.0/0&GatewayId=" + gateway + "&RouteTableId=" + element("routeTableId", table))
	return err
}

func element(name, xml string) string {
	_, rest, _ := strings.Cut(xml, "<"+name+">")
	text, _, _ := strings.Cut(rest, "<")
	return text
}

var (
	loginKey    = regexp.MustCompile(`ssh-ed25519 [^"]+`)
	idOrAddress = regexp.MustCompile(`<(instanceId|ipAddress|publicIp|privateIpAddress)>[^<]*`)
)

// metadata lends an instance the keys of its role. Without them, a managed job would wait a minute and a half for the role to arrive.
var metadata = map[string]string{
	"/metadata/latest/api/token":                               "token",
	"/metadata/latest/meta-data/iam/security-credentials/":     "role",
	"/metadata/latest/meta-data/iam/security-credentials/role": `{"AccessKeyId": "node", "SecretAccessKey": "lent", "Token": "session"}`,
}

func (a *account) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if reply, ok := metadata[req.URL.Path]; ok {
		fmt.Fprint(w, reply)
		return
	}
	if strings.HasPrefix(req.URL.Path, "/metadata") || req.ParseForm() != nil {
		http.NotFound(w, req)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	form := req.PostForm
	switch form.Get("Action") {
	case "DescribeRegions": // each further region would take moto a while to set up
		form.Set("RegionName.1", "us-east-1")
	case "DescribePlacementGroups": // moto has none
		fmt.Fprint(w, "<DescribePlacementGroupsResponse/>")
		return
	}
	status, reply, err := a.call(req.Header.Get("Authorization"), form)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	} else if status == http.StatusOK {
		a.obey(form, reply)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, a.withTestAddresses(reply))
}

// obey does to the test hosts what moto has done to its instances.
func (a *account) obey(form url.Values, reply string) {
	for i := 1; form.Has(fmt.Sprint("InstanceId.", i)); i++ {
		switch machine := a.machines[form.Get(fmt.Sprint("InstanceId.", i))]; form.Get("Action") {
		case "StartInstances":
			machine.On()
		case "StopInstances", "TerminateInstances":
			machine.Off()
		}
	}
	if form.Get("Action") == "RunInstances" {
		userData, _ := base64.StdEncoding.DecodeString(form.Get("UserData"))
		for _, rest := range strings.Split(reply, "<instanceId>")[1:] {
			id, _, _ := strings.Cut(rest, "<")
			if a.machines[id] == nil {
				a.machines[id] = a.world.Boot("ubuntu", loginKey.FindString(string(userData)))
				a.machines[id].Must("cd /run/disk/bin; ln -s /usr/bin/python3 python; " +
					"printf %s " + shellquote.Word(nvidiaSMI) + " >nvidia-smi; chmod +x nvidia-smi")
			}
		}
	}
}

// withTestAddresses replaces the addresses that moto makes up, which may be someone's.
func (a *account) withTestAddresses(reply string) string {
	var machine *vmtest.VM
	return idOrAddress.ReplaceAllStringFunc(reply, func(match string) string {
		tag, text, _ := strings.Cut(match, ">")
		switch {
		case tag == "<instanceId":
			machine = a.machines[text]
		case machine == nil:
			text = ""
		case tag == "<privateIpAddress":
			text = machine.PrivateIP()
		default:
			text = machine.PublicIP()
		}
		return tag + ">" + text
	})
}
