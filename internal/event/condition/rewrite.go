package condition

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// documentName is expr-lang's name for the value that a program is run with. Here that is the document.
const documentName = "$env"

// rewriter replaces the fields and the comparisons in a syntax tree with calls of functions that follow this
// package's rules. It remembers what each call stands for.
type rewriter struct {
	source file.Source
	config *conf.Config
	err    error // the first mistake

	notFields   map[ast.Node]bool // identifiers that name a variable or a function
	lookups     map[ast.Node]lookup
	comparisons map[ast.Node]comparison
	truths      map[ast.Node]ast.Node // what each test for truth is applied to
}

// lookup is a path within the value of an expression.
type lookup struct {
	within ast.Node
	names  []string
}

func (l lookup) inDocument() bool {
	identifier, ok := l.within.(*ast.IdentifierNode)
	return ok && identifier.Value == documentName
}

// comparison is an operator and its operands.
type comparison struct {
	symbol      string
	holds       operator
	left, right ast.Node
}

type visitor func(node *ast.Node)

func (v visitor) Visit(node *ast.Node) { v(node) }

func rewrite(tree *parser.Tree) *rewriter {
	r := &rewriter{
		source:      tree.Source,
		config:      conf.CreateNew(),
		notFields:   map[ast.Node]bool{},
		lookups:     map[ast.Node]lookup{},
		comparisons: map[ast.Node]comparison{},
		truths:      map[ast.Node]ast.Node{},
	}
	ast.Walk(&tree.Node, visitor(r.markNames))
	ast.Walk(&tree.Node, visitor(r.replace))
	return r
}

func (r *rewriter) fail(node ast.Node, format string, args ...any) {
	r.err = cmp.Or(r.err, errorAt(r.source, node, format, args...))
}

// markNames notes the identifiers that are not fields.
func (r *rewriter) markNames(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.CallNode:
		r.notFields[n.Callee] = true
	case *ast.MemberNode:
		if root, ok := n.Node.(*ast.IdentifierNode); ok && root.Value == "$" { // as in the path $.user.id
			root.Value = documentName
		}
	case *ast.VariableDeclaratorNode:
		ast.Walk(&n.Expr, visitor(func(inner *ast.Node) {
			if identifier, ok := (*inner).(*ast.IdentifierNode); ok && identifier.Value == n.Name {
				r.notFields[identifier] = true
			}
		}))
	}
}

// replace rewrites one node, after its children. A node that two parents share, as b does in a < b < c, comes twice.
func (r *rewriter) replace(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if !r.notFields[n] && n.Value != documentName {
			r.replaceWithLookup(node, &ast.IdentifierNode{Value: documentName}, n.Value)
		}
	case *ast.MemberNode:
		r.replaceMember(node, n)
	case *ast.ChainNode:
		if _, ok := r.lookups[n.Node]; ok {
			*node = n.Node // A lookup never fails, so user?.id is user.id.
		}
	case *ast.CallNode:
		r.replaceCall(node, n)
	case *ast.BinaryNode:
		r.replaceBinary(node, n)
	case *ast.UnaryNode:
		if isNot(n) {
			r.replaceWithTruth(&n.Node)
		}
	case *ast.ConditionalNode:
		r.replaceWithTruth(&n.Cond)
	case *ast.BuiltinNode:
		if takesTest[n.Name] && len(n.Arguments) == 2 {
			r.replaceInPredicate(n.Arguments[1])
		}
	}
}

// takesTest holds the built-in functions whose second argument says true or false of each element.
var takesTest = map[string]bool{
	"all": true, "any": true, "none": true, "one": true, "count": true, "filter": true,
	"find": true, "findIndex": true, "findLast": true, "findLastIndex": true,
}

func (r *rewriter) replaceInPredicate(node ast.Node) {
	if predicate, ok := node.(*ast.PredicateNode); ok {
		r.replaceWithTruth(&predicate.Node)
	}
}

