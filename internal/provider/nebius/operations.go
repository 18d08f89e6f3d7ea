package nebius

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// operationTimeout allows for the start of a large GPU machine.
const operationTimeout = 30 * time.Minute

// operation is a change that has been accepted.
type operation struct {
	ID, ResourceID string
	// Status is nil until it has ended.
	Status *status
}

// errUnfinished means that it is not known how an operation ended.
var errUnfinished = errors.New("the operation has not ended")

// await returns the operation's own failure as a *provider.Error, and otherwise nil or errUnfinished.
func (op operation) await(ctx context.Context, api *rest.Client, collection string) error {
	path := collection + rest.Path("operations", op.ID)
	err := vm.Retry(ctx, operationTimeout, func(err error) bool { return errors.Is(err, errUnfinished) }, func() (err error) {
		if op.Status == nil {
			op, err = rest.Get[operation](ctx, api, path, nil)
		}
		if err == nil && op.Status == nil {
			return errUnfinished
		}
		return err
	})
	switch {
	case errors.Is(err, errUnfinished):
		return err
	case err != nil:
		return fmt.Errorf("%w, as far as is known: %v", errUnfinished, err) //nolint:errorlint // this refusal is not the operation's
	case op.Status.Code == 0:
		return nil
	}
	failure := &rest.Error{Call: "GET " + path, Status: http.StatusOK}
	op.Status.describe(failure)
	return &provider.Error{Scope: scopeOf(failure), Err: failure}
}

// status is gRPC's. It is the body of every error, and the outcome of an operation.
type status struct {
	Code    int
	Message string
	Details []struct {
		QuotaFailure, NotEnoughResources *struct {
			Violations []struct{ Quota, Message string }
		}
	}
}

// The names of gRPC's codes that aloft acts on, in the case that rest.Error.Mentions takes.
const (
	alreadyExists      = "already_exists"
	resourceExhausted  = "resource_exhausted"
	failedPrecondition = "failed_precondition"
	aborted            = "aborted"
)

func (s status) describe(failure *rest.Error) {
	failure.Code = map[int]string{6: alreadyExists, 8: resourceExhausted, 9: failedPrecondition, 10: aborted}[s.Code]
	failure.Message = s.Message
	for _, detail := range s.Details {
		if detail.NotEnoughResources != nil && !failure.Mentions("not enough") {
			failure.Message += "; not enough resources"
		} else if detail.QuotaFailure != nil {
			for _, violation := range detail.QuotaFailure.Violations {
				failure.Message += strings.TrimRight("; quota "+violation.Quota+" "+violation.Message, " ")
			}
		}
	}
}

// amend keeps a lack of quota or capacity from being taken for throttling, as the gateway answers all three with 429.
func amend(failure *rest.Error, body []byte) {
	var s status
	if json.Unmarshal(body, &s) != nil || s.Code == 0 {
		return
	}
	s.describe(failure)
	if failure.IsThrottling() && failure.Mentions("quota", "not enough") && !failure.Mentions("too many", "rate limit") {
		failure.Status = http.StatusBadRequest
	}
}

func exists(err error) bool { return rest.Failure(err).Code == alreadyExists }

func isForbidden(err error) bool { return rest.StatusOf(err) == http.StatusForbidden }

func scopeOf(e *rest.Error) provider.FailureScope {
	switch {
	case e.Mentions("quota") && e.Mentions("disk", "vpc", "address"):
		return provider.ThisRegion
	case e.Mentions("quota"):
		return provider.ThisTypeInRegion
	case e.Status == http.StatusNotFound: // an image, a subnet or a filesystem
		return provider.ThisRegion
	}
	return provider.ThisOffer
}

// inProject narrows a lack of rights to one region, as each has a project of its own.
func inProject(project string, err error) error {
	if isForbidden(err) {
		return provider.Errorf(provider.ThisRegion, "%w; the credentials need the role editor on %s", rest.Failure(err), project)
	}
	return err
}
