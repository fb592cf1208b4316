// Package selector evaluates the CEL selectors of Dynamic Resource Allocation, and says why a device fails them.
//
// It uses cel-go directly. The scheduler's own wrapper needs k8s.io/apiserver, and adds only functions such as those for
// quantities and versions, which no attribute of ours has. A selector that calls one is not judged.
package selector

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/api"
)

// maxCost is the scheduler's limit for one evaluation.
const maxCost = 1_000_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(cel.Variable("device", cel.MapType(cel.StringType, cel.DynType)), cel.EnableMacroCallTracking(),
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), ext.Bindings(), ext.Strings(), ext.Sets())
})

// Attributes are those of one device.
type Attributes map[string]pool.Attribute

// Of returns a device's attributes as its ResourceSlice has them, which not every user may read.
func Of(instance *api.Instance) Attributes {
	wanted := pool.Wanted{
		Configuration: api.Key{Namespace: instance.Namespace, Name: instance.Spec.ConfigurationName},
		Groups:        []pool.Group{{Devices: []pool.Device{{Instance: instance.Name, Attributes: instance.Status.Attributes, Free: 1}}}},
	}
	if !instance.Spec.Shared {
		wanted.Node = "local"
	}
	return wanted.Plan(nil).Create[0].Spec.Devices[0].Attributes
}

// Text has each value as a string.
func (a Attributes) Text() map[string]string {
	values := map[string]string{}
	for name, value := range a {
		if value.Int != nil {
			values[name] = strconv.FormatInt(*value.Int, 10)
		} else {
			values[name] = *value.String
		}
	}
	return values
}

// domains gives an empty map for a domain that the device lacks, as the scheduler does.
type domains struct{ traits.Mapper }

func (d domains) Find(key ref.Val) (ref.Val, bool) {
	if value, found := d.Mapper.Find(key); found {
		return value, true
	}
	return mapOf(nil), true
}

func mapOf(values map[ref.Val]ref.Val) traits.Mapper {
	return types.NewRefValMap(types.DefaultTypeAdapter, values)
}

func (a Attributes) device() ref.Val {
	values := map[ref.Val]ref.Val{}
	for name, value := range a {
		if value.Int != nil {
			values[types.String(name)] = types.Int(*value.Int)
		} else {
			values[types.String(name)] = types.String(*value.String)
		}
	}
	return mapOf(map[ref.Val]ref.Val{
		types.String("driver"):                   types.String(api.Driver),
		types.String("attributes"):               domains{mapOf(map[ref.Val]ref.Val{types.String(api.Driver): mapOf(values)})},
		types.String("capacity"):                 domains{mapOf(nil)},
		types.String("allowMultipleAllocations"): types.False,
	})
}

type expression struct {
	source  string
	tree    *ast.AST
	program cel.Program
}

func compile(source string) (expression, error) {
	env, err := environment()
	if err != nil {
		return expression{}, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return expression{}, fmt.Errorf("%s: %s", oneLine(source), issues.Errors()[0].Message)
	}
	program, err := env.Program(checked, cel.CostLimit(maxCost))
	return expression{oneLine(source), checked.NativeRep(), program}, err
}

func oneLine(source string) string { return strings.Join(strings.Fields(source), " ") }

func (e expression) holds(device ref.Val) (bool, error) {
	value, _, err := e.program.Eval(map[string]any{"device": device})
	if err != nil {
		return false, fmt.Errorf("%s: %w", e.source, err)
	}
	if value.Type() != types.BoolType {
		return false, fmt.Errorf("%s: its value is of type %s, not true or false", e.source, value.Type().TypeName())
	}
	return value == types.True, nil
}

// terms splits an expression at each outer &&.
func (e expression) terms(node ast.Expr) []expression {
	if node.Kind() == ast.CallKind && node.AsCall().FunctionName() == operators.LogicalAnd {
		var all []expression
		for _, side := range node.AsCall().Args() {
			all = append(all, e.terms(side)...)
		}
		return all
	}
	source, err := cel.ExprToString(node, e.tree.SourceInfo())
	if err != nil {
		return []expression{e}
	}
	term, err := compile(source)
	if err != nil {
		return []expression{e}
	}
	return []expression{term}
}

