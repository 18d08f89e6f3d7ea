package aws_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// extras is the parts of AWS that moto lacks altogether, and that the proxy plays by itself.
type extras struct {
	// quotas are by code. unsold is the zones that have no instance type at all.
	quotas map[string]int
	unsold []string
	// reservations are the insides of DescribeCapacityReservations' items, by region.
	reservations    map[string][]string
	placementGroups map[string]string // the cluster, by region and name
	// denied is the actions that the policy simulator denies.
	denied []string
	// assignsAddresses means that an instance with several interfaces can be given an ordinary public address.
	assignsAddresses bool
	// shutdown is how long an instance is shutting down.
	shutdown time.Duration
	// rates, if set, has a token bucket for each action that has been called.
	rates     map[string]*vmtest.TokenBucket
	throttled int
	calls     map[string]int
}

// isThrottled applies EC2's documented limits, which are far lower for RunInstances than for other actions.
func (p *proxy) isThrottled(action string) bool {
	if p.rates == nil {
		return false
	}
	if p.rates[action] == nil {
		p.rates[action] = &vmtest.TokenBucket{Size: 50, PerSecond: 5}
		if action == "RunInstances" || action == "GetServiceQuota" {
			p.rates[action] = &vmtest.TokenBucket{Size: 5, PerSecond: 2}
		}
	}
	if p.rates[action].Take() {
		return false
	}
	p.throttled++
	return true
}

func (p *proxy) serveQuota(w http.ResponseWriter, req *http.Request) {
	var asked struct{ ServiceCode, QuotaCode string }
	body, _ := io.ReadAll(req.Body)
	if json.Unmarshal(body, &asked) != nil || asked.ServiceCode != "ec2" {
		p.t.Errorf("GetServiceQuota was asked %s", body)
	}
	if limit, exists := p.quotas[asked.QuotaCode]; exists {
		fmt.Fprintf(w, `{"Quota": {"QuotaName": "Some instances", "Value": %d.0}}`, limit)
		return
	}
	w.WriteHeader(http.StatusBadRequest)
	fmt.Fprint(w, `{"__type": "NoSuchResourceException"}`)
}

func items(set string, insides ...string) string {
	text := "<" + set + ">"
	for _, inside := range insides {
		text += "<item>" + inside + "</item>"
	}
	return text + "</" + set + ">"
}

// answerItself returns the inside of the reply to an action that moto lacks, or the code of its error.
func (p *proxy) answerItself(action, region string, form url.Values) (reply, code string, answered bool) {
	var found []string
	switch group := region + " " + form.Get("GroupName"); action {
	case "DescribeInstanceTypeOfferings":
		for _, letter := range "abcdef" {
			if zone := region + string(letter); !slices.Contains(p.unsold, zone) {
				found = append(found, "<location>"+zone+"</location>")
			}
		}
		return items("instanceTypeOfferingSet", found...), "", true
	case "TerminateInstances": // EC2 takes this any number of times, and moto only once
		i := p.instances[form.Get("InstanceId.1")]
		return items("instancesSet"), "", i != nil && i.gone
	case "DescribeCapacityReservations":
		return items("capacityReservationSet", p.reservations[region]...), "", true
	case "DescribePlacementGroups":
		for _, key := range slices.Sorted(maps.Keys(p.placementGroups)) {
			if name, isHere := strings.CutPrefix(key, region+" "); isHere && p.placementGroups[key] == form.Get("Filter.1.Value.1") {
				found = append(found, "<groupName>"+name+"</groupName>")
			}
		}
		return items("placementGroupSet", found...), "", true
	case "CreatePlacementGroup":
		if p.placementGroups[group] != "" {
			return "", "InvalidPlacementGroup.Duplicate", true
		}
		p.placementGroups[group] = tagIn(form, "aloft-cluster")
	case "DeletePlacementGroup":
		for _, i := range p.instances {
			if p.holdsOn(i) && i.placement == form.Get("GroupName") {
				return "", "InvalidPlacementGroup.InUse", true
			}
		}
		delete(p.placementGroups, group)
	case "ModifyNetworkInterfaceAttribute":
		i := p.withInterface(form.Get("NetworkInterfaceId"))
		if form.Has("SecurityGroupId.1") {
			i.group = form.Get("SecurityGroupId.1")
		} else if i.addressless = !p.assignsAddresses; i.addressless {
			return "", "InvalidParameterCombination", true
		}
	case "SimulatePrincipalPolicy":
		for n := 1; form.Has("ActionNames.member." + strconv.Itoa(n)); n++ {
			asked, decision := form.Get("ActionNames.member."+strconv.Itoa(n)), "allowed"
			if slices.Contains(p.denied, asked) {
				decision = "implicitDeny"
			}
			reply += "<member><EvalActionName>" + asked + "</EvalActionName><EvalDecision>" + decision + "</EvalDecision></member>"
		}
		return "<SimulatePrincipalPolicyResult><EvaluationResults>" + reply + "</EvaluationResults></SimulatePrincipalPolicyResult>", "", true
	default:
		return "", "", false
	}
	return "", "", true
}

func (p *proxy) withInterface(id string) *instance {
	for _, i := range p.instances {
		if slices.Contains(i.interfaces, id) {
			return i
		}
	}
	p.t.Errorf("no instance has the interface %s", id)
	return &instance{}
}

// holdsOn reports whether an instance still holds its groups.
func (p *proxy) holdsOn(i *instance) bool { return !i.gone || time.Since(i.ended) < p.shutdown }

// isShuttingDown reports whether any instance is. The proxy then lists all those that moto has terminated as shutting down.
func (p *proxy) isShuttingDown() bool {
	for _, i := range p.instances {
		if i.gone && p.holdsOn(i) {
			return true
		}
	}
	return false
}

// checkRun returns the code of EC2's error for a request for instances that moto would let pass.
func (p *proxy) checkRun(region string, form url.Values) string {
	group := form.Get("Placement.GroupName")
	switch {
	case len(form.Get("ClientToken")) > 64, len(tagIn(form, "aloft-machine")) > 256:
		return "InvalidParameterValue"
	case form.Has("NetworkInterface.2.SubnetId") && form.Has("NetworkInterface.1.AssociatePublicIpAddress"):
		return "InvalidParameterCombination"
	case strings.HasPrefix(group, "aloft-") && p.placementGroups[region+" "+group] == "":
		return "InvalidPlacementGroup.Unknown"
	}
	return ""
}

// with changes or reads the proxy between two requests.
func (p *proxy) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}
