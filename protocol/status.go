package protocol

import "io"

// CopyTablesStatus copies to w a client's question about the delay of
// replicated tables. The request may take limit bytes.
func (r *Reader) CopyTablesStatus(w io.Writer, limit uint64) error {
	r.in.Tee(w)
	r.expect(ClientTablesStatus)
	for n := r.length("a list of tables", limit/2); n > 0 && r.in.Err() == nil; n-- {
		r.spend("a database name", &limit)
		r.spend("a table name", &limit)
	}
	return r.finishCopy()
}

func (r *Reader) skipTablesStatus() {
	for n := r.in.Uvarint(); n > 0 && r.in.Err() == nil; n-- {
		r.in.SkipStrings(2)
		if replicated := r.in.Byte() != 0; replicated {
			r.in.Uvarint() // delay
		}
	}
}