// mentions returns the names that an expression selects, and its strings, which may be names or values.
func (e expression) mentions() (fields, literals []string) {
	ast.PostOrderVisit(e.tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		if node.Kind() == ast.SelectKind && node.AsSelect().Operand().AsIdent() != "device" {
			fields = append(fields, node.AsSelect().FieldName())
		}
		if literal, isText := node.AsLiteral().(types.String); isText && literal != api.Driver {
			literals = append(literals, string(literal))
		}
	}))
	return fields, literals
}

// List is selectors that must all hold. An empty one selects every device.
type List []expression

// Compile fails for a selector that this package cannot judge.
func Compile(sources []string) (list List, err error) {
	for _, source := range sources {
		compiled, err := compile(source)
		if err != nil {
			return nil, err
		}
		list = append(list, compiled)
	}
	return list, nil
}

// Selects stops at the first selector that does not hold, as the scheduler does.
func (l List) Selects(attributes Attributes) (bool, error) {
	device := attributes.device()
	for _, selector := range l {
		holds, err := selector.holds(device)
		if !holds {
			return false, err
		}
	}
	return true, nil
}

// miss is how one device fails.
type miss struct {
	device int
	failed []expression
}

// NearestMiss returns the index of the device that fails the fewest terms, and words that complete "It fails ...".
// There must be a device.
func (l List) NearestMiss(devices []Attributes) (int, string) {
	var terms []expression
	for _, selector := range l {
		terms = append(terms, selector.terms(selector.tree.Expr())...)
	}
	var nearest []miss
	for i, attributes := range devices {
		device := attributes.device()
		failed := slices.DeleteFunc(slices.Clone(terms), func(term expression) bool {
			holds, _ := term.holds(device) // A term that an earlier one guards may have an error, and then fails too.
			return holds
		})
		switch {
		case nearest == nil || len(failed) < len(nearest[0].failed):
			nearest = []miss{{i, failed}}
		case len(failed) == len(nearest[0].failed):
			nearest = append(nearest, miss{i, failed})
		}
	}
	best := nearest[max(0, slices.IndexFunc(nearest, func(m miss) bool { return m.isTypo(devices[m.device]) }))]
	return best.device, best.describe(devices[best.device])
}

// isTypo reports whether the device has nearly the value that a term wants.
func (m miss) isTypo(attributes Attributes) bool {
	values := attributes.Text()
	return slices.ContainsFunc(m.failed, func(term expression) bool {
		fields, literals := term.mentions()
		return slices.ContainsFunc(slices.Concat(fields, literals), func(name string) bool {
			return values[name] != "" && details.Nearest(values[name], literals) != ""
		})
	})
}

func (m miss) describe(attributes Attributes) string {
	const shown = 3
	var parts []string
	for _, term := range m.failed[:min(shown, len(m.failed))] {
		parts = append(parts, strings.TrimSuffix(term.source+": "+strings.Join(term.facts(attributes), ", and "), ": "))
	}
	if len(m.failed) > shown {
		return fmt.Sprintf("%s (%d terms fail in all)", strings.Join(parts, "; and "), len(m.failed))
	}
	return strings.Join(parts, "; and ")
}

// facts gives the value of each attribute that an expression reads.
func (e expression) facts(attributes Attributes) (facts []string) {
	fields, literals := e.mentions()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(fields, literals)))) {
		switch value, has := attributes[name]; {
		case value.Int != nil:
			facts = append(facts, fmt.Sprintf("its %s is the number %d", name, *value.Int))
		case has:
			facts = append(facts, fmt.Sprintf("its %s is %q", name, *value.String))
		case slices.Contains(fields, name):
			facts = append(facts, "it has no "+name)
		}
	}
	return facts
}
