package azure_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

// models is the source of Microsoft's network models, which is read because compiling it would take longer than all these tests.
type models struct{ types, encoders, constants string }

func between(text, start, end string) string {
	_, after, _ := strings.Cut(text, start)
	within, _, _ := strings.Cut(after, end)
	return within
}

// check returns how a JSON value departs from a Go type of the models.
func (m models) check(value any, goType, at string) (problems []string) {
	goType = strings.TrimPrefix(goType, "*")
	fits := false
	switch value := value.(type) {
	case bool:
		fits = goType == "bool"
	case float64:
		fits = strings.HasPrefix(goType, "int")
	case string:
		fits = goType == "string" || strings.Contains(m.constants, fmt.Sprintf(" %s = %q", goType, value))
	case []any:
		goType, fits = strings.CutPrefix(goType, "[]")
		for _, item := range value {
			problems = append(problems, m.check(item, goType, at)...)
		}
	case map[string]any:
		if goType == "map[string]*string" {
			return nil
		}
		fields, encoder := between(m.types, "\ntype "+goType+" struct {", "\n}"), between(m.encoders, " "+goType+") MarshalJSON", "\n}")
		fits = fields != ""
		for name, inner := range value {
			_, field, _ := strings.Cut(between(encoder, `"`+name+`", `, ")"), ".")
			problems = append(problems, m.check(inner, strings.TrimSpace(between(fields+"\n", "\n\t"+field+" ", "\n")), at+"."+name)...)
		}
	}
	if !fits {
		problems = append(problems, fmt.Sprintf("%s is %v, where the model has %q", at, value, goType))
	}
	return problems
}

func TestNetworkBodiesFitMicrosoftsModels(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(testenv.Server(t, "azure-network", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	m := models{read("models.go"), read("models_serde.go"), read("constants.go")}
	check := func(body, goType string) []string {
		var value any
		if err := json.Unmarshal([]byte(body), &value); err != nil {
			t.Fatal(err)
		}
		return m.check(value, goType, goType)
	}
	if wrong := check(`{"properties": {"access": "Permit", "priority": "1", "port": "22"}}`, "SecurityRule"); len(wrong) != 3 {
		t.Errorf("of three mistakes, it found %q", wrong)
	}
	simulate(t, "", config.Cloud{}, func(t *testing.T, s simulation) {
		s.mustLaunch(s.specs(task.Resources{Ports: []task.PortRange{{First: 80, Last: 90}}}, 1)[0])
		for kind, goType := range map[string]string{
			"/networkInterfaces/": "Interface", "/publicIPAddresses/": "PublicIPAddress", "/virtualNetworks/aloft": "VirtualNetwork",
			"/networkSecurityGroups/": "SecurityGroup",
		} {
			problems := []string{"none was made"}
			for id, object := range s.objects {
				if strings.Contains(id, kind) {
					problems = check(asJSON(object), goType)
				}
			}
			if len(problems) > 0 {
				t.Errorf("%s: %q", kind, problems)
			}
		}
	})
}
