package reads

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"chproxy-dedup/internal/proxy/memory"
)

const (
	maxShapes      = 2048
	maxVariants    = 4 // of one shape, for other settings or deciding literals
	maxCachedBytes = 16 << 10
)

// planCache keeps the newest variants of each shape. It is safe for concurrent use.
type planCache struct {
	hold *memory.Hold

	mu     sync.Mutex // guards shapes; never held while memory is taken
	shapes *simplelru.LRU[shape, []*variant]
}

func newPlanCache() *planCache {
	c := &planCache{hold: (*memory.Budget)(nil).Cache(nil)}
	// NewLRU fails only for a size below 1.
	c.shapes, _ = simplelru.NewLRU(maxShapes, func(_ shape, variants []*variant) { c.free(variants) })
	return c
}

// size is an upper estimate: the tokens and fragments of a statement take many times its text.
func (v *variant) size() int64 {
	const perByte, perTable, fixed = 16, 512, 2048
	return int64(perByte*len(v.result.SQL) + perTable*len(v.basis.reach.Names) + fixed)
}

func (c *planCache) free(variants []*variant) {
	for _, v := range variants {
		c.hold.Give(v.size())
	}
}

func (c *planCache) variants(key shape) []*variant {
	c.mu.Lock()
	defer c.mu.Unlock()
	variants, _ := c.shapes.Get(key)
	return variants
}

func (c *planCache) add(key shape, v *variant) {
	if !c.hold.TryTake(v.size()) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	older, _ := c.shapes.Peek(key)
	kept := min(len(older), maxVariants-1)
	c.free(older[kept:])
	c.shapes.Add(key, slices.Concat([]*variant{v}, older[:kept]))
}

func (c *planCache) evict() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, evicted := c.shapes.RemoveOldest()
	return evicted
}

func (c *planCache) purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shapes.Purge()
}
