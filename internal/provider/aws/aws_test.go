package aws_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/aws"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

const prices = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,Arch
m6i.2xlarge,,,8,32,,0.384,0.15,us-east-1,use1-az1,x86_64
m6i.2xlarge,,,8,32,,0.384,0.12,us-east-1,use1-az2,x86_64
m6i.2xlarge,,,8,32,,0.4,0.2,us-west-2,usw2-az1,x86_64
m6i.2xlarge,,,8,32,,0.2,0.05,ap-southeast-3,apse3-az1,x86_64
g4ad.xlarge,Radeon Pro V520,1,4,16,,0.38,0.1,us-east-1,use1-az1,x86_64
m6g.large,,,2,8,,0.077,0.03,us-east-1,use1-az1,arm64
p4d.24xlarge,A100,8,96,1152,,32.77,10,us-east-1,use1-az1,x86_64
`

func TestAgainstMoto(t *testing.T) {
	emulator := startMoto(t)
	subject := vmtest.Subject{
		Name: "aws", Prices: prices, Cheap: "us-east-1", Dear: "us-west-2", Stops: true, OpensPorts: true, New: aws.New,
		NewFake: func(t *testing.T, w *vmtest.World) vmtest.Fake { return newProxy(t, w, emulator) },
	}
	inProcess := func(test func(*vmtest.InProcess, *proxy)) func(*testing.T) {
		return func(t *testing.T) {
			subject.RunInProcess(t, aws.Describe(), func(in *vmtest.InProcess) { test(in, in.Fake.(*proxy)) })
		}
	}
	t.Run("InProcessPolicy", inProcess(theDocumentedPolicyIsEnough)) // before any that is parallel goes on
	for name, test := range map[string]func(*vmtest.InProcess, *proxy){
		"Check": checkNamesWhatIsMissing, "Quota": quotaIsAskedFirstAndOnce, "Failover": failoverPreparesOnceAndAsksAllOrNone,
		"EFA": efaHasAllItNeeds, "Reservations": reservationsComeFirst, "Role": aRoleOpensOnlyTheTasksBuckets, "Crowd": twentyLaunchesAtOnce,
		"Registry": onlyECRGetsALogin,
	} {
		t.Run("InProcess"+name, func(t *testing.T) {
			t.Parallel()
			inProcess(test)(t)
		})
	}
	vmtest.Run(t, subject)
	for name, test := range map[string]func(*testing.T, vmtest.Subject, *vmtest.World, *proxy){
		"ErrorsHaveTheirReach": errorsHaveTheirReach,
		"RequestsSayAllOfTask": requestsSayAllOfTask,
		"SpotAndOtherAccount":  spotAndOtherAccount,
		"SpotJobIsReleased":    spotJobIsReleased,
		"SpotJobWithoutIAM":    spotJobWithoutIAM,
		"PreemptedWithoutIAM":  preemptedWithoutIAM,
		"PreemptedWhileAway":   preemptedWhileAway,
		"AbandonedPowersOff":   abandonedPowersOff,
		"ContainerPowersOff":   containerPowersOff,
		"KilledBeforeListed":   killedBeforeListed,
		"ProxyAndLostState":    proxyAndLostState,
		"SessionManager":       sessionManager,
		"Trial":                trialWithABucket,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, fake := subject.Setup(t)
			test(t, subject, w, fake.(*proxy))
		})
	}
}

func TestLive(t *testing.T) { vmtest.Live(t, "aws", aws.New) }

func regionsOf(runs []url.Values) (regions []string) {
	for _, run := range runs {
		regions = append(regions, run.Get("region")+run.Get("InstanceMarketOptions.MarketType"))
	}
	return regions
}

func errorsHaveTheirReach(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	for code, want := range map[string][]string{
		"InsufficientInstanceCapacity": {"us-east-1", "us-east-1", "us-west-2"},
		"VcpuLimitExceeded":            {"us-east-1", "us-west-2"},
		"ExpiredToken":                 {"us-east-1"},
		"AuthFailure.ServiceLinkedRoleCreationNotPermitted": {"us-east-1"},
	} {
		p.inject(fault{action: "RunInstances", status: http.StatusBadRequest, code: code, times: len(want)})
		vmtest.Want(t, w.User.Run(s.Launch("dev")...).Stderr, code, "left nothing behind")
		if got := regionsOf(p.asked()); !slices.Equal(got, want) || len(p.Leftovers()) > 0 {
			t.Fatalf("after %s it tried %q, want %q, and left %q", code, got, want, p.Leftovers())
		}
	}

	// A quota on spot leaves on-demand open, and throttling blocks nothing.
	isSpot := func(form url.Values) bool { return form.Has("InstanceMarketOptions.MarketType") }
	p.inject(fault{action: "RunInstances", status: http.StatusBadRequest, code: "MaxSpotInstanceCountExceeded", fits: isSpot})
	p.inject(fault{action: "RunInstances", status: http.StatusServiceUnavailable, code: "RequestLimitExceeded", times: 4})
	w.User.Must(s.Launch("dev", w.User.Write("task.yaml", "resources: {any_of: [{use_spot: true}, {use_spot: false}]}"))...)
	want := append([]string{"us-east-1spot", "us-west-2spot"}, slices.Repeat([]string{"us-east-1"}, 5)...)
	if got := regionsOf(p.asked()); !slices.Equal(got, want) {
		t.Fatalf("it tried %q, want %q", got, want)
	}
}

func requestsSayAllOfTask(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	p.inject(fault{action: "RunInstances", status: http.StatusBadRequest, code: "ExpiredToken"})
	for flags, fields := range map[string]map[string]string{
		"--disk-size 100 --disk-tier high --config aws.disk_encrypted=true --config aws.remote_identity=trainer": {
			"ImageId": "ami-0aaaaaaaaaaaaaaaa", "BlockDeviceMapping.1.DeviceName": "/dev/sda1", "BlockDeviceMapping.1.Ebs.VolumeSize": "100",
			"BlockDeviceMapping.1.Ebs.Iops": "7000", "BlockDeviceMapping.1.Ebs.Encrypted": "true", "IamInstanceProfile.Name": "trainer",
			"MetadataOptions.HttpTokens": "required", "NetworkInterface.1.AssociatePublicIpAddress": "true",
		},
		"-t m6g.large --disk-tier low": {"ImageId": "ami-0bbbbbbbbbbbbbbbb", "BlockDeviceMapping.1.Ebs.VolumeType": "standard",
			"IamInstanceProfile.Name": ""},
		"--gpus a100:8 --network-tier best --config aws.use_internal_ips=true": {
			"ImageId": "ami-0cccccccccccccccc", "NetworkInterface.4.InterfaceType": "efa-only", "NetworkInterface.4.NetworkCardIndex": "3",
			"NetworkInterface.1.AssociatePublicIpAddress": "", "BlockDeviceMapping.1.Ebs.Iops": "3500",
		},
		"-t g4ad.xlarge --disk-size 8": {"ImageId": "ami-0aaaaaaaaaaaaaaaa", "BlockDeviceMapping.1.Ebs.VolumeSize": "15"},
		"--image-id ami-0dddddddddddddddd --infra aws/us-west-2 --config aws.labels.team=ml": {"ImageId": "ami-0dddddddddddddddd", "team": "ml",
			"skypilot-user": "tester"},
	} {
		result := w.User.Run(s.Launch("dev", strings.Fields(flags)...)...)
		runs := p.asked()
		if len(runs) != 1 {
			t.Fatalf("%s made %d requests:\n%s", flags, len(runs), result.Output())
		}
		for field, want := range fields {
			if got := runs[0].Get(field) + tagIn(runs[0], field); got != want {
				t.Errorf("%s: %s is %q, want %q", flags, field, got, want)
			}
		}
	}
	w.User.Run(s.Launch("dev", "--config", "aws.ssh_user=ada")...)
	userData, _ := base64.StdEncoding.DecodeString(p.asked()[0].Get("UserData"))
	vmtest.Want(t, string(userData), `"users":["default",{"name":"ada"`)
	vmtest.Want(t, w.User.Must(s.Launch("dev", "--dryrun")...), "0.38", "the account has not enabled the region")
	vmtest.Want(t, w.User.Run(s.Launch("dev", "--config", "aws.vpc_names=nowhere")...).Stderr, "no VPC named nowhere")
	vmtest.Want(t, w.User.Run(s.Launch("dev", "--use-spot", "-i", "5")...).Stderr, "cannot stop", "--down")
}

func spotAndOtherAccount(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	task := w.User.Write("task.yaml", "config: {hooks: [{run: echo saved in time, events: [preemption]}]}\nrun: echo $SKYPILOT_CLUSTER_INFO")
	vmtest.Want(t, w.User.Must(s.Launch("dev", "--use-spot", "-i", "60", "--down", "--infra", "aws/us-east-1/us-east-1b", task)...),
		`"zone":"us-east-1b"`)
	vmtest.Want(t, w.User.Run("stop", "-y", "dev").Stderr, "cannot stop")

	p.mu.Lock()
	p.noticed = true
	p.mu.Unlock()
	testenv.Eventually(t, time.Minute, func() error {
		if log := w.User.Run("logs", "dev", "--hook", "preemption"); !strings.Contains(log.Stdout, "saved in time") {
			return errors.New(log.Output())
		}
		return nil
	})

	p.mu.Lock()
	own := p.account
	p.account = own.account()
	p.mu.Unlock()
	if c := w.Status(); c.Status == "gone" {
		t.Fatal("the cluster was forgotten, because another account does not list it")
	}
	vmtest.Want(t, w.User.Run("down", "-y", "dev").Stderr, "other credentials", own.id)
	p.mu.Lock()
	p.account = own
	p.mu.Unlock()
}

func spotJobIsReleased(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	s.LeaveJob(t, w, p, "--use-spot").WantRelease(`"FAILED"`, "exited with code 3")
}

func denyIAM(p *proxy) {
	for _, action := range []string{"GetInstanceProfile", "CreateRole", "AssociateIamInstanceProfile"} {
		p.inject(fault{action: action, status: http.StatusForbidden, code: "UnauthorizedOperation"})
	}
}

func spotJobWithoutIAM(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	denyIAM(p)
	s.LeaveJob(t, w, p, "--use-spot").WantRelease(`"FAILED_CONTROLLER"`, "its outcome is unknown")
}

// With no tag to read, the job is recovered only while AWS still says that it took the instance.
func preemptedWithoutIAM(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	denyIAM(p)
	p.mu.Lock()
	p.preempting = true
	p.mu.Unlock()
	preemptedWhileAway(t, s, w, p)
}

func preemptedWhileAway(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	job := s.LeaveJob(t, w, p, "--use-spot")
	p.mu.Lock()
	for _, i := range p.instances {
		p.end(i, true)
	}
	p.mu.Unlock()
	job.AwaitOutput("attempt 2 runs", "jobs", "logs", "--no-follow")
	w.User.Must("jobs", "cancel", "-y", "1")
	job.AwaitOutput("CANCELLED", "jobs", "queue")
}

// The test plays cloud-init, and a stand-in for systemd-run fires the timer at once.
func abandonedPowersOff(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	w.Equip(vmtest.Kit{Programs: map[string]string{"systemd-run": "#!/bin/sh\nshift 2\nexec \"$@\"\n"}})
	w.User.Must(s.Launch("dev")...)
	userData, _ := base64.StdEncoding.DecodeString(p.asked()[0].Get("UserData"))
	var cloudConfig struct{ Runcmd [][]string }
	if err := json.Unmarshal(bytes.TrimPrefix(userData, []byte("#cloud-config")), &cloudConfig); err != nil || len(cloudConfig.Runcmd) != 1 {
		t.Fatalf("the user data is %s: %v", userData, err)
	}
	// This PATH has the test host's stand-ins, and not the real poweroff.
	fire, machine := "PATH=/run/disk/bin:/usr/bin:/bin "+shellquote.Join(cloudConfig.Runcmd[0]...), w.Booted()[0]
	machine.Must(fire)
	if machine.WantsOff() {
		t.Fatal("a machine that has an agent powered off")
	}
	machine.Reboot("") // with no cron, the agent does not come back
	machine.Must(fire)
	vmtest.AwaitRunning(t, p, 0)
}

func killedBeforeListed(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	listAfter := func(lists int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unlisted = lists
	}
	listAfter(1000)
	launch := w.User.Command(s.Launch("dev")...)
	if err := launch.Start(); err != nil {
		t.Fatal(err)
	}
	vmtest.AwaitRunning(t, p, 1)
	_, _ = launch.Process.Kill(), launch.Wait()
	if c := w.Status(); c.Status != "INIT" {
		t.Fatalf("the cluster is %s while its machine is not yet listed", c.Status)
	}
	listAfter(3)
	w.User.Must("down", "-y", "dev")
	if len(p.Leftovers()) > 0 {
		t.Fatalf("left behind: %q", p.Leftovers())
	}
}

func proxyAndLostState(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	w.User.Write("~/.aloft/config.yaml", `tools: {supply: false}
aws:
  use_internal_ips: true
  ssh_proxy_command:
    us-west-2: echo %r@%h:%p >~/proxied; exec bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & cat >&3'
`)
	vmtest.Want(t, w.User.Must(s.Launch("Dev.1", "echo kept >~/file; echo home=$HOME")...), "us-west-2", "home=/home/ubuntu\n")
	proxied, _ := os.ReadFile(w.User.Vars.ExpandHome("~/proxied"))
	vmtest.Want(t, string(proxied), "ubuntu@192.0.2.")

	w.LoseState("state.db*")
	w.User.Must("status", "--discover")
	vmtest.Want(t, w.User.Must("exec", "Dev.1", "cat ~/file"), "kept")

	w.LoseState("state.db*")
	w.LoseState("login_seed")
	vmtest.Want(t, w.User.Run("status", "--discover").Output(), "dev-1", "could not be regained")
	w.User.Must("down", "-y", "dev-1")
	if len(p.Leftovers()) > 0 {
		t.Fatalf("left behind: %q", p.Leftovers())
	}
}

func containerPowersOff(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	const image = "lab.test/busybox:1"
	w.Equip(vmtest.Kit{Docker: []string{image}})
	vmtest.Want(t, w.User.Must(s.Launch("dev", "--image-id", "docker:"+image, "ls /.dockerenv; echo kept >/file")...), "/.dockerenv")
	w.User.Must("autostop", "-y", "dev", "-i", "0")
	vmtest.AwaitRunning(t, p, 0)
	w.User.Must("start", "-y", "dev")
	vmtest.Want(t, w.User.Must("exec", "dev", "cat /file"), "kept")
}
