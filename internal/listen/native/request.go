package native

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/protocol"
)

const (
	// maxInlineBytes is allowed on top of the query limit for an INSERT whose rows
	// are part of its text. All of it is held in memory.
	maxInlineBytes = 64 << 20
)

// request is a Query with the Data packets that every client sends behind it. It is a [pipeline.Client].
type request struct {
	*client
	job   *pipeline.Job
	query *protocol.Query // as it came
	stmt  *statement.Statement
	// tables are the scalars, the external tables and the empty block after
	// them, as they came. If the statement is Opaque, the rest is still with the client.
	tables   heldTables
	reusesID bool // see client.lastID
}

// serveQuery handles a Query packet, up to the end of its reply.
func (c *client) serveQuery() error {
	job := c.Pipeline.Admit(c.ctx, statement.Native, c.authenticated)
	r := &request{client: c, job: job, tables: heldTables{spools: c.Spools, user: c.user(), limits: job.Policy.Spool}}
	defer r.tables.close()
	c.in.Charge(job.Memory)
	defer func() {
		c.intake.memory, c.intake.recall = nil, nil
		c.in.Charge(nil)
	}()
	err := r.read()
	if err == nil {
		err = job.Run(c.ctx, r.stmt, r)
	}
	job.End(causeOf(err))
	if _, final := errors.AsType[*lastWords](err); err != nil && !final && r.stmt.Opaque {
		return farewell(err) // the client may be anywhere in its tables
	}
	return c.fail(err)
}

func (r *request) read() (err error) {
	limits := r.job.Policy.Limits
	if err := cmp.Or(r.job.Memory.Authenticate(), r.job.Memory.Take(pipeline.RequestBytes)); err != nil {
		return farewell(err)
	}
	r.intake.begin(requestPatience*limits.HandshakeTimeout, r.job.Memory)
	defer r.intake.end()
	if r.query, err = r.in.ReadQuery(r.format.Revision, uint64(limits.MaxQueryBytes+maxInlineBytes)); err != nil {
		return unreadable(err)
	}
	r.intake.keepsAll = false
	r.format, r.stmt = r.query.Format, r.statementOf(r.query)
	r.reusesID = r.lastID != "" && r.lastID == r.query.ID
	r.lastID = ""
	if err := r.readTables(); err != nil {
		return err
	}
	if err := gate.Refused(r.conn); err != nil {
		return farewell(err)
	}
	return nil
}

// outgoing returns the query as the job has decided it, with more settings.
func (r *request) outgoing(more []statement.Setting) *protocol.Query {
	query := *r.query
	query.Text, query.ID = r.job.SQL, r.job.QueryID
	for _, setting := range slices.Concat(r.job.Settings, more) {
		query.Set(setting.Name, setting.Value)
	}
	return &query
}

// send writes a query and what belongs behind it.
func (r *request) send(up *lease, query *protocol.Query) error {
	packet := query.Append(make([]byte, 0, len(query.Text)+len(r.tables.head)+1024))
	_, err := up.Write(append(packet, r.tables.head...))
	if err == nil && r.tables.rest != nil {
		_, err = io.Copy(up, r.tables.rest.Reader())
	}
	return err
}

func (c *client) user() string { return cmp.Or(c.login.Hello.User, "default") }

// authenticated names the user, whose login the server has checked in the handshake.
func (c *client) authenticated() (user string, _ error) { return c.user(), nil }

func (c *client) statementOf(query *protocol.Query) *statement.Statement {
	hello := c.login.Hello
	login := statement.Login{User: c.user(), Password: hello.Password, QuotaKey: c.login.QuotaKey}
	login.Address = c.login.Client
	stmt := &statement.Statement{
		Protocol:   statement.Native,
		SQL:        query.Text,
		Login:      login,
		Database:   hello.Database,
		ClientName: cmp.Or(query.ClientName, hello.ClientName),
		QueryID:    query.ID,
		Session:    c.session,
	}
	for _, setting := range query.Settings {
		stmt.Settings = append(stmt.Settings, statement.Setting{Name: setting.Name, Value: plainValue(setting)})
	}
	if len(query.Parameters) > 0 {
		stmt.Params = make(map[string]string, len(query.Parameters))
	}
	for _, param := range query.Parameters {
		stmt.Params[param.Name] = plainValue(param)
	}
	return stmt
}

// plainValue takes the quotes off a value that travels as a string literal. As
// in the server, and unlike in SQL, the first quote without a backslash ends it.
func plainValue(setting protocol.Setting) string {
	body, quoted := strings.CutPrefix(setting.Value, "'")
	if setting.Flags&protocol.SettingCustom == 0 || !quoted {
		return setting.Value
	}
	end := 0
	for ; end < len(body) && body[end] != '\''; end++ {
		if body[end] == '\\' {
			end++
		}
	}
	return sqltext.Unescape(body[:min(end, len(body))])
}
