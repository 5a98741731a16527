package policy

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

func compileSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func validate(schema *jsonschema.Schema, text string) error {
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return err
	}
	return schema.Validate(document)
}

func TestSchemaAcceptsEveryKeyAndCatchesMistakesOfShape(t *testing.T) {
	schema := compileSchema(t)
	if err := validate(schema, readV1(t)); err != nil {
		t.Error(err)
	}
	for _, m := range mistakes {
		if m.shape && validate(schema, m.text) == nil {
			t.Errorf("the schema accepts %q", m.text)
		}
	}
}

// objects pairs each mapping of the file, with %s for its content, with its schema.
func objects(root *jsonschema.Schema) map[string]*jsonschema.Schema {
	top := root.Properties
	upstream := top["upstreams"].AnyOf[0].Ref
	all := map[string]*jsonschema.Schema{
		"{%s}":                       root,
		"listen: {tls: {%s}}":        top["listen"].Properties["tls"],
		"upstreams: {%s}":            upstream,
		"upstreams: {tls: {%s}}":     upstream.Properties["tls"],
		"catalog: {%s}":              top["catalog"].Ref,
		"admin: {%s}":                top["admin"].Ref,
		"callers: {c: {%s}}":         top["callers"].AdditionalProperties.(*jsonschema.Schema),
		"tables: [{match: a.b, %s}]": top["tables"].AnyOf[0].Ref,
	}
	for _, name := range []string{"listen", "limits", "pool", "spool", "cache", "audit"} {
		all[name+": {%s}"] = top[name]
	}
	return all
}

// The parser lists what it takes when it meets a word that is near to nothing.
func TestSchemaHasTheParsersKeysAndWords(t *testing.T) {
	complaint := func(form, content string) string {
		_, err := Parse("p.yaml", fmt.Appendf(nil, form, content))
		return fmt.Sprint(err) + "\n"
	}
	for form, object := range objects(compileSchema(t)) {
		keys := strings.Join(slices.Sorted(maps.Keys(object.Properties)), ", ")
		if got := complaint(form, "zzzzzz: 1"); !strings.Contains(got, "its keys are "+keys+"\n") {
			t.Errorf("%s: the schema has %s, but the parser says %s", form, keys, got)
		}
		for key, property := range object.Properties {
			if property.Enum == nil {
				continue
			}
			words := strings.ReplaceAll(strings.Trim(fmt.Sprint(property.Enum.Values), "[]"), " ", ", ")
			if got := complaint(form, key+": zzzzzz"); !strings.Contains(got, "one of "+words+"\n") {
				t.Errorf("%s: the schema has %s, but the parser says %s", key, words, got)
			}
		}
	}
}

func TestSchemaStatesTheRealDefaults(t *testing.T) {
	unset := mustParse(t, "version: 1")
	for form, object := range objects(compileSchema(t)) {
		for key, property := range object.Properties {
			if property.Default == nil || strings.HasPrefix(form, "upstreams") {
				continue
			}
			p := mustParse(t, fmt.Sprintf(form, fmt.Sprintf("%s: '%v'", key, *property.Default)))
			if !reflect.DeepEqual(p.Config, unset.Config) || len(p.Loosens(unset))+len(unset.Loosens(p)) > 0 {
				t.Errorf("%v is not the default of %s", *property.Default, key)
			}
		}
	}
}

func TestReferencePageNamesEveryKey(t *testing.T) {
	page, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	for form, object := range objects(compileSchema(t)) {
		for key := range object.Properties {
			if !strings.Contains(string(page), key+"`") {
				t.Errorf("docs/policy.md lacks "+form, key)
			}
		}
	}
}
