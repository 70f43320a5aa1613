package condition

import (
	"reflect"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// compile turns a rewritten expression that must be true or false into a test.
func (r *rewriter) compile(node ast.Node) (test, error) {
	if operand, ok := r.truths[node]; ok {
		return r.compile(operand)
	}
	if direct := r.compileComparison(node); direct != nil {
		return direct, nil
	}
	switch n := node.(type) {
	case *ast.UnaryNode:
		if isNot(n) {
			return r.compileNot(n)
		}
	case *ast.BinaryNode:
		if isAnd(n) || isOr(n) {
			return r.compileLogical(n)
		}
	}
	return r.compileProgram(node)
}

func (r *rewriter) compileNot(not *ast.UnaryNode) (test, error) {
	operand, err := r.compile(not.Node)
	if err != nil {
		return nil, err
	}
	return func(document []byte) (bool, error) {
		holds, err := operand(document)
		return !holds, err
	}, nil
}

func (r *rewriter) compileLogical(logical *ast.BinaryNode) (test, error) {
	left, err := r.compile(logical.Left)
	if err != nil {
		return nil, err
	}
	right, err := r.compile(logical.Right)
	if err != nil {
		return nil, err
	}
	decisive := isOr(logical) // the value of the left side that makes the right side needless
	return func(document []byte) (bool, error) {
		holds, err := left(document)
		if err != nil || holds == decisive {
			return holds, err
		}
		return right(document)
	}, nil
}

// compileComparison returns the test for a comparison between fields and constants, and nil for any other node.
func (r *rewriter) compileComparison(node ast.Node) test {
	c, ok := r.comparisons[node]
	if !ok {
		return nil
	}
	left, right := r.compileOperand(c.left), r.compileOperand(c.right)
	if left == nil || right == nil {
		return nil
	}
	if path, ok := r.pathOf(c.left); ok && isConstant(c.right) {
		return compareWithConstant(path, c, right(nil))
	}
	return func(document []byte) (bool, error) { return c.holds(left(document), right(document)), nil }
}

// compareWithConstant returns the test for a field against a constant. The most common of all, a string that must or
// must not be one of some strings, is decided without making an operand.
func compareWithConstant(path field.Path, c comparison, constant operand) test {
	candidates := stringsToEqual(c.symbol, constant)
	whenEqual := c.symbol != "!="
	return func(document []byte) (bool, error) {
		value := path.Get(document)
		if candidates == nil || value.Kind() != field.String {
			return c.holds(operandOfField(value), constant), nil
		}
		text := value.Text()
		for _, candidate := range candidates {
			if string(text) == candidate {
				return whenEqual, nil
			}
		}
		return !whenEqual, nil
	}
}

// stringsToEqual returns the strings that ==, != or in compares with, or nil if the comparison is any other.
func stringsToEqual(symbol string, constant operand) (texts []string) {
	var candidates []operand
	switch symbol {
	case "==", "!=":
		candidates = []operand{constant}
	case "in":
		candidates, _ = constant.other.([]operand)
	}
	for _, candidate := range candidates {
		if candidate.kind != field.String {
			return nil
		}
		texts = append(texts, string(candidate.text))
	}
	return texts
}

// pathOf returns the path of a node that is a field of the document.
func (r *rewriter) pathOf(node ast.Node) (field.Path, bool) {
	l, ok := r.lookups[node]
	if !ok || !l.inDocument() {
		return field.Path{}, false
	}
	return field.Of(l.names...), true
}

// compileOperand returns a function that gives a field or a constant, and nil for any other node.
func (r *rewriter) compileOperand(node ast.Node) func(document []byte) operand {
	if path, ok := r.pathOf(node); ok {
		return func(document []byte) operand { return operandOfField(path.Get(document)) }
	}
	if !isConstant(node) {
		return nil
	}
	program, _, err := r.program(node)
	if err != nil {
		return nil
	}
	value, err := vm.Run(program, nil)
	if err != nil {
		return nil
	}
	constant := operandOf(value)
	return func([]byte) operand { return constant }
}

func isConstant(node ast.Node) bool {
	constant := true
	ast.Walk(&node, visitor(func(inner *ast.Node) {
		switch (*inner).(type) {
		case *ast.NilNode, *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode, *ast.StringNode:
		case *ast.ArrayNode, *ast.UnaryNode, *ast.BinaryNode:
		default:
			constant = false
		}
	}))
	return constant
}

// compileProgram returns a test that runs on expr-lang's virtual machine.
func (r *rewriter) compileProgram(node ast.Node) (test, error) {
	program, result, err := r.program(node)
	if err != nil {
		return nil, err
	}
	if result != nil && result.Kind() != reflect.Bool && result.Kind() != reflect.Interface {
		return nil, errorAt(r.source, node, `this is neither true nor false; compare it, as in level == "error"`)
	}
	return func(document []byte) (bool, error) {
		value, err := vm.Run(program, field.Value(document))
		if err != nil {
			return false, err
		}
		holds, err := truth(value)
		if err != nil {
			return false, errorAt(r.source, node, "%v", err)
		}
		return holds, nil
	}, nil
}

// program compiles an expression, and returns the type of its result as far as that is known.
func (r *rewriter) program(node ast.Node) (*vm.Program, reflect.Type, error) {
	tree := &parser.Tree{Node: node, Source: r.source}
	result, err := checker.Check(tree, r.config)
	if err != nil {
		return nil, nil, err
	}
	program, err := compiler.Compile(tree, r.config)
	return program, result, err
}
