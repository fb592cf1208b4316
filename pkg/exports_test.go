package pkg_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// listing has the promised names. To promise another, add the line that a failing test prints.
const listing = "testdata/api.txt"

var (
	// declared takes a line apart: its package, its top-level name, and the name of a field or method.
	declared  = regexp.MustCompile(`^(?:\w+/)*(\w+): (?:method \(\*?(\w+)\S*\) (\w+)|\w+ (\w+)(?:\S* struct, (\w+))?)`)
	qualified = regexp.MustCompile(`\b([a-z]\w*)\.([A-Z]\w*)`)
	exported  = regexp.MustCompile(`\b[A-Z]\w*`)
	codeSpans = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
)

type declaration struct{ pkg, name, member string }

func parseLine(t *testing.T, line string) declaration {
	t.Helper()
	parts := declared.FindStringSubmatch(line)
	if parts == nil {
		t.Fatalf("cannot read the line %q", line)
	}
	return declaration{pkg: parts[1], name: parts[2] + parts[4], member: parts[3] + parts[5]}
}

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func promisedAPI(t *testing.T) []string {
	t.Helper()
	return strings.FieldsFunc(read(t, listing), func(r rune) bool { return r == '\n' || r == '\r' })
}

func TestPromisedNamesAreUnchanged(t *testing.T) {
	present := exportedAPI(t)
	for _, line := range promisedAPI(t) {
		if !slices.Contains(present, line) {
			t.Errorf("removed or changed, which breaks importers:\n%s", line)
		}
		if strings.Contains(line, module+"internal/") {
			t.Errorf("importers cannot name an internal type:\n%s", line)
		}
	}
}

func TestPromisedNamesUseOnlyPromisedTypes(t *testing.T) {
	promised := promisedAPI(t)
	for _, line := range exportedAPI(t) {
		d := parseLine(t, line)
		if d.member != "" || !strings.Contains(line, ": type ") || slices.Contains(promised, line) {
			continue
		}
		// Within its own package a type has no qualifier. The start of each line only declares names.
		for _, user := range promised {
			name := d.pkg + `\.` + d.name
			if parseLine(t, user).pkg == d.pkg {
				name = d.name
			}
			if regexp.MustCompile(`[^.\w"]` + name + `\b`).MatchString(declared.ReplaceAllString(user, "")) {
				t.Errorf("%s needs this line in %s:\n%s", user, listing, line)
			}
		}
	}
}

func TestTheManualShowsOnlyPromisedNames(t *testing.T) {
	promised, present := promisedAPI(t), exportedAPI(t)
	known, ours := map[string]bool{}, map[string]bool{}
	for _, line := range present {
		d := parseLine(t, line)
		known[d.pkg+"."+d.name], ours[d.pkg] = true, true
	}
	delete(ours, "path") // The standard library has that name too.
	shown := 0
	for file, code := range manualCode(t) {
		packages, words := map[string]bool{}, exported.FindAllString(code, -1)
		for _, match := range qualified.FindAllStringSubmatch(code, -1) {
			packages[match[1]] = ours[match[1]] || known[match[0]]
			if ours[match[1]] && !known[match[0]] {
				t.Errorf("%s shows %s, which does not exist", file, match[0])
			}
		}
		// A page that names a package may go on to name its types and fields without a qualifier.
		for _, line := range present {
			d := parseLine(t, line)
			if !packages[d.pkg] || !slices.Contains(words, d.name) || d.member != "" && !slices.Contains(words, d.member) {
				continue
			}
			shown++
			if !slices.Contains(promised, line) {
				t.Errorf("%s shows this, so add it to %s:\n%s", file, listing, line)
			}
		}
	}
	if shown == 0 {
		t.Error("found no Go name in the manual")
	}
}

