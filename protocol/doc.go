// Package protocol speaks ClickHouse's native protocol for a program that
// stands between a client and a server.
//
// It decodes only what such a program acts on: the handshake, a Query, and
// where each other packet ends. Everything else is copied as it came.
//
// A session begins with [Reader.ReadHello] on the client's side and
// [Reader.ReadServerHello] on the server's. Both sides are then held to the
// lowest of their revisions and [MaxRevision]. [Reader.Next] tells what a client
// sends next. A [Query] can be changed and written again. Data packets go
// through [Reader.CopyData], and the server's packets through [Reader.ReadReply].
//
// Not every block can be measured: an aggregate function's state has no general
// layout. Such a block, if it is not compressed, ends in [ErrOpaque], and the
// caller has to copy bytes until the other direction shows that it is over.
//
// No length is trusted. Memory grows only with bytes that have arrived, up to
// stated limits, and never with the size of a block.
package protocol
