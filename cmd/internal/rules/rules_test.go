// Package rules tests what docs/internals/architecture.md says about the source.
package rules

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	root   = "../../.."
	module = "github.com/leasefs/leasefs/"
)

// eachFile visits the source that is not a test, with its package's path in the module.
func eachFile(t *testing.T, visit func(pkg, name string, file *ast.File)) {
	for _, top := range []string{"blockio", "lease", "fs", "cmd"} {
		err := filepath.WalkDir(filepath.Join(root, top), func(name string, _ os.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			if name = strings.TrimPrefix(name, root+"/"); err == nil {
				visit(path.Dir(name), name, file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func under(pkg string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") })
}

var formatFree = []string{"lease/internal/delta", "lease/internal/format", "lease/internal/grant", "lease/internal/queue", "lease/internal/quorum"}

// forbidden returns why pkg may not import another, or "".
func forbidden(pkg, imported string) string {
	own, isOwn := strings.CutPrefix(imported, module)
	layer := func(pkg string) int {
		return slices.IndexFunc([]string{"blockio", "lease", "fs", "cmd"}, func(tree string) bool { return under(pkg, tree) })
	}
	testOnly := []string{"lease/internal/sim", "lease/internal/mutate", "cmd/internal/rig"}
	switch {
	case imported == "C":
		return "the binary is static"
	case under(pkg, testOnly...):
	case isOwn && under(own, testOnly...):
		return "that is for tests"
	case isOwn && layer(own) > layer(pkg):
		return "imports only go down"
	case under(imported, "github.com/hanwen/go-fuse") && !under(pkg, "fs/internal/fuseops", "fs/internal/fuseconn"):
		return "only fuseops and fuseconn know FUSE"
	case under(own, "fs/internal/fuseops", "fs/internal/fuseconn") && pkg != "fs" && pkg != "fs/internal/fuseops":
		return "nothing below fuseops knows FUSE"
	case own == "fs/internal/session" && pkg != "fs" && pkg != "fs/internal/fuseops":
		return "nothing below session knows it"
	case strings.HasPrefix(own, "fs/internal/fence/") && under(pkg, "fs/internal/session", "fs/internal/fuseops"):
		return "holders are stopped only through package fence"
	case under(imported, "github.com/urfave/cli") && !under(pkg, "cmd"):
		return "only cmd knows flags"
	case pkg == "lease/internal/sanlock/ondisk" && (imported == "os" || imported == "time" || own == "blockio"):
		return "ondisk knows neither I/O nor time"
	case under(own, "lease/internal/sanlock") && under(pkg, "lease/internal/native"), under(own, "lease/internal/native") && under(pkg, "lease/internal/sanlock"):
		return "neither format knows the other"
	case under(own, "lease/internal/sanlock", "lease/internal/native") && under(pkg, formatFree...):
		return "that knows no format"
	case pkg == "lease/internal/sanlock/slots" && (own == "lease/internal/sanlock/paxos" || own == "lease/internal/sanlock/rindex"):
		return "slots knows no resources"
	}
	return ""
}

func TestImports(t *testing.T) {
	checked := 0
	eachFile(t, func(pkg, name string, file *ast.File) {
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if why := forbidden(pkg, imported); why != "" {
				t.Errorf("%s imports %s: %s", name, imported, why)
			}
			checked++
		}
	})
	if checked < 100 || forbidden("lease", module+"fs") == "" {
		t.Errorf("the rules catch nothing, in %d imports", checked)
	}
}

func TestEngineTakesTimeAndTasksOnlyFromEnv(t *testing.T) {
	real := []string{"time.Now", "time.Since", "time.Sleep", "time.After", "time.NewTimer", "time.AfterFunc", "context.WithTimeout", "context.AfterFunc"}
	checked := 0
	eachFile(t, func(pkg, name string, file *ast.File) {
		if !under(pkg, formatFree...) && !under(pkg, "lease/internal/sanlock") {
			return
		}
		checked++
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GoStmt, *ast.SelectStmt:
				t.Errorf("%s has a go or select statement", name)
			case *ast.SelectorExpr:
				if x, ok := node.X.(*ast.Ident); ok && (x.Name == "rand" || slices.Contains(real, x.Name+"."+node.Sel.Name)) {
					t.Errorf("%s uses %s.%s", name, x.Name, node.Sel.Name)
				}
			}
		}
	})
	if checked < 50 {
		t.Errorf("only %d files were checked", checked)
	}
}
