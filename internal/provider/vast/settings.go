package vast

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// settings is what only Vast has in its section.
type settings struct {
	datacenterOnly bool
	// The rest is from create_instance_kwargs.
	bid                  float64
	user                 string
	env                  map[string]string
	pythonUTF8, langUTF8 bool
	// problem is why some of those cannot be honoured.
	problem error
}

func readSettings(values config.SectionValues) config.Settings {
	s := settings{datacenterOnly: values.Top("datacenter_only").Bool()}
	for key, n := range config.MergeMaps(values.At("create_instance_kwargs"), func(n *yamlfile.Node) *yamlfile.Node { return n }) {
		if err := s.read(key, n); err != nil {
			s.problem = errors.Join(s.problem, fmt.Errorf("cannot honour vast.create_instance_kwargs.%s: %w", key, err))
		}
	}
	return s
}

func (s *settings) read(key string, n *yamlfile.Node) (err error) {
	switch key {
	case "price", "bid_price":
		if s.bid, err = strconv.ParseFloat(n.Text(), 64); err != nil || !(s.bid >= 0.001 && s.bid <= 128) {
			return errors.New("a bid is from 0.001 to 128 dollars an hour")
		}
	case "user":
		s.user = n.Word()
	case "python_utf8":
		s.pythonUTF8 = n.Bool()
	case "lang_utf8":
		s.langUTF8 = n.Bool()
	case "cancel_unavail":
		if !n.Bool() {
			return errors.New("an instance that waits for its host could start, and be billed, unseen")
		}
	case "env":
		s.env, err = readEnv(n)
	case "image", "disk", "login":
		return errors.New("use the task's image_id, disk_size and SKYPILOT_DOCKER_ variables")
	default:
		return errors.New("aloft names and starts the container itself; put commands in the task's setup")
	}
	return err
}

// readEnv reads a map, or Docker's flags.
func readEnv(n *yamlfile.Node) (map[string]string, error) {
	env := map[string]string{}
	if n.Is(yamlfile.Map) {
		env = n.TextMap()
	} else {
		for word := range strings.FieldsSeq(n.Text()) {
			if word != "-e" {
				variable, value, _ := strings.Cut(word, "=")
				env[variable] = value
			}
		}
	}
	isVariable := regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString
	for variable := range env {
		if !isVariable(variable) {
			return nil, errors.New("it may hold only variables, as a map or as -e NAME=VALUE; list ports in the task's ports")
		}
	}
	return env, nil
}

func (s settings) check(want task.Resources) error {
	if s.problem == nil && s.bid > 0 && !want.Spot() {
		return errors.New("cannot honour vast.create_instance_kwargs.price, which is a bid, without use_spot")
	}
	return s.problem
}