func (r *rewriter) replaceMember(node *ast.Node, member *ast.MemberNode) {
	if member.Method {
		if _, ok := r.lookups[member.Node]; ok {
			r.fail(member, `a field has no methods; write, for example, lower(level) or message startsWith "GET"`)
		}
		return
	}
	switch property := member.Property.(type) {
	case *ast.StringNode:
		if property.Value != "" {
			r.replaceWithLookup(node, member.Node, property.Value)
		}
	case *ast.IntegerNode:
		r.replaceWithLookup(node, member.Node, strconv.Itoa(property.Value))
	}
}

func (r *rewriter) replaceCall(node *ast.Node, call *ast.CallNode) {
	callee, ok := call.Callee.(*ast.IdentifierNode)
	if !ok || r.config.Functions[callee.Value] != nil {
		return
	}
	if callee.Value != "field" {
		r.fail(callee, "there is no function %s", callee.Value)
		return
	}
	var text *ast.StringNode
	if len(call.Arguments) == 1 {
		text, _ = call.Arguments[0].(*ast.StringNode)
	}
	if text == nil {
		r.fail(callee, `field takes one path in quotes, as in field("@timestamp")`)
		return
	}
	path, err := field.Parse(text.Value)
	if err != nil {
		r.fail(text, "%v", err)
		return
	}
	names := make([]string, path.Len())
	for i := range names {
		names[i] = path.Name(i)
	}
	r.replaceWithLookup(node, &ast.IdentifierNode{Value: documentName}, names...)
}

func (r *rewriter) replaceBinary(node *ast.Node, binary *ast.BinaryNode) {
	if isAnd(binary) || isOr(binary) {
		r.replaceWithTruth(&binary.Left)
		r.replaceWithTruth(&binary.Right)
		return
	}
	holds, ok := operators[binary.Operator]
	if !ok {
		return
	}
	if pattern, ok := binary.Right.(*ast.StringNode); ok && binary.Operator == "matches" {
		compiled, err := regexp.Compile(pattern.Value)
		if err != nil {
			r.fail(pattern, "%v", err)
			return
		}
		holds = matchesPattern(compiled)
	}
	compare := func(args ...any) (any, error) { return holds(operandOf(args[0]), operandOf(args[1])), nil }
	r.replaceWithCall(node, compare, binary.Left, binary.Right)
	r.comparisons[*node] = comparison{symbol: binary.Operator, holds: holds, left: binary.Left, right: binary.Right}
}

// replaceWithLookup joins a lookup within a lookup into one path, so that user.id also finds the name "user.id".
func (r *rewriter) replaceWithLookup(node *ast.Node, within ast.Node, names ...string) {
	if outer, ok := r.lookups[within]; ok {
		within = outer.within
		names = slices.Concat(outer.names, names)
	}
	path := field.Of(names...)
	get := func(args ...any) (any, error) {
		if document, ok := args[0].(field.Value); ok {
			return decode(path.Get(document)), nil
		}
		encoded, err := json.Marshal(args[0])
		return decode(path.Get(encoded)), err
	}
	r.replaceWithCall(node, get, within)
	r.lookups[*node] = lookup{within: within, names: names}
}

func (r *rewriter) replaceWithTruth(node *ast.Node) {
	operand := *node
	r.replaceWithCall(node, func(args ...any) (any, error) { return truth(args[0]) }, operand)
	r.truths[*node] = operand
}

func (r *rewriter) replaceWithCall(node *ast.Node, function func(...any) (any, error), arguments ...ast.Node) {
	name := fmt.Sprintf("(%d)", len(r.config.Functions)) // No expression can spell this name.
	r.config.Functions[name] = &builtin.Function{Name: name, Func: function}
	callee := &ast.IdentifierNode{Value: name}
	r.notFields[callee] = true
	ast.Patch(node, &ast.CallNode{Callee: callee, Arguments: arguments})
}

func isAnd(n *ast.BinaryNode) bool { return n.Operator == "&&" || n.Operator == "and" }
func isOr(n *ast.BinaryNode) bool  { return n.Operator == "||" || n.Operator == "or" }
func isNot(n *ast.UnaryNode) bool  { return n.Operator == "!" || n.Operator == "not" }
