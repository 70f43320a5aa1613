package script

import (
	"errors"
	"fmt"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/parser"
)

// prefix makes an expression of the function, whose value is then the
// program's. Unlike brackets, it allows a semicolon or a comment at the end.
const prefix = "0,"

var errNotFunction = errors.New("it must be one function and nothing else, " +
	"such as function(sub_tags, pub_tags, data) { publish(\"type\", pub_tags, data) }")

// programs caches compiled scripts, which hold no state of any run.
type programs struct {
	bySource map[string]*goja.Program
	size     int
}

func (p *programs) get(source string) (*goja.Program, error) {
	if program := p.bySource[source]; program != nil {
		return program, nil
	}
	program, err := parse(source)
	if err != nil {
		return nil, err
	}
	if p.bySource == nil || p.size+len(source) > 2*maxSource {
		*p = programs{bySource: map[string]*goja.Program{}}
	}
	p.bySource[source] = program
	p.size += len(source)
	return program, nil
}

func parse(source string) (*goja.Program, error) {
	// With source maps on, a comment could make the parser read a file.
	tree, err := goja.Parse("script", prefix+source, parser.WithDisableSourceMaps)
	if err != nil {
		return nil, locate(err)
	}
	if !isOneFunction(tree.Body) {
		return nil, errNotFunction
	}
	program, err := goja.CompileAST(tree, false)
	return program, locate(err)
}

func locate(err error) error {
	e, ok := errors.AsType[*goja.CompilerSyntaxError](err)
	if !ok || e.File == nil {
		return err
	}
	at := e.File.Position(e.Offset)
	if at.Line == 1 {
		at.Column -= len(prefix)
		if at.Column <= 1 {
			return errNotFunction
		}
	}
	return fmt.Errorf("line %d, column %d: %s", at.Line, at.Column, e.Message)
}

func isOneFunction(body []ast.Statement) bool {
	for _, rest := range body[1:] {
		if _, ok := rest.(*ast.EmptyStatement); !ok {
			return false
		}
	}
	statement, ok := body[0].(*ast.ExpressionStatement)
	if !ok {
		return false
	}
	pair, ok := statement.Expression.(*ast.SequenceExpression)
	if !ok || len(pair.Sequence) != 2 {
		return false
	}
	switch f := pair.Sequence[1].(type) {
	case *ast.FunctionLiteral:
		return !f.Generator // calling a generator runs none of it
	case *ast.ArrowFunctionLiteral:
		return true
	}
	return false
}
