package aws_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// proxy stands before moto. It adds what moto lacks: machines that exist, client tokens,
// shutdown behaviour, groups that cannot be deleted while in use, and faults.
type proxy struct {
	t     *testing.T
	world *vmtest.World

	mu        sync.Mutex
	account   account
	regions   []string
	instances map[string]*instance
	replies   map[string]string // by client token
	faults    []*fault
	runs      []url.Values
	noticed   bool
	// hasProfile means that an instance has been given one, whose key the metadata server then lends.
	hasProfile bool
	// preempting makes AWS the cause of every instance's end.
	preempting bool
	// unlisted is the number of lists to come that will show no instance.
	unlisted int
	// usedIAM means that there may be roles to look for.
	usedIAM bool
	extras
}

type instance struct {
	*vmtest.VM
	id, name, region, group, placement string
	interfaces                         []string
	spot, terminates, gone             bool
	// addressless means that it has several interfaces, and has not been given a public address.
	addressless bool
	ended       time.Time
}

// fault answers the requests for an action, in a region or for "" in all, with an error. Times of 0 means for ever.
type fault struct {
	action, region, code string
	status, times        int
	fits                 func(url.Values) bool
}

func newProxy(t *testing.T, w *vmtest.World, m *moto) *proxy {
	p := &proxy{t: t, world: w, account: m.account(), instances: map[string]*instance{}, replies: map[string]string{}}
	p.placementGroups, p.calls = map[string]string{}, map[string]int{}
	endpoint := w.Serve(p)
	w.User.Vars = w.User.Vars.With(map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ENDPOINT_URL": endpoint, "ALOFT_AWS_METADATA_URL": endpoint,
	})
	return p
}

func (p *proxy) ec2(region, action string, pairs ...string) string {
	return p.must(region, "ec2", url.Values{"Action": {action}}, pairs)
}

func (p *proxy) iam(action string, pairs ...string) string {
	return p.must("us-east-1", "iam", url.Values{"Action": {action}, "Version": {"2010-05-08"}}, pairs)
}

func (p *proxy) must(region, service string, form url.Values, pairs []string) string {
	for pair := range slices.Chunk(pairs, 2) {
		form.Set(pair[0], pair[1])
	}
	status, body, err := p.account.call(region, service, form)
	if err != nil || status != http.StatusOK {
		p.t.Errorf("%s: %d %s %v", form.Get("Action"), status, body, err)
	}
	return body
}

