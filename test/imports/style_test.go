package imports_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// eachFile parses every Go file of the project.
func eachFile(t *testing.T, visit func(*token.FileSet, *ast.File)) {
	files := token.NewFileSet()
	err := filepath.WalkDir(testenv.Root(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(files, file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// A reader skips the statement at the start of an if, unless the condition is about what that statement assigns.
func TestNoStatementHidesInAnIf(t *testing.T) {
	eachFile(t, func(files *token.FileSet, file *ast.File) {
		for n := range ast.Preorder(file) {
			if s, ok := n.(*ast.IfStmt); ok && s.Init != nil && !isAbout(s.Cond, s.Init) {
				t.Errorf("%s: give the statement a line of its own", files.Position(s.Init.Pos()))
			}
		}
	})
}

func isAbout(condition ast.Expr, statement ast.Stmt) bool {
	var assigned []ast.Expr
	switch s := statement.(type) {
	case *ast.AssignStmt:
		assigned = s.Lhs
	case *ast.IncDecStmt:
		assigned = []ast.Expr{s.X}
	}
	for n := range ast.Preorder(condition) {
		e, ok := n.(ast.Expr)
		if ok && slices.ContainsFunc(assigned, func(a ast.Expr) bool { return types.ExprString(a) == types.ExprString(e) }) {
			return true
		}
	}
	return false
}
