package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxPairs bounds the work that a small file can cause through aliases.
	maxPairs      = 1_000_000
	maxMergeDepth = 32
	maxProblems   = 20
)

// decoder walks a YAML tree and collects every mistake with its line.
type decoder struct {
	file     string
	problems []problem
	visited  int
}

type problem struct {
	line  int
	cause string
}

// field is a value in the file, under the name that messages call it by.
type field struct {
	name string
	line int // of the key
	node *yaml.Node
}

// fields maps the keys that a mapping may have to their readers.
type fields map[string]func(field)

func (d *decoder) fail(line int, format string, args ...any) {
	p := problem{line, fmt.Sprintf(format, args...)}
	if len(d.problems) < maxProblems && !slices.Contains(d.problems, p) {
		d.problems = append(d.problems, p)
	}
}

func (d *decoder) err() error {
	slices.SortStableFunc(d.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	errs := make([]error, len(d.problems))
	for i, p := range d.problems {
		errs[i] = fmt.Errorf("%s:%d: %s", d.file, p.line, p.cause)
	}
	return errors.Join(errs...)
}

// document returns the file's one document, or nil after reporting why not.
func (d *decoder) document(data []byte) *yaml.Node {
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := stream.Decode(&document); {
		case errors.Is(err, io.EOF):
			if root == nil {
				d.fail(1, "the file is empty; `chproxy-dedup init` prints a policy to start from")
			}
			return root
		case err != nil:
			d.syntaxError(err, data)
			return nil
		case isNull(document.Content[0]):
		case root != nil:
			d.fail(document.Line, "a second YAML document starts here; remove the --- and keep one policy in the file")
			return nil
		default:
			root = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func dereference(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// pairs returns a mapping's keys in order, followed by those that it merges in with <<.
func (d *decoder) pairs(f field, depth int) []field {
	if isNull(f.node) {
		return nil
	}
	if f.node.Kind != yaml.MappingNode {
		d.fail(f.line, "%s must hold keys and values, as in `key: value`, with a space after the colon", f.name)
		return nil
	}
	if d.visited += 1 + len(f.node.Content)/2; d.visited > maxPairs || depth > maxMergeDepth {
		d.fail(f.line, "the aliases here refer to themselves or expand too far")
		d.visited = maxPairs
		return nil
	}
	var own, merged []field
	lines := map[string]int{}
	for pair := range slices.Chunk(f.node.Content, 2) {
		key := dereference(pair[0])
		value := field{key.Value, pair[0].Line, dereference(pair[1])}
		if first, repeated := lines[key.Value]; repeated {
			d.fail(value.line, "%q is already set on line %d; remove one, or start a new list item with -", key.Value, first)
			continue
		}
		lines[key.Value] = value.line
		if key.ShortTag() != "!!merge" {
			own = append(own, value)
			continue
		}
		for _, source := range d.items(value) {
			merged = append(merged, d.pairs(source, depth+1)...)
		}
	}
	for _, value := range merged {
		if _, set := lines[value.name]; !set {
			lines[value.name] = value.line
			own = append(own, value)
		}
	}
	return own
}

// mapping reads each key of f with its reader.
func (d *decoder) mapping(f field, readers fields) { d.read(f.name, d.pairs(f, 0), readers) }

func (d *decoder) read(place string, values []field, readers fields) {
	for _, value := range values {
		if read, known := readers[value.name]; known {
			read(value)
			continue
		}
		names := slices.Sorted(maps.Keys(readers))
		d.fail(value.line, "unknown key %q in %s%s", value.name, place,
			cmp.Or(suggest(value.name, names), "; its keys are "+strings.Join(names, ", ")))
	}
}

// items returns the items of a list, or the one value that stands in its place.
func (d *decoder) items(f field) []field {
	if f.node.Kind != yaml.SequenceNode {
		return []field{f}
	}
	if d.visited += len(f.node.Content); d.visited > maxPairs {
		d.fail(f.line, "the aliases here refer to themselves or expand too far")
		return nil
	}
	items := make([]field, len(f.node.Content))
	for i, item := range f.node.Content {
		items[i] = field{f.name, item.Line, dereference(item)}
	}
	return items
}

// scalar reads one value with parse, and gives the zero value after a mistake.
func scalar[T any](d *decoder, f field, parse func(string) (T, error)) (value T) {
	switch {
	case isNull(f.node):
		d.fail(f.line, "%s has no value; give one or remove the key", f.name)
	case f.node.Kind != yaml.ScalarNode:
		d.fail(f.line, "%s takes a single value", f.name)
	case !strings.HasPrefix(f.node.ShortTag(), "!!"):
		d.fail(f.line, "%s: YAML reads %s as a tag; there is no negation, and a name that starts with ! needs quotes", f.name, f.node.Tag)
	default:
		parsed, err := parse(f.node.Value)
		if err == nil {
			return parsed
		}
		d.fail(f.line, "%s: %v", f.name, err)
	}
	return value
}

// list reads one value or a list of them, which must not be empty.
func list[T any](d *decoder, f field, parse func(string) (T, error)) []T {
	var values []T
	for _, item := range d.items(f) {
		text, unquoted := item.node.Value, item.node.Style == 0
		switch {
		case strings.Contains(text, ", ") || unquoted && strings.Contains(text, ","):
			d.fail(item.line, "%s: %q would be read as one name; write a list in brackets, as in [a, b]", f.name, text)
		case unquoted && (strings.Contains(text, "#") || strings.Contains(text, " - ") || strings.Contains(text, " ") && strings.Contains(text, ":")):
			d.fail(item.line, "%s: %q runs on into a comment or the next line; fix the spaces, or put the name in quotes", f.name, text)
		default:
			values = append(values, scalar(d, item, parse))
		}
	}
	if f.node.Kind == yaml.SequenceNode && len(f.node.Content) == 0 {
		d.fail(f.line, "%s is an empty list; give a value or remove the key", f.name)
	}
	return values
}

// into returns a reader that stores one value.
func into[T any](d *decoder, target *T, parse func(string) (T, error)) func(field) {
	return func(f field) { *target = scalar(d, f, parse) }
}

// option returns a reader that stores one value and marks it as set.
func option[T any](d *decoder, target **T, parse func(string) (T, error)) func(field) {
	return func(f field) { *target = new(scalar(d, f, parse)) }
}
