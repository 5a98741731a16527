package insert

import "chproxy-dedup/internal/upstream/catalog"

// Stores returns the tables in which the rows land, or nil if they are unknown or may be on other servers.
func (p *Plan) Stores() (tables []*catalog.Table) {
	if p.graph == nil || p.graph.sharded {
		return nil
	}
	for _, store := range p.graph.Stores {
		tables = append(tables, store.Table)
	}
	return tables
}
