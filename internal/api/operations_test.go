package api

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"testing"
)

func TestEveryOperationIsDeclared(t *testing.T) {
	client, service := reflect.ValueOf(*NewClient(nil)), reflect.TypeFor[*Service]()
	for method := range service.Methods() {
		_, carries := reflect.TypeFor[Transport]().MethodByName(method.Name)
		in := method.Type
		if carries || in.NumIn() < 4 || in.In(1) != reflect.TypeFor[context.Context]() || in.In(2) != reflect.TypeFor[Call]() {
			continue
		}
		if field := client.FieldByName(method.Name); !field.IsValid() || field.IsNil() {
			t.Errorf("Service.%s takes a Call, so it needs a field in Client and a line in NewClient", method.Name)
		}
	}
}

func TestDeclarationsAreSound(t *testing.T) {
	named := map[string]bool{}
	for _, op := range Operations() {
		if named[op.Name] || !regexp.MustCompile(`^[a-z-]+/[a-z-]+$`).MatchString(op.Name) {
			t.Errorf("%q must be unique, and read like things/verb", op.Name)
		}
		named[op.Name] = true
		if op.Request.Kind() != reflect.Struct {
			t.Fatalf("the request of %s must be a struct", op.Name)
		}
		if op.Streams && op.Effect != Reads {
			t.Errorf("%s streams, and a cut stream is resumed by repeating it, so it may only read", op.Name)
		}
		_, one := op.Request.FieldByName("Cluster")
		_, several := op.Request.FieldByName("Clusters")
		if _, targeted := op.NewInvocation().Request.(Targeted); (one || several) && !targeted {
			t.Errorf("the request of %s names clusters, so it must embed OnCluster or OnClusters", op.Name)
		}
	}
}

func TestBlockableRoutesNameOperations(t *testing.T) {
	for route, names := range blockable() {
		for _, name := range names {
			if !slices.ContainsFunc(Operations(), func(op *Operation) bool { return op.Name == name }) {
				t.Errorf("blocking %s would do nothing, as there is no operation %s", route, name)
			}
		}
	}
}
