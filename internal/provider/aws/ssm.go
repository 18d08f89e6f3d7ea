package aws

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// withinSSM is the scope of a cluster that is reached through Session Manager. Its port 22
	// is closed, so that must not depend on the config of each later command.
	withinSSM = "/ssm"
	// ssmTag marks its instances, for discovery.
	ssmTag = "aloft-ssm"
	// ssmPolicy is what lets an instance register with Systems Manager.
	ssmPolicy = "AmazonSSMManagedInstanceCore"
)

func usesSSM(place provider.Place) bool { return place.Scope == withinSSM }

func (c *cloud) admitSSM(offer *provider.Offer) error {
	switch {
	case !c.settings().useSSM:
		return nil
	case len(c.env.Config.Cloud(name).ProxyCommands) > 0:
		return errors.New("cannot honour both aws.use_ssm and aws.ssh_proxy_command; remove one")
	}
	offer.Scope = withinSSM
	_, err := c.findCLI()
	return err
}

// checkSSMProfile refuses to make instances that could never be logged in to.
func checkSSMProfile(order vm.Order) error {
	if usesSSM(order.Ref.Place) && len(order.Existing) < order.Request.NumNodes && instanceProfile(order) == nil {
		return provider.Errorf(provider.ThisProvider, "aws.use_ssm needs an instance profile with the policy %s; name one in aws.remote_identity",
			ssmPolicy)
	}
	return nil
}

// findCLI returns the path of AWS's own command, if that has the plugin with which it opens sessions.
func (c *cloud) findCLI() (string, error) {
	cli := c.env.Vars.LookPath("aws")
	switch {
	case cli == "":
		return "", provider.Errorf(provider.ThisProvider, "aws.use_ssm needs the `aws` command, which is not on PATH; install the AWS CLI")
	case c.env.Vars.LookPath("session-manager-plugin") == "":
		return "", provider.Errorf(provider.ThisProvider,
			"aws.use_ssm needs session-manager-plugin, which is not on PATH; install the Session Manager plugin for the AWS CLI")
	}
	return cli, nil
}

// Tunnel implements vm.Tunneler.
func (c *cloud) Tunnel(ref provider.Ref, n provider.Node) (*vm.Tunnel, error) {
	if !usesSSM(ref.Place) {
		return nil, nil
	}
	cli, err := c.findCLI()
	if err != nil {
		return nil, err
	}
	return &vm.Tunnel{Explain: explainSession, Command: []string{
		cli, "ssm", "start-session", "--region=" + ref.Region, "--target=" + n.ID,
		"--document-name=AWS-StartSSHSession", "--parameters=portNumber=" + strconv.Itoa(n.Login.Port),
	}}, nil
}

func explainSession(err error) error {
	switch said := err.Error(); {
	case strings.Contains(said, "AccessDenied"):
		return provider.Errorf(provider.ThisProvider,
			"%w; aws.use_ssm needs ssm:StartSession on the instance and on the document AWS-StartSSHSession", err)
	case strings.Contains(said, "TargetNotConnected"): // also that of every instance for its first moments
		return fmt.Errorf("%w; for aws.use_ssm the instance needs a profile with the policy %s, the SSM Agent, and a route to Systems Manager",
			err, ssmPolicy)
	}
	return err
}
