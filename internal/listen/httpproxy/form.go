package httpproxy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
)

// maxFieldBytes is the default of http_max_field_value_size, which bounds
// each URL parameter, as escaped, and each field of a form.
const maxFieldBytes = 128 << 10

// form is a multipart body, held whole because the statement may be its last
// part. It is kept without its query fields, and under a new random boundary,
// so the server finds exactly the parts that the proxy found.
type form struct {
	parts  *spool.Spool
	writer *multipart.Writer // onto parts
	count  int
	memory *memory.Hold
}

func (f *form) Write(p []byte) (int, error) {
	// The spool is for those with a valid login.
	if err := f.memory.Authenticate(); err != nil {
		return 0, err
	}
	n, err := f.parts.Write(p)
	if err != nil {
		return n, statement.TablesNotHeld.Because("a form is held in the spool until it is complete, and this one cannot be: %s", err)
	}
	return n, nil
}

// formReader gathers what the statement needs from a form's fields.
type formReader struct {
	*request
	text []byte
	job  *pipeline.Job
	// fieldBytes counts the names and values so far, which share the statement's limit.
	fieldBytes int
}

// readForm joins the URL's and the form's query fields with nothing between
// them. Like the server, it ignores Content-Encoding and decompress.
func (r *request) readForm(body io.Reader, job *pipeline.Job, parts *spool.Spool) error {
	mediaType, attributes, err := mime.ParseMediaType(r.header.Get("Content-Type"))
	if err != nil || mediaType != "multipart/form-data" || r.method != http.MethodPost {
		return unreadable("a multipart form needs POST and a Content-Type with a boundary", "Correct the request")
	}
	r.form = &form{parts: parts, memory: job.Memory}
	r.form.writer = multipart.NewWriter(r.form)
	reader := formReader{request: r, text: []byte(strings.Join(r.params.all("query"), "")), job: job}
	for received := multipart.NewReader(body, attributes["boundary"]); ; {
		part, err := received.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a form that was cut
			break
		}
		if err == nil {
			err = reader.readPart(part)
		}
		if err != nil {
			return brokenBody(err)
		}
	}
	if _, err := io.Copy(io.Discard, bodyReader{io.LimitReader(body, int64(textLimit(job)))}); err != nil {
		return err
	}
	return r.readText(reader.text, http.NoBody, job)
}

func (f *formReader) readPart(part *multipart.Part) error {
	_, disposition, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	if err != nil {
		return fmt.Errorf("a part's Content-Disposition: %w", err)
	}
	// The server drops these blanks, so "query " is a part of the statement.
	name := strings.TrimRight(disposition["name"], " ")
	if strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(name, "=?") {
		return unreadable(`a form field's name has a control character or "=?"`, "Rename it")
	}
	if f.form.count == maxFields {
		return tooManyFields()
	}
	f.fieldBytes += len(name)
	if f.fieldBytes > textLimit(f.job) {
		return f.job.TooLarge()
	}
	if _, isTable := disposition["filename"]; isTable {
		return f.readTable(cmp.Or(name, "_data"), part)
	}
	return f.readField(name, part)
}

func (f *formReader) readTable(name string, content io.Reader) error {
	f.statement.ExternalTables = append(f.statement.ExternalTables, name)
	f.form.count++
	file, err := f.form.writer.CreateFormFile(name, "table")
	if err == nil {
		_, err = io.Copy(file, content)
	}
	return err
}

func (f *formReader) readField(name string, content io.Reader) error {
	field := textReader{rest: content, job: f.job}
	if err := field.readTo(textLimit(f.job) - f.fieldBytes + 1); err != nil {
		return err
	}
	value := field.text
	f.fieldBytes += len(value)
	if f.fieldBytes > textLimit(f.job) {
		return f.job.TooLarge()
	}
	if name == "query" {
		f.text = append(f.text, value...)
		return nil
	}
	f.noteParam(name, string(value))
	f.form.count++
	return f.form.writer.WriteField(name, string(value))
}

// body returns the form with text as its statement, in as many fields as that takes.
func (f *form) body(text []byte) (content io.Reader, length int64) {
	var tail bytes.Buffer
	if f.count > 0 {
		tail.WriteString("\r\n")
	}
	// Nothing here can fail: the boundary is a writer's own, and the target is memory.
	writer := multipart.NewWriter(&tail)
	_ = writer.SetBoundary(f.writer.Boundary())
	_ = writer.WriteField("query", "")
	for piece := range slices.Chunk(text, maxFieldBytes) {
		_ = writer.WriteField("query", string(piece))
	}
	_ = writer.Close()
	return io.MultiReader(f.parts.Reader(), &tail), f.parts.Size() + int64(tail.Len())
}
