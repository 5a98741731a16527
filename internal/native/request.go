package native

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/gate"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/protocol"
)

// maxInlineBytes is allowed on top of the query limit for an INSERT whose rows
// are part of its text. All of it is held in memory.
const maxInlineBytes = 64 << 20

// request is a Query with the Data packets that every client sends behind it.
type request struct {
	query    *protocol.Query // with the decision applied, once there is one
	stmt     *statement.Statement
	decision *pipeline.Decision
	asked    time.Time // before the decision
	// tables are the scalars, the external tables and the empty block after
	// them, as they came. If opaque is set, the rest is still with the client.
	tables    heldTables
	hasTables bool
	opaque    bool
	finished  bool
	onOpaque  func() // see exchange
}

// finish reports the outcome. Calls after the first do nothing.
func (r *request) finish(result pipeline.Result) {
	if !r.finished {
		r.finished = true
		r.decision.Finish(result)
	}
}

// send writes query, which is r.query or a changed copy, and what belongs behind it.
func (r *request) send(up *lease, query *protocol.Query) error {
	packet := query.Append(make([]byte, 0, len(query.Text)+len(r.tables.head)+1024))
	_, err := up.Write(append(packet, r.tables.head...))
	if err == nil && r.tables.rest != nil {
		_, err = r.tables.rest.WriteTo(up.Conn.Conn)
	}
	if err != nil {
		return up.lost(err)
	}
	return nil
}

// query handles a Query packet, up to the end of its reply.
func (c *client) query() error {
	limits := c.Pipeline.Policy().Limits
	packetLimit := limits.MaxQueryBytes + maxInlineBytes
	room := c.memory.Allow(packetLimit)
	defer room.Release()
	c.intake.patience, c.intake.room = requestPatience*limits.HandshakeTimeout, room
	query, err := c.in.ReadQuery(c.format.Revision, uint64(packetLimit))
	if c.intake.room = nil; err != nil {
		return c.unreadable(err)
	}
	c.format = query.Format
	req := &request{query: query, stmt: c.statementOf(query), tables: heldTables{config: c.Config}}
	defer req.tables.close()
	cancelled, err := c.readTables(req)
	if c.intake.arrived(); err != nil {
		return c.unreadable(err)
	}
	if cancelled {
		return c.write([]byte{byte(protocol.ServerEndOfStream)})
	}
	if err := gate.Refused(c.conn); err != nil {
		return farewell(err)
	}
	if err := c.decide(req, limits.MaxQueryBytes); err != nil {
		return c.fail(req, err)
	}
	defer req.finish(pipeline.Result{Failed: true})
	if c.session != nil && !req.decision.Retryable {
		defer c.session.Forget()
	}
	switch {
	case req.decision.Broadcast && !req.opaque:
		return c.broadcast(req)
	case req.decision.Text.Kind == sqltext.Insert:
		return c.insert(req)
	case req.decision.Window > 0 && !req.hasTables:
		return c.forwardCached(req)
	}
	_, err = c.forward(req, c.out)
	return c.fail(req, err)
}

func (c *client) statementOf(query *protocol.Query) *statement.Statement {
	hello := c.login.Hello
	stmt := &statement.Statement{
		Protocol:   statement.Native,
		SQL:        query.Text,
		Login:      statement.Login{User: cmp.Or(hello.User, "default"), Password: hello.Password, QuotaKey: c.login.QuotaKey, Address: c.login.Client},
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

// decide asks the pipeline, and splices its answer into the query.
func (c *client) decide(req *request, limit int64) error {
	if oversized(req.query.Text, limit) {
		refusal := &statement.Refusal{
			Code:   proto.ErrLimitExceeded,
			Reason: "size_limit",
			Cause:  fmt.Sprintf("the query has %d bytes, and the limit is %d", len(req.query.Text), limit),
			Remedy: "Shorten it, or raise limits.max_query_bytes in the policy",
		}
		c.Pipeline.Refuse(statement.Native, refusal)
		return refusal
	}
	req.asked = time.Now()
	decision, err := c.Pipeline.Decide(c.ctx, req.stmt)
	if err != nil {
		return err
	}
	req.decision = decision
	if decision.MayNeedExact {
		if err := req.stmt.CheckTemporary(c.ctx, decision.Text); err != nil {
			return err
		}
	}
	if req.opaque && decision.SQL != req.query.Text {
		return &statement.Refusal{
			Cause:  "an uncompressed external table holds a type whose size cannot be worked out, so the tables after it are unknown and the read cannot be made exact",
			Remedy: "Turn on compression in the client",
		}
	}
	req.query.Text = decision.SQL
	for _, setting := range decision.Settings {
		req.query.Set(setting.Name, setting.Value)
	}
	return nil
}

// oversized leaves an INSERT's inline rows out of the count.
func oversized(sql string, limit int64) bool {
	if int64(len(sql)) <= limit {
		return false
	}
	insert := sqltext.Scan(sql[:limit+1]).Insert
	return insert == nil || insert.DataStart < 0 || int64(insert.DataStart) > limit
}

// fail ends a request with an exception for cause, if there is a cause and a
// place for one. It returns an error if the client's connection cannot go on.
func (c *client) fail(req *request, cause error) error {
	if cause == nil {
		return nil
	}
	if req.decision != nil {
		req.finish(pipeline.Result{Failed: true})
	}
	lost, wasLost := errors.AsType[*lostError](cause)
	_, final := errors.AsType[*lastWords](cause)
	if wasLost && c.ctx.Err() == nil {
		c.Log.Warn("lost an upstream connection", "upstream", lost.upstream, "cause", lost.cause)
	}
	switch {
	case final || c.ctx.Err() != nil || wasLost && lost.midPacket:
		return cause
	case req.opaque || errors.Is(cause, errStateLost) || wasLost && c.pinned != nil:
		return farewell(cause)
	}
	return c.write(exceptionFor(cause))
}
