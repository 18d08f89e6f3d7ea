package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
)

// bareStatus is the value of -s by itself, which is SkyPilot's older spelling of --skip-finished.
const bareStatus = "unfinished"

type jobsQueueOptions struct {
	request      api.JobQueueRequest
	statuses     []string
	all, verbose bool
	wantsJSON    func() bool
}

func (a *app) jobsQueueCommand() *cobra.Command {
	var o jobsQueueOptions
	cmd := &cobra.Command{
		Use:   "queue [JOBS...]",
		Long:  "List managed jobs. " + selectionHelp,
		Short: "List managed jobs",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parse(args, cmd.Flags().Changed("limit")); err != nil {
				return err
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			server, err := a.jobsServer(cmd.Context(), call, controller.StartIfStopped)
			if err != nil {
				return err
			}
			queue, err := server.ManagedJobs(cmd.Context(), call, o.request, nil)
			if err != nil {
				return err
			} else if o.wantsJSON() {
				return printJSON(a.out, listing.ManagedTasks(queue.Jobs))
			}
			a.printManagedJobs(queue, &o)
			if slices.ContainsFunc(queue.Jobs, func(job api.ManagedJob) bool { return !job.Status.Ended() }) {
				a.session.UpdateSSHConfig(cmd.Context(), call, a.notes())
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&o.request.Limit, "limit", "l", 50, "show the latest `N` jobs; without it, JOBS or --name show all that they pick")
	flags.BoolVarP(&o.all, "all", "a", false, "show every job")
	flags.BoolVar(&o.request.SkipFinished, "skip-finished", false, "show only jobs that have not ended")
	flags.StringSliceVarP(&o.statuses, "status", "s", nil, "show only jobs in these `STATES`, such as RUNNING,RECOVERING")
	flags.Lookup("status").NoOptDefVal = bareStatus
	selectionFlags(cmd, &o.request.JobPicker)
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show more columns, and the cause of each recovery")
	refreshFlag(cmd)
	o.wantsJSON = outputFlag(cmd)
	return cmd
}

// parse completes the request. In `-s RUNNING` the state reads as an argument.
func (o *jobsQueueOptions) parse(args []string, limited bool) error {
	bare := slices.Contains(o.statuses, bareStatus)
	var states []string
	for _, arg := range args {
		if bare && strings.ContainsFunc(arg, unicode.IsLetter) {
			states = append(states, arg)
		} else if err := parseSelection(&o.request.JobPicker, arg); err != nil {
			return err
		}
	}
	o.request.MustMatch, o.request.WithSchedules, o.request.WithActivity = true, !limited, true
	switch {
	case o.request.Limit < 1:
		return usagef("--limit takes a number from 1; --all shows every job")
	case o.all, o.request.IsSpecific() && !limited:
		o.request.Limit = 0
	}
	o.request.SkipFinished = o.request.SkipFinished || bare && len(states) == 0
	for word := range strings.SplitSeq(strings.Join(slices.Concat(o.statuses, states), ","), ",") {
		if status := api.JobStatus(strings.ToUpper(word)); slices.Contains(api.JobStatuses(), status) {
			o.request.Statuses = append(o.request.Statuses, status)
		} else if word != bareStatus && word != "" {
			return usagef("%q is not the state of a job; those are %v", word, api.JobStatuses())
		}
	}
	return nil
}

// printUnfinishedJobs is the section of `status` on managed jobs.
func (a *app) printUnfinishedJobs(ctx context.Context, call api.Call, allUsers bool) {
	const shown = 5
	o := jobsQueueOptions{request: api.JobQueueRequest{JobPicker: api.JobPicker{AllUsers: allUsers}, SkipFinished: true, Limit: shown}}
	o.request.WithSchedules, o.request.WithKept, o.request.WithActivity = true, true, true
	var queue api.JobQueue
	server, err := a.jobsServer(ctx, call, controller.IfRunning)
	if err == nil {
		queue, err = server.ManagedJobs(ctx, call, o.request, nil)
	}
	a.out.Printf("\n")
	if err != nil {
		a.notes().Warnf("The managed jobs could not be listed: %v", err)
		return
	}
	a.printManagedJobs(queue, &o)
}

func (a *app) printManagedJobs(queue api.JobQueue, o *jobsQueueOptions) {
	a.out.Heading("Managed jobs")
	if len(queue.Jobs) == 0 && o.request.SkipFinished {
		a.out.Printf("No in-progress managed jobs.\n")
		return
	} else if len(queue.Jobs) == 0 {
		a.out.Printf("No managed jobs.\n")
		return
	}
	t := jobsTable{now: time.Now(), users: o.request.AllUsers, verbose: o.verbose}
	for i := range queue.Jobs {
		job := &queue.Jobs[i]
		t.workspaces = t.workspaces || o.verbose || job.Workspace != queue.Jobs[0].Workspace
		t.priced = t.priced || job.Cost > 0
		t.swept = t.swept || len(job.Values) > 0
		t.waiting = t.waiting || job.Position > 0
		t.measured = t.measured || slices.ContainsFunc(job.Tasks, func(task api.JobTask) bool { return task.Activity != nil })
		t.timed = t.timed || job.Tasks[0].Deadline != nil
		t.related = t.related || origin(job) != ""
	}
	t.start()
	for i := range queue.Jobs {
		t.addJob(&queue.Jobs[i])
	}
	a.out.Table(t.Table)
	for _, remark := range t.remarks {
		a.out.Printf("%s\n", ui.Printable(remark))
	}
	if queue.More {
		a.out.Printf("These are the latest %d; `%s jobs queue --all` shows the rest.\n", o.request.Limit, a.program)
	}
}

// jobsTable has a row for each job, and under one with several tasks a row for each of those.
type jobsTable struct {
	*ui.Table
	now                                time.Time
	users, workspaces, priced, verbose bool
	// swept means that some job has values, and related that some job has an origin.
	swept, related bool
	// waiting means that some job has a position in the queue, and measured that some job has an activity.
	waiting, measured bool
	// timed means that some job has a deadline.
	timed bool
	// remarks go below it.
	remarks []string
}

func (t *jobsTable) start() {
	v := t.verbose
	t.Table = ui.NewTable(ui.Text("ID"), ui.Text("TASK"), ui.If(t.workspaces, "WORKSPACE"), ui.Text("NAME"), ui.If(t.users, "USER"),
		ui.If(t.swept, "VALUES"), ui.If(t.related, "ORIGIN"),
		ui.Text("REQUESTED"), ui.Text("SUBMITTED"), ui.Text("TOT. DURATION"), ui.Text("JOB DURATION"), ui.Text("#RECOVERIES"), ui.Text("STATUS"),
		ui.Text("POOL"), ui.If(t.priced, "COST"), ui.If(v, "CLUSTER"), ui.If(v, "CLUSTER_JOB_ID"), ui.If(v, "STARTED"), ui.If(v, "INFRA"),
		ui.If(v, "RESOURCES"), ui.If(v, "SCHED. STATE"), ui.If(v, "PRIORITY"), ui.If(v, "DETAILS"), ui.If(v, "GIT_COMMIT"),
		ui.If(t.timed, "PROGRESS"), ui.If(t.timed, "DEADLINE"),
		ui.If(t.measured, "GPU USE"), ui.If(t.measured, "LAST OUTPUT"), ui.If(t.waiting, "POSITION"), ui.If(t.waiting, "REASON"))
	switch {
	case v:
	case t.waiting, t.timed: // a reason must stay beside its job
		t.Spare("TOT. DURATION", "POOL", "SUBMITTED", "TASK", "#RECOVERIES", "LAST OUTPUT", "JOB DURATION", "COST", "WORKSPACE", "REQUESTED")
	case t.measured:
		t.Spare("TOT. DURATION", "POOL", "SUBMITTED", "TASK", "REQUESTED", "#RECOVERIES")
	default:
		t.Spare("TOT. DURATION", "POOL", "SUBMITTED", "REQUESTED", "TASK")
	}
}

func (t *jobsTable) addJob(job *api.ManagedJob) {
	id := strconv.Itoa(job.ID)
	if len(job.Tasks) == 1 {
		only := job.Tasks[0]
		only.Name = job.Name
		t.addRow(job, id, "", only)
		return
	}
	whole := api.JobTask{Name: job.Name, Status: job.Status, Cost: job.Cost}
	for _, task := range job.Tasks {
		whole.Recoveries += task.Recoveries
		whole.Duration += task.Duration
		if job.Status.Ended() && task.Ended.After(whole.Ended) {
			whole.Ended = task.Ended
		}
	}
	t.addRow(job, id, "", whole)
	for index, task := range job.Tasks {
		t.addRow(job, " ↳", strconv.Itoa(index), task)
	}
}

func (t *jobsTable) addRow(job *api.ManagedJob, id, index string, task api.JobTask) {
	status, v := ui.Cell{Text: string(task.Status), Style: ui.Yellow}, t.verbose
	switch {
	case task.Status == api.ManagedSucceeded, task.Status == api.ManagedRunning:
		status.Style = ui.Green
	case task.Status.Ended() && task.Status != api.ManagedCancelled:
		status.Style = ui.Red
	}
	var duration, started, values, from, position, reason string
	if index == "" {
		values, from = describeValues(job.Values), origin(job)
	}
	if index == "" && job.Position > 0 {
		position, reason = strconv.Itoa(job.Position), job.Reason
	}
	if task.Duration > 0 {
		duration = ui.Duration(task.Duration)
	}
	if !task.Started.IsZero() {
		started = ui.Ago(task.Started, t.now)
	}
	last := listing.LastPlaced(&task)
	t.Add(ui.Text(id), ui.Text(index), ui.If(t.workspaces, job.Workspace), ui.Text(task.Name), ui.If(t.users, job.OwnerName),
		ui.If(t.swept, values), ui.If(t.related, from),
		ui.Text(task.Requested), ui.Text(ui.Ago(job.Submitted, t.now)), ui.Text(ui.Duration(cmp.Or(task.Ended, t.now).Sub(job.Submitted))),
		ui.Text(duration), ui.Text(strconv.Itoa(task.Recoveries)), status, ui.Text(job.Pool),
		ui.If(t.priced, fmt.Sprintf("$%.2f", task.Cost)),
		ui.If(v, last.Placement.Cluster), ui.If(v, strings.TrimPrefix(strconv.Itoa(last.NodeJobID), "0")), ui.If(v, started),
		ui.If(v, last.Placement.Infra),
		ui.If(v, last.Placement.Resources), ui.If(v, listing.ScheduleState(job)), ui.If(v, strconv.Itoa(job.Priority)),
		ui.If(v, ui.Shorten(strings.Join(strings.Fields(task.Details), " "), 80)), ui.If(v, job.GitCommit),
		progressCell(t.timed, &task), deadlineCell(t.timed, &task, t.now),
		gpuUseCell(t.measured, task.Activity), lastOutputCell(t.measured, task.Activity), ui.If(t.waiting, position), ui.If(t.waiting, reason))

	about := strings.TrimSuffix(fmt.Sprintf("Job %d, task %s", job.ID, index), ", task ")
	for _, a := range task.Attempts {
		if v && a.Number <= task.Recoveries && a.Cause != "" {
			t.remarks = append(t.remarks, fmt.Sprintf("%s, attempt %d, %s: %s", about, a.Number, ui.Ago(a.Ended, t.now), a.Cause))
		}
	}
	for _, text := range []string{task.Details, task.Warning} {
		if text != "" && !task.Status.Ended() {
			t.remarks = append(t.remarks, about+": "+text)
		}
	}
	if v || !task.Status.Ended() {
		for _, remark := range deadlineRemarks(&task) {
			t.remarks = append(t.remarks, about+": "+remark)
		}
	}
	for _, entry := range task.Queues {
		t.remarks = append(t.remarks, about+" is queued on "+entry.String())
	}
	if task.BurstsAt.After(t.now) {
		t.remarks = append(t.remarks, about+" tries no paid cloud for another "+ui.Duration(task.BurstsAt.Sub(t.now)))
	}
	if task.Activity != nil && task.Activity.StalledFor > 0 {
		t.remarks = append(t.remarks,
			fmt.Sprintf("%s: %s; `aloft jobs debug %d` shows where", about, possiblyHung(task.Activity.StalledFor), job.ID))
	}
	if kept := describeKept(&task); kept != "" {
		t.remarks = append(t.remarks, about+": "+kept)
	}
}

func describeValues(values []api.JobValue) string {
	return strings.Join(describeEach(values, func(v api.JobValue) string { return v.Name + "=" + ui.Shorten(v.Value, 40) }), " ")
}

// origin says how a job is related to a schedule or to another job, if it is.
func origin(job *api.ManagedJob) string {
	switch {
	case job.Schedule != nil:
		return fmt.Sprintf("schedule (%s)", job.Schedule.Cron)
	case job.RetryOf != 0:
		return fmt.Sprint("retry of ", job.RetryOf)
	case job.ScheduledBy != 0:
		return fmt.Sprint("run of ", job.ScheduledBy)
	case len(job.After) > 0:
		return "after " + ui.Shorten(job.After.String(), 30)
	}
	return ""
}
