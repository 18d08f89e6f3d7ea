package aws_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/aws"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

type statement struct {
	Sid, Effect      string
	Action, Resource []string
}

// documented is the statements of the policy in the docs. There are none if it cannot be read.
var documented = sync.OnceValue(func() []statement {
	page, _ := os.ReadFile(filepath.Join(testenv.Root(), "docs", "clouds", "aws.md"))
	_, text, _ := strings.Cut(string(page), "```json\n")
	text, _, _ = strings.Cut(text, "```")
	var policy struct{ Statement []statement }
	_ = json.Unmarshal([]byte(text), &policy)
	return policy.Statement
})

func isDocumented(action string) bool {
	return action == "sts:GetCallerIdentity" || // which takes no permission
		slices.ContainsFunc(documented(), func(s statement) bool { return slices.Contains(s.Action, action) })
}

func TestTheDocumentedPolicyIsWhatCheckAsksAbout(t *testing.T) {
	got := map[string][2][]string{}
	for _, s := range documented() {
		var resources []string
		for _, resource := range s.Resource {
			if resource != "*" {
				resources = append(resources, strings.TrimPrefix(resource, "arn:aws:iam::*:"))
			}
		}
		got[s.Sid] = [2][]string{s.Action, resources}
	}
	delete(got, "Check") // without it, there is no asking
	if want := aws.Needs(); !reflect.DeepEqual(got, want) {
		t.Errorf("the docs have\n%v\nand the code\n%v", got, want)
	}
}

// enforce has moto allow the proxy's requests only what the statement Launch does, until the test ends.
// That holds for all of moto's accounts, so no other test may run meanwhile.
func (p *proxy) enforce() {
	p.open("us-east-1")
	launch := documented()[slices.IndexFunc(documented(), func(s statement) bool { return s.Sid == "Launch" })]
	policy, _ := json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": []statement{launch}})
	p.iam("CreateUser", "UserName", "ada")
	p.iam("PutUserPolicy", "UserName", "ada", "PolicyName", "aloft", "PolicyDocument", string(policy))
	key := p.iam("CreateAccessKey", "UserName", "ada")
	p.account.key = sdk.Credentials{AccessKeyID: element("AccessKeyId", key)[0], SecretAccessKey: element("SecretAccessKey", key)[0]}
	p.account.allowFreely(p.t, "0")
	p.t.Cleanup(func() { p.account.allowFreely(p.t, "inf") })
}

func theDocumentedPolicyIsEnough(in *vmtest.InProcess, p *proxy) {
	t, ctx, aloft := in.T, in.T.Context(), in.Command()
	p.enforce()
	if status, _, _ := p.account.call("us-east-1", "ec2", url.Values{"Action": {"DescribeVolumes"}}); status != http.StatusForbidden {
		t.Fatalf("moto answered %d to an action that the policy lacks", status)
	}
	spec := aloft.MustLaunch("dev", "{num_nodes: 2, resources: {infra: aws/us-east-1, ports: 8080}}")
	if _, err := aloft.Provider.(provider.AutostopPreparer).PrepareAutostop(ctx, spec.Ref, &task.Autostop{Down: true}); err != nil {
		t.Fatal(err)
	}
	if err := aloft.Provider.(provider.Stopper).Stop(ctx, spec.Ref, nil); err != nil || p.Running() != 0 {
		t.Fatalf("after the stop %d are on: %v", p.Running(), err)
	}
	if err := in.Command().Launch(ctx, spec); err != nil || p.Running() != 2 {
		t.Fatalf("after the start %d are on: %v", p.Running(), err)
	}
	// A role that could not be deleted is never made.
	grants := []provider.BucketGrant{{Name: "data"}}
	if _, err := aloft.Provider.(provider.BucketGranter).GrantBuckets(ctx, spec.Ref, grants); err == nil {
		t.Error("a role was made without the right to")
	}
	p.with(func() { p.usedIAM = false }) // nor may the test list roles
	aloft.MustRemove(spec)
}

func checkNamesWhatIsMissing(in *vmtest.InProcess, p *proxy) {
	p.with(func() { p.denied = []string{"ec2:StopInstances", "iam:PassRole"} })
	notes := in.Command().Check(in.T.Context())[0].Notes[1:]
	want := []string{
		"Missing for every launch: ec2:StopInstances", "Missing for making roles for buckets and for managed spot jobs: iam:PassRole",
	}
	if !slices.Equal(notes, want) {
		in.T.Errorf("check says %q, want %q", notes, want)
	}
}
