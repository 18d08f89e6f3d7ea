package nebius

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	_ "github.com/nebius/gosdk/proto/nebius/compute/v1" // each of these registers its messages
	_ "github.com/nebius/gosdk/proto/nebius/iam/v1"
	_ "github.com/nebius/gosdk/proto/nebius/iam/v2"
	_ "github.com/nebius/gosdk/proto/nebius/vpc/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// newer lists the services and fields that are newer than the SDK whose definitions the tests have.
var newer = map[string]bool{
	"vpc.v1.SecurityGroupService": true, "vpc.v1.SecurityRuleService": true, "capacity.v1.ResourceAdviceService": true,
	"billing.v1.PricingPolicyService": true, "billing.v1alpha1.SpotPriceService": true,
	"spotPricingPolicy": true, "managedDisk": true, "securityGroups": true, "followsSpotPrice": true,
}

// rpc serves a route of the gateway, and holds each request and reply to the messages of the method behind it.
func (f *fake) rpc(pattern, service, method string, handle func(request) (int, any)) {
	f.Handle(pattern, func(r request) (int, any) {
		status, reply := f.authorise(r, handle)
		if newer[service] || f.Unchecked {
			return status, reply
		}
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("nebius." + service + "." + method))
		if err != nil {
			f.T.Errorf("%s.%s: %v", service, method, err)
			return status, reply
		}
		asked := fields{}
		maps.Copy(asked, r.Body)
		for key := range r.URL.Query() {
			asked[key] = r.URL.Query().Get(key)
		}
		if id := r.PathValue("id"); id != "" {
			asked["id"] = id
		}
		f.check(found.(protoreflect.MethodDescriptor).Input(), asked)
		if status == http.StatusOK {
			f.check(found.(protoreflect.MethodDescriptor).Output(), reply)
		}
		return status, reply
	})
}

func (f *fake) check(message protoreflect.MessageDescriptor, value any) {
	text, _ := json.Marshal(value)
	var plain any
	_ = json.Unmarshal(text, &plain)
	text, _ = json.Marshal(withoutNewer(plain))
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(message.FullName())
	if err := protojson.Unmarshal(text, kind.New().Interface()); err != nil && !strings.Contains(err.Error(), "NEXT_YEAR") {
		f.T.Errorf("against %s: %v in %s", message.FullName(), err, text)
	}
}

func withoutNewer(value any) any {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			withoutNewer(item)
		}
	case fields:
		maps.DeleteFunc(value, func(key string, inner any) bool { withoutNewer(inner); return newer[key] })
	}
	return value
}
