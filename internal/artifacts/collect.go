// Package artifacts keeps the files that managed jobs leave on their nodes, and gives them back.
// A task's artifacts are one snapshot, which lasts as long as the job's logs.
package artifacts

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/bytesize"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// MaxEntries bounds the files, folders and links that are kept of one task.
const MaxEntries = 100_000

// owner is whose chunks a job's artifacts are. They do not count against a user's uploads, or results could block the next launch.
func owner(job *store.ManagedJob) string { return "artifacts/" + job.OwnerID }

// Limits bounds the size of what is kept.
type Limits struct {
	PerTask int64
	// PerUser counts the contents that several jobs have in common once. It is 0 for no limit.
	PerUser int64
	// Key is the setting that changes them.
	Key string
}

// Node asks one node for its files, and passes the archive to read.
type Node func(req wire.ArtifactsRequest, read func(io.Reader) error) (wire.ArtifactsResult, error)

// Collection gathers the artifacts of one task from its nodes.
type Collection struct {
	state   *store.Store
	job     *store.ManagedJob
	builder *snapshot.Builder
	// request has the room that is left for the next node. limit describes what bounds that.
	request wire.ArtifactsRequest
	limit   string

	kept store.JobArtifacts
	// fromNode has the node and the size of each entry that was kept, by its name.
	fromNode map[string]origin
	// unmatched are the patterns that have named nothing on any node that has answered.
	unmatched []string
	answered  bool
}

type origin struct {
	node int
	size int64
}

// NewCollection starts a collection of the files that a request's patterns name. The caller must close it.
func NewCollection(
	ctx context.Context, state *store.Store, job *store.ManagedJob, req wire.ArtifactsRequest, limits Limits,
) (*Collection, error) {
	req.MaxBytes, req.MaxEntries, req.LargeFile = limits.PerTask, MaxEntries, snapshot.LargeFile
	limit := fmt.Sprintf("%s for a task (%s)", bytesize.Format(limits.PerTask), limits.Key)
	if limits.PerUser > 0 {
		used, err := state.UploadedBytes(ctx, owner(job))
		if err != nil {
			return nil, err
		}
		if left := max(0, limits.PerUser-used); left < req.MaxBytes {
			req.MaxBytes, limit = left, fmt.Sprintf("%s for all of one user's jobs (%s)", bytesize.Format(limits.PerUser), limits.Key)
		}
	}
	builder, err := snapshot.NewBuilder(ctx, state, owner(job))
	if err != nil {
		return nil, err
	}
	return &Collection{
		state: state, job: job, builder: builder, request: req, limit: limit,
		fromNode: map[string]origin{}, unmatched: slices.Clone(req.Patterns),
	}, nil
}

// AddNode adds a node's files: the head's under their own names, and a worker's under _workerN.
// If it fails, the files that arrived whole stay, and another call for the node adds the rest.
func (c *Collection) AddNode(ctx context.Context, index int, ask Node) error {
	req, folder := c.request, ""
	for _, from := range c.fromNode {
		if from.node != index {
			req.MaxBytes, req.MaxEntries = req.MaxBytes-from.size, req.MaxEntries-1
		}
	}
	if index > 0 {
		folder = "_" + wire.NodeName(index)
	}
	var clashing wire.FileSet
	result, err := ask(req, func(stream io.Reader) error { return c.read(ctx, tar.NewReader(stream), index, folder, &clashing) })
	if err != nil {
		return err
	}
	c.answered = true
	c.unmatched = slices.DeleteFunc(c.unmatched, func(pattern string) bool { return !slices.Contains(result.Unmatched, pattern) })
	c.leaveOutFiles(folder, result.TooLarge, "past the limit of "+c.limit)
	c.leaveOutFiles(folder, result.TooMany, fmt.Sprintf("past the limit of %d files and folders", MaxEntries))
	c.leaveOutFiles(folder, result.Unreadable, "as unreadable")
	c.leaveOutFiles(folder, clashing, "for a name that another artifact has")
	return nil
}

// read holds a node to the limits itself, since a job can replace its node's agent.
func (c *Collection) read(ctx context.Context, archive *tar.Reader, index int, folder string, clashing *wire.FileSet) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := header.Name
		header.Name = path.Join(folder, name)
		if from, has := c.fromNode[header.Name]; has && from == (origin{index, header.Size}) {
			continue // an earlier call has brought it
		}
		if header.Size > c.request.MaxBytes-c.kept.Bytes || len(c.fromNode) >= MaxEntries {
			return fmt.Errorf("the node sent more than the limit of %s, or than %d entries", c.limit, MaxEntries)
		}
		switch err := c.builder.Add(ctx, header, archive); {
		case errors.Is(err, snapshot.ErrNameTaken):
			clashing.Add(name, header.Size)
		case err != nil:
			return err
		default:
			c.fromNode[header.Name] = origin{index, header.Size}
			if header.Typeflag != tar.TypeDir {
				c.kept.Files, c.kept.Bytes = c.kept.Files+1, c.kept.Bytes+header.Size
			}
		}
	}
}

func (c *Collection) leaveOutFiles(folder string, files wire.FileSet, why string) {
	if files.Count == 0 {
		return
	}
	var names []string
	for _, name := range files.Names {
		names = append(names, fmt.Sprintf("%.120q", path.Join(folder, name)))
	}
	if more := files.Count - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	c.LeaveOut(fmt.Sprintf("%s left out, %s: %s", bytesize.Format(files.Bytes), why, strings.Join(names, ", ")))
}

// LeaveOut records why something is not kept. The job's record holds these sentences, so they are few and short.
func (c *Collection) LeaveOut(why string) {
	const most, longest = 10, 1000
	if len(c.kept.LeftOut) < most {
		c.kept.LeftOut = append(c.kept.LeftOut, strings.ToValidUTF8(why[:min(len(why), longest)], ""))
	} else if len(c.kept.LeftOut) == most {
		c.kept.LeftOut = append(c.kept.LeftOut, "more was left out on other nodes")
	}
}

// Save keeps what has been gathered for as long as the job's logs, and describes it.
func (c *Collection) Save(ctx context.Context, task int) (store.JobArtifacts, error) {
	if c.answered && len(c.unmatched) > 0 {
		c.LeaveOut("the job wrote nothing at " + strings.Join(c.unmatched, ", "))
	}
	if len(c.fromNode) == 0 {
		return c.kept, nil
	}
	id, err := c.builder.Save(ctx, fmt.Sprintf("%d/%d", c.job.ID, task))
	if err != nil {
		return store.JobArtifacts{}, err
	}
	c.kept.Snapshot = id
	return c.kept, c.state.HoldArtifacts(ctx, c.job.ID, owner(c.job), id)
}

// Close gives back the space of whatever was not saved.
func (c *Collection) Close(ctx context.Context) { c.builder.Close(ctx) }
