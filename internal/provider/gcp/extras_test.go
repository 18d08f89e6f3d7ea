package gcp_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// extras is the fake's quotas, reservations, flex-start queue, limits and policies.
type extras struct {
	// quotas has the JSON of those of each region, and under "research" of the project's.
	quotas map[string]string
	// reservations has the JSON of each project's.
	reservations map[string][]string
	machineImage string
	resizes      map[string]*resize
	// queueFor is how long a resize request waits. If it is 0, none is ever filled.
	queueFor time.Duration
	// denied is the permissions that the user lacks.
	denied       []string
	bucketPolicy string
	// rate, if set, limits all requests together. listedAfter is how long a new machine is missing from lists, and cannot be deleted.
	rate        *vmtest.TokenBucket
	listedAfter time.Duration
	calls       map[string]int
}

// resize is a resize request.
type resize struct {
	Name      string
	Instances []struct{ Name string }

	zone, group, state string
	made               time.Time
}

const throttled = `{"error": {"code": 403, "message": "Rate Limit Exceeded", "errors": [{"reason": "rateLimitExceeded"}]}}`

// answerExtras returns 0 for a method that is none of its own.
func (f *fake) answerExtras(method, zone string, req *http.Request, body []byte) (int, string) {
	switch collection, verb, _ := strings.Cut(method, "."); {
	case method == "projects.get" && req.URL.Query().Get("fields") == "quotas", method == "regions.get":
		return http.StatusOK, `{"quotas": [` + f.quotas[path.Base(req.URL.Path)] + "]}"
	case method == "reservations.aggregatedList":
		listed := strings.Join(f.reservations[strings.Split(req.URL.Path, "/")[4]], ",")
		return http.StatusOK, `{"kind": "list", "items": {"zones/z": {"reservations": [` + listed + "]}}}"
	case method == "machineImages.get":
		return http.StatusOK, `{"instanceProperties": ` + f.machineImage + "}"
	case method == "cloudresourcemanager.projects.testIamPermissions":
		for _, permission := range f.denied {
			body = []byte(strings.Replace(string(body), `"`+permission+`",`, "", 1))
		}
		return http.StatusOK, string(body)
	case method == "storage.buckets.setIamPolicy":
		f.bucketPolicy = string(body)
		fallthrough
	case method == "storage.buckets.getIamPolicy":
		return http.StatusOK, f.bucketPolicy
	case method == "instances.bulkInsert":
		return f.createInBulk(zone, body)
	case collection == "instanceGroupManagerResizeRequests":
		return f.answerResize(verb, zone, req, body)
	case method == "instanceGroupManagers.delete":
		for name, r := range f.resizes {
			if r.group == req.URL.Path && r.state == "ACCEPTED" {
				return http.StatusBadRequest, "The group has an active resize request."
			} else if r.group == req.URL.Path {
				delete(f.resizes, name)
			}
		}
	}
	return 0, ""
}

// createInBulk makes all the machines or none.
func (f *fake) createInBulk(zone string, body []byte) (int, string) {
	var asked struct {
		Count, MinCount       string
		PerInstanceProperties map[string]struct{}
		InstanceProperties    json.RawMessage
	}
	_ = json.Unmarshal(body, &asked) // it has been checked
	names := slices.Sorted(maps.Keys(asked.PerInstanceProperties))
	if text := string(body); asked.Count != fmt.Sprint(len(names)) || asked.MinCount != asked.Count ||
		strings.Contains(text, "Types/") || strings.Contains(text, "resourcePolicies/") {
		f.t.Errorf("a bulk request must be for all its machines, and give types and policies by name: %s", body)
	}
	return f.create(zone, "", asked.InstanceProperties, names...)
}

func (f *fake) answerResize(verb, zone string, req *http.Request, body []byte) (int, string) {
	group, name, _ := strings.Cut(strings.TrimSuffix(req.URL.Path, "/cancel"), "/resizeRequests")
	r := f.resizes[path.Base(name)]
	switch {
	case f.objects[group] == "":
		return http.StatusNotFound, ""
	case verb == "list":
		var listed []string
		for _, r := range f.resizes {
			if r.group == group {
				listed = append(listed, fmt.Sprintf(`{"name": %q, "state": %q}`, r.Name, r.state))
			}
		}
		return http.StatusOK, `{"kind": "list", "items": [` + strings.Join(listed, ",") + "]}"
	case verb == "insert":
		r = &resize{zone: zone, group: group, state: "ACCEPTED", made: time.Now()}
		_ = json.Unmarshal(body, r) // it has been checked
		f.resizes[r.Name] = cmp.Or(f.resizes[r.Name], r)
	case verb == "cancel":
		r.state = "CANCELLED"
	default:
		return http.StatusOK, fmt.Sprintf(`{"state": %q}`, r.state)
	}
	return http.StatusOK, f.operation(false, [2]string{})
}

// fillResizes makes the machines of each request that has waited long enough, whether or not anyone still wants them.
func (f *fake) fillResizes() {
	for _, r := range f.resizes {
		if r.state != "ACCEPTED" || f.queueFor == 0 || time.Since(r.made) < f.queueFor {
			continue
		}
		var group struct{ InstanceTemplate string }
		var template struct{ Properties json.RawMessage }
		if json.Unmarshal([]byte(f.objects[r.group]), &group) != nil ||
			json.Unmarshal([]byte(f.objects[apiRoot+group.InstanceTemplate]), &template) != nil {
			f.t.Errorf("%s or its template does not exist", r.group)
		}
		var names []string
		for _, wanted := range r.Instances {
			names = append(names, wanted.Name)
		}
		r.state = "SUCCEEDED"
		f.create(r.zone, "", template.Properties, names...)
	}
}