// open gives a region's default VPC the gateway that a real one has.
func (p *proxy) open(region string) {
	if slices.Contains(p.regions, region) {
		return
	}
	p.regions = append(p.regions, region)
	routes := p.ec2(region, "DescribeRouteTables")
	gateway := element("internetGatewayId", p.ec2(region, "CreateInternetGateway"))[0]
	p.ec2(region, "AttachInternetGateway", "InternetGatewayId", gateway, "VpcId", element("vpcId", routes)[0])
	p.ec2(region, "CreateRoute", "RouteTableId", element("routeTableId", routes)[0], "DestinationCidrBlock", "0.0.0.0/0", "GatewayId", gateway)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>as the test arranged</Message></Error></Errors></Response>", code)
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if strings.HasPrefix(req.URL.Path, "/latest/") {
		p.metadata(w, req)
		return
	}
	form, scope := formOf(req), strings.Split(req.Header.Get("Authorization"), "/")
	action, region, service := form.Get("Action"), scope[2], scope[3]
	if strings.HasSuffix(scope[0], "=node") {
		p.checkNodesCall(req, form, region)
	}
	if _, target, isJSON := strings.Cut(req.Header.Get("X-Amz-Target"), "."); isJSON {
		action = target
	}
	if !isDocumented(service + ":" + action) {
		p.t.Errorf("the policy in the docs lacks %s:%s", service, action)
	}
	p.calls[action]++
	p.usedIAM = p.usedIAM || action == "CreateRole"
	p.obeyShutdowns()
	if status, code := p.refusal(action, region, form); code != "" {
		refuse(w, status, code)
		return
	}
	switch service {
	case "servicequotas":
		p.serveQuota(w, req)
		return
	case "ecr":
		fmt.Fprintf(w, `{"authorizationData": [{"authorizationToken": %q}]}`, base64.StdEncoding.EncodeToString([]byte("AWS:lent")))
		return
	}
	if reply, code, answered := p.answerItself(action, region, form); code != "" {
		refuse(w, http.StatusBadRequest, code)
		return
	} else if answered {
		fmt.Fprintf(w, "<%sResponse>%s</%[1]sResponse>", action, reply)
		return
	}
	if reply, repeated := p.replies[form.Get("ClientToken")]; repeated {
		fmt.Fprint(w, reply)
		return
	}
	switch action {
	case "DescribeRegions": // as in an account that has enabled few, which spares moto the rest
		form["RegionName.1"], form["RegionName.2"] = []string{"us-east-1"}, []string{"us-west-2"}
	case "DescribeInstances":
		if len(p.instances) > 0 && p.unlisted > 0 {
			p.unlisted--
			form.Set("Filter.1.Value.1", "nothing")
		} else if form.Get("Filter.2.Value.1") == "shutting-down" && p.isShuttingDown() {
			form.Set("Filter.2.Value.1", "terminated")
		}
	case "DescribeVpcs":
		p.open(region)
	}
	status, body, err := p.account.call(region, service, form)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	if status == http.StatusOK {
		body = p.follow(action, region, form, body)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

// checkNodesCall holds a node to the one call that its role allows, signed as the SDK would.
func (p *proxy) checkNodesCall(req *http.Request, form url.Values, region string) {
	body, _ := io.ReadAll(req.Body)
	again, _ := http.NewRequestWithContext(req.Context(), req.Method, "http://"+req.Host+req.URL.Path, nil)
	again.Header.Set("Content-Type", req.Header.Get("Content-Type"))
	at, _ := time.Parse("20060102T150405Z", req.Header.Get("X-Amz-Date"))
	key := sdk.Credentials{AccessKeyID: "node", SecretAccessKey: "lent", SessionToken: "session"}
	err := v4.NewSigner().SignHTTP(req.Context(), key, again, fmt.Sprintf("%x", sha256.Sum256(body)), "ec2", region, at)
	if err != nil || again.Header.Get("Authorization") != req.Header.Get("Authorization") {
		p.t.Errorf("a node signed %q, and the SDK %q: %v", req.Header.Get("Authorization"), again.Header.Get("Authorization"), err)
	}
	if form.Get("Action") != "CreateTags" || form.Get("Tag.1.Key") != "aloft-outcome" || !strings.HasPrefix(form.Get("ResourceId.1"), "sg-") {
		p.t.Errorf("a node asked for %v", form)
	}
}

func (p *proxy) metadata(w http.ResponseWriter, req *http.Request) {
	switch {
	case req.Method == http.MethodPut && req.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") != "":
		fmt.Fprint(w, "session")
	case req.Header.Get("X-aws-ec2-metadata-token") != "session":
		w.WriteHeader(http.StatusUnauthorized)
	case p.hasProfile && req.URL.Path == "/latest/meta-data/iam/security-credentials/":
		fmt.Fprint(w, "aloft-outcome")
	case p.hasProfile && req.URL.Path == "/latest/meta-data/iam/security-credentials/aloft-outcome":
		fmt.Fprint(w, `{"AccessKeyId": "node", "SecretAccessKey": "lent", "Token": "session"}`)
	case p.noticed && req.URL.Path == "/latest/meta-data/spot/instance-action":
		fmt.Fprint(w, `{"action": "terminate", "time": "2030-01-01T00:00:00Z"}`)
	default:
		http.NotFound(w, req)
	}
}

func (p *proxy) refusal(action, region string, form url.Values) (int, string) {
	if action == "RunInstances" {
		form.Set("region", region)
		p.runs = append(p.runs, form)
		if code := p.checkRun(region, form); code != "" {
			return http.StatusBadRequest, code
		}
	}
	if p.isThrottled(action) {
		return http.StatusServiceUnavailable, "RequestLimitExceeded"
	} else if len(form.Get("RoleName")) > 64 {
		return http.StatusBadRequest, "ValidationError"
	}
	for _, f := range p.faults {
		if f.action == action && (f.region == "" || f.region == region) && f.times >= 0 && (f.fits == nil || f.fits(form)) {
			if f.times == 1 {
				f.times = -1
			} else if f.times > 1 {
				f.times--
			}
			return f.status, f.code
		}
	}
	for _, i := range p.instances {
		switch {
		case action == "DeleteSecurityGroup" && p.holdsOn(i) && i.group == form.Get("GroupId"):
			return http.StatusBadRequest, "DependencyViolation"
		case i.spot && (action == "StopInstances" && i.id == form.Get("InstanceId.1") ||
			action == "ModifyInstanceAttribute" && i.id == form.Get("InstanceId")):
			return http.StatusBadRequest, "UnsupportedOperation"
		}
	}
	return 0, ""
}

var (
	authorizedKey = regexp.MustCompile(`"ssh_authorized_keys":\["([^"]+)"`)
	address       = regexp.MustCompile(`<instanceId>[^<]*</instanceId>|<(ipAddress|publicIp|privateIpAddress)>[^<]*</`)
)

// follow makes the machines do what moto has agreed to, and keeps the addresses that moto makes up from reaching aloft.
func (p *proxy) follow(action, region string, form url.Values, body string) string {
	target := p.instances[form.Get("InstanceId.1")+form.Get("InstanceId")]
	switch action {
	case "RunInstances":
		p.boot(region, form, body)
	case "AssociateAddress":
		p.withInterface(form.Get("NetworkInterfaceId")).addressless = false
	case "AssociateIamInstanceProfile":
		p.hasProfile = true
	case "StartInstances":
		target.On()
	case "StopInstances":
		target.Off()
	case "TerminateInstances":
		target.Off()
		target.gone, target.ended = true, time.Now()
	case "ModifyInstanceAttribute":
		target.terminates = form.Get("InstanceInitiatedShutdownBehavior.Value") == "terminate"
	}
	body = p.withOwnAddresses(body)
	if p.isShuttingDown() {
		body = strings.ReplaceAll(body, "<name>terminated<", "<name>shutting-down<")
	}
	if p.preempting {
		body = strings.ReplaceAll(body, "<code>Client.UserInitiatedShutdown<", "<code>Server.SpotInstanceTermination<")
	}
	if action == "RunInstances" && form.Has("ClientToken") {
		p.replies[form.Get("ClientToken")] = body
	}
	return body
}

// boot starts a machine for each instance in a reply to RunInstances.
func (p *proxy) boot(region string, form url.Values, reply string) {
	userData, _ := base64.StdEncoding.DecodeString(form.Get("UserData"))
	cloudName, first, _ := vm.ParseName(tagIn(form, "aloft-machine"))
	var made struct {
		Instances []struct {
			ID         string   `xml:"instanceId"`
			Interfaces []string `xml:"networkInterfaceSet>item>networkInterfaceId"`
		} `xml:"instancesSet>item"`
	}
	if err := xml.Unmarshal([]byte(reply), &made); err != nil {
		p.t.Error(err)
	}
	for n, described := range made.Instances {
		i := &instance{
			VM: p.world.Boot("ubuntu", authorizedKey.FindStringSubmatch(string(userData))[1]), region: region,
			name:  vm.MachineName(provider.Ref{CloudName: cloudName}, first+n),
			group: form.Get("NetworkInterface.1.SecurityGroupId.1"), placement: form.Get("Placement.GroupName"),
			spot: form.Get("InstanceMarketOptions.MarketType") == "spot", addressless: form.Has("NetworkInterface.2.SubnetId"),
			id: described.ID, interfaces: described.Interfaces,
		}
		i.terminates, p.instances[i.id] = i.spot, i
		p.world.User.Write("~/instances/"+i.id, i.PrivateIP()) // for the stand-in for Session Manager
	}
}

func (p *proxy) withOwnAddresses(body string) string {
	var current *instance
	return address.ReplaceAllStringFunc(body, func(match string) string {
		switch tag, _, _ := strings.Cut(match, ">"); {
		case tag == "<instanceId":
			current = p.instances[element("instanceId", match)[0]]
			return match
		case current == nil, current.addressless && tag != "<privateIpAddress":
			return tag + "></"
		case tag == "<privateIpAddress":
			return tag + ">" + current.PrivateIP() + "</"
		default:
			return tag + ">" + current.PublicIP() + "</"
		}
	})
}

func tagIn(form url.Values, key string) string {
	for field, values := range form {
		if strings.HasPrefix(field, "TagSpecification.1.") && strings.HasSuffix(field, ".Key") && values[0] == key {
			return form.Get(strings.TrimSuffix(field, "Key") + "Value")
		}
	}
	return ""
}

func (p *proxy) obeyShutdowns() {
	for _, i := range p.instances {
		if i.WantsOff() {
			p.end(i, i.terminates)
		}
	}
}

func (p *proxy) end(i *instance, terminate bool) {
	action := "StopInstances"
	i.gone = terminate
	if terminate {
		action = "TerminateInstances"
	}
	i.Off()
	p.ec2(i.region, action, "InstanceId.1", i.id)
}

func (p *proxy) inject(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, &f)
}

// asked returns each request for an instance since the last call.
func (p *proxy) asked() (runs []url.Values) {
	p.mu.Lock()
	defer p.mu.Unlock()
	runs, p.runs = p.runs, nil
	return runs
}

func (p *proxy) Leftovers() (left []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range p.instances {
		if !i.gone {
			left = append(left, "instance "+i.name)
		}
	}
	for _, region := range p.regions {
		for _, group := range element("groupName", p.ec2(region, "DescribeSecurityGroups")) {
			if strings.HasPrefix(group, "aloft-") {
				left = append(left, "group "+group)
			}
		}
		if p.calls["AllocateAddress"] > 0 {
			left = append(left, element("allocationId", p.ec2(region, "DescribeAddresses"))...)
		}
	}
	if p.usedIAM {
		names := slices.Concat(element("RoleName", p.iam("ListRoles")), element("InstanceProfileName", p.iam("ListInstanceProfiles")))
		left = append(left, slices.DeleteFunc(names, func(name string) bool { return name == "aloft-outcome" })...)
	}
	left = slices.AppendSeq(left, maps.Keys(p.placementGroups))
	return left
}

func (p *proxy) Running() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.obeyShutdowns()
	for _, i := range p.instances {
		if i.PublicIP() != "" {
			count++
		}
	}
	return count
}

func (p *proxy) Lose(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range p.instances {
		if i.name == name && !i.gone {
			p.end(i, true)
		}
	}
}

func (p *proxy) SellOut(region string) {
	p.inject(fault{action: "RunInstances", region: region, status: http.StatusInternalServerError, code: "InsufficientInstanceCapacity"})
}

func (p *proxy) IsCreate(req *http.Request) bool { return formOf(req).Get("Action") == "RunInstances" }