// manualCode returns the code in the examples and in the docs for users, by file.
func manualCode(t *testing.T) map[string]string {
	t.Helper()
	code, forContributors := map[string]string{}, []string{"architecture.md", "contributing.md"}
	for _, root := range []string{"../README.md", "../docs", "../examples"} {
		err := filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			switch {
			case filepath.Ext(name) == ".go":
				code[name] = read(t, name)
			case filepath.Ext(name) == ".md" && !slices.Contains(forContributors, filepath.Base(name)):
				code[name] = strings.Join(codeSpans.FindAllString(read(t, name), -1), "\n")
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return code
}

// exportedAPI has a line for each exported name, field and method. It reads the source, since
// compiling the dependencies would take minutes.
func exportedAPI(t *testing.T) []string {
	t.Helper()
	positions, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata" || entry.Name() == "internal":
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
		directory := path.Dir(filepath.ToSlash(name))
		packages[directory] = append(packages[directory], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	lines := map[string]bool{}
	for directory, files := range packages {
		// Without an importer this has errors, but it works out constants and their types.
		checked, _ := (&types.Config{IgnoreFuncBodies: true, Error: func(error) {}}).Check(directory, positions, files, nil)
		for _, file := range files {
			normalize(file)
			for _, line := range describeFile(file, checked) {
				lines[directory+": "+line] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(lines))
}

// normalize takes out what importers do not depend on: names of parameters and of imports.
func normalize(file *ast.File) {
	paths := map[string]string{}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		paths[name] = strings.TrimPrefix(imported, module+"pkg/")
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			if name, ok := node.X.(*ast.Ident); ok && paths[name.Name] != "" {
				name.Name = paths[name.Name]
			}
		case *ast.FuncType:
			dropNames(node.Params)
			dropNames(node.Results)
		}
		return true
	})
}

func dropNames(fields *ast.FieldList) {
	if fields == nil {
		return
	}
	var unnamed []*ast.Field
	for _, field := range fields.List {
		unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(1, len(field.Names)))...)
	}
	fields.List = unnamed
}

func describeFile(file *ast.File, checked *types.Package) (lines []string) {
	for _, decl := range file.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			lines = append(lines, describeFunc(d)...)
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					lines = append(lines, describeType(spec)...)
				case *ast.ValueSpec:
					lines = append(lines, describeValues(spec, checked)...)
				}
			}
		}
	}
	return lines
}

func describeFunc(d *ast.FuncDecl) []string {
	signature := d.Name.Name + typeParameters(d.Type.TypeParams) + strings.TrimPrefix(types.ExprString(d.Type), "func")
	if !d.Name.IsExported() {
		return nil
	}
	if d.Recv == nil {
		return []string{"func " + signature}
	}
	receiver := types.ExprString(d.Recv.List[0].Type)
	if !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
		return nil
	}
	return []string{"method (" + receiver + ") " + signature}
}

// describeType gives an interface one line, since a new method breaks those who implement it.
func describeType(spec *ast.TypeSpec) []string {
	if !spec.Name.IsExported() {
		return nil
	}
	name := "type " + spec.Name.Name + typeParameters(spec.TypeParams)
	if spec.Assign.IsValid() {
		name += " ="
	}
	structure, isStruct := spec.Type.(*ast.StructType)
	if !isStruct {
		return []string{name + " " + types.ExprString(spec.Type)}
	}
	lines := []string{name + " struct"}
	for _, field := range structure.Fields.List {
		rest := types.ExprString(field.Type)
		if field.Tag != nil {
			rest += " " + field.Tag.Value
		}
		if field.Names == nil {
			lines = append(lines, name+" struct, embedded "+rest)
		}
		for _, fieldName := range field.Names {
			if fieldName.IsExported() {
				lines = append(lines, name+" struct, "+fieldName.Name+" "+rest)
			}
		}
	}
	return lines
}

func describeValues(spec *ast.ValueSpec, checked *types.Package) (lines []string) {
	for i, name := range spec.Names {
		constant, isConstant := checked.Scope().Lookup(name.Name).(*types.Const)
		switch {
		case !name.IsExported():
		case isConstant:
			kind := types.TypeString(constant.Type(), types.RelativeTo(checked))
			lines = append(lines, "const "+name.Name+" "+kind+" = "+constant.Val().ExactString())
		case spec.Type != nil:
			lines = append(lines, "var "+name.Name+" "+types.ExprString(spec.Type))
		default: // What makes the value stands for its type.
			value := spec.Values[min(i, len(spec.Values)-1)]
			if call, ok := value.(*ast.CallExpr); ok {
				value = call.Fun
			}
			lines = append(lines, "var "+name.Name+" from "+types.ExprString(value))
		}
	}
	return lines
}

func typeParameters(fields *ast.FieldList) string {
	if fields == nil {
		return ""
	}
	var parameters []string
	for _, field := range fields.List {
		for _, name := range field.Names {
			parameters = append(parameters, name.Name+" "+types.ExprString(field.Type))
		}
	}
	return "[" + strings.Join(parameters, ", ") + "]"
}
