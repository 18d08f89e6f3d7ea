package aws

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

// machineTag holds the name of the first machine of a request. The tag Name would not do, as people edit that in the console.
const machineTag = "aloft-machine"

func filter(name string, values ...string) types.Filter {
	return types.Filter{Name: &name, Values: values}
}

func tagOf(tags []types.Tag, key string) string {
	for _, tag := range tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

func (c *cloud) List(ctx context.Context, place provider.Place, prefix string) ([]vm.Machine, error) {
	client, err := c.ec2(ctx, place.Region)
	if err != nil {
		return nil, err
	}
	instances, err := findInstances(ctx, client, filter("tag:"+machineTag, prefix+"*"))
	var machines []vm.Machine
	for i := range instances {
		machines = append(machines, describe(&instances[i]))
	}
	return machines, err
}

func findInstances(ctx context.Context, client *ec2.Client, by ...types.Filter) (instances []types.Instance, _ error) {
	for pages := ec2.NewDescribeInstancesPaginator(client, &ec2.DescribeInstancesInput{Filters: by}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing instances", err)
		}
		for _, reservation := range page.Reservations {
			instances = append(instances, reservation.Instances...)
		}
	}
	return instances, nil
}

// nameOf counts on from the first machine of the instance's request, so that no instance is ever without its name.
func nameOf(instance *types.Instance) string {
	first := tagOf(instance.Tags, machineTag)
	cloudName, index, ok := vm.ParseName(first)
	if !ok {
		return first
	}
	return vm.MachineName(provider.Ref{CloudName: cloudName}, index+int(aws.ToInt32(instance.AmiLaunchIndex)))
}

var transitionTime = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`)

func describe(instance *types.Instance) vm.Machine {
	state := cmp.Or(instance.State, &types.InstanceState{}).Name
	m := vm.Machine{
		ID: aws.ToString(instance.InstanceId), Name: nameOf(instance), Detail: string(state),
		Hosts:        []vm.Host{{PublicIP: aws.ToString(instance.PublicIpAddress), PrivateIP: aws.ToString(instance.PrivateIpAddress)}},
		Zone:         aws.ToString(cmp.Or(instance.Placement, &types.Placement{}).AvailabilityZone),
		Spot:         instance.InstanceLifecycle == types.InstanceLifecycleTypeSpot,
		Principal:    aws.ToString(cmp.Or(instance.IamInstanceProfile, &types.IamInstanceProfile{}).Arn),
		InstanceType: string(instance.InstanceType), Created: aws.ToTime(instance.LaunchTime), Launch: tagOf(instance.Tags, vm.LaunchLabel),
		State: map[types.InstanceStateName]vm.State{
			types.InstanceStateNameRunning: vm.Running, types.InstanceStateNameStopping: vm.Stopping, types.InstanceStateNameStopped: vm.Stopped,
			// One that is shutting down is no longer billed and cannot come back, but may be listed so for many minutes.
			types.InstanceStateNameShuttingDown: vm.Gone, types.InstanceStateNameTerminated: vm.Gone,
		}[state],
	}
	if tagOf(instance.Tags, ssmTag) != "" {
		m.Within = withinSSM
	}
	if m.State <= vm.Running {
		return m
	}
	m.Since, _ = time.Parse(time.DateTime, transitionTime.FindString(aws.ToString(instance.StateTransitionReason))) // not every reason has one
	switch reason := cmp.Or(instance.StateReason, &types.StateReason{}); aws.ToString(reason.Code) {
	case "Server.SpotInstanceTermination":
		m.Detail, m.Preempted = "preempted by AWS", true
	case "Client.InstanceInitiatedShutdown":
		m.Detail = "shut down from within, as autostop does"
	default:
		m.Detail = cmp.Or(aws.ToString(reason.Message), m.Detail)
	}
	return m
}

func (c *cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	client, err := c.ec2(ctx, ref.Region)
	if err != nil {
		return err
	}
	_, err = client.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{m.ID}})
	if is(err, "InvalidInstanceID.NotFound") {
		return nil
	}
	return classify("terminating", err)
}

// Stop implements vm.Stopper.
func (c *cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	client, err := c.ec2(ctx, ref.Region)
	if err == nil {
		_, err = client.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: []string{m.ID}})
	}
	return classify("stopping", err)
}

// Start implements vm.Stopper.
func (c *cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	client, err := c.ec2(ctx, ref.Region)
	if err == nil {
		_, err = client.StartInstances(ctx, &ec2.StartInstancesInput{InstanceIds: []string{m.ID}})
	}
	return classify("starting", err)
}

// Recipe implements vm.AutostopPreparer. An instance only has to power off, so it needs no role and no key.
func (c *cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	behaviour := types.ShutdownBehaviorTerminate
	if stop {
		behaviour = types.ShutdownBehaviorStop
	}
	return wire.Recipe{PowerOff: true}, c.onShutdown(ctx, ref, m, behaviour)
}

// CancelAutostop implements vm.AutostopCanceller.
func (c *cloud) CancelAutostop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.onShutdown(ctx, ref, m, types.ShutdownBehaviorStop)
}

func (c *cloud) onShutdown(ctx context.Context, ref provider.Ref, m vm.Machine, behaviour types.ShutdownBehavior) error {
	client, err := c.ec2(ctx, ref.Region)
	if err != nil || m.Spot { // a spot instance always terminates, and refuses the call
		return err
	}
	_, err = client.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
		InstanceId: &m.ID, InstanceInitiatedShutdownBehavior: &types.AttributeValue{Value: new(string(behaviour))},
	})
	return classify("setting what a shutdown does", err)
}
